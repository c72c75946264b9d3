"""A report as terminal text of 80 columns, which reads the same without colour."""

from collections.abc import Iterable, Iterator
from textwrap import wrap

from rich.cells import cell_len, chop_cells
from rich.text import Text

from capsbench.reporting.document import (
    Block,
    Bullets,
    Command,
    Heading,
    Paragraph,
    Plot,
    Table,
    printable,
)
from capsbench.reporting.formats.plot import plot_lines

WIDTH = 80
NARROWEST = 5

Line = tuple[str, str]
"""Text and its style."""


def render(blocks: Iterable[Block]) -> Text:
    lines: list[Line] = []
    follows_heading = True
    for block in blocks:
        if not (follows_heading and isinstance(block, Bullets | Paragraph | Heading)):
            lines.append(("", ""))
        lines += _lines(block)
        follows_heading = isinstance(block, Heading)
    return Text.assemble(*((f"{text}\n", style) for text, style in lines))


def _lines(block: Block) -> Iterator[Line]:
    match block:
        case Heading(text, level):
            yield from (title := _wrapped(text, "bold cyan"))
            yield "=-"[level - 1] * cell_len(title[0][0]), "cyan"
        case Paragraph(text, quiet):
            yield from _wrapped(text, "dim" if quiet else "")
        case Bullets(items):
            for item in items:
                yield from _wrapped(f"- {item}", indent="  ")
        case Command(text):
            # Only between words, where a backslash keeps the command whole.
            parts = wrap(printable(text), WIDTH - 2, break_long_words=False, break_on_hyphens=False)
            yield " \\\n".join(parts), ""
        case Plot(curve, title):
            yield from _wrapped(title, "bold")
            yield from (line for text in plot_lines(curve) for line in _wrapped(text))
        case Table():
            yield from _table(block)


def _table(table: Table) -> Iterator[Line]:
    """Text columns fold, the widest first, until the table fits."""
    full = [table.header, *(row.texts for row in table.rows if len(row.texts) > 1)]
    widths = [max(map(cell_len, set(column))) for column in zip(*full, strict=True)]
    while sum(widths) + 2 * (len(widths) - 1) > WIDTH:
        names = [i for i, side in enumerate(table.align) if side == "l" and widths[i] > NARROWEST]
        widths[max(names or range(len(widths)), key=widths.__getitem__)] -= 1

    def lines_of(texts: list[str], style: str) -> Iterator[Line]:
        folded = [_folded(text, width) for text, width in zip(texts, widths, strict=True)]
        for depth in range(max(map(len, folded))):
            cells = []
            for parts, width, side in zip(folded, widths, table.align, strict=True):
                text = parts[depth] if depth < len(parts) else ""
                pad = " " * (width - cell_len(text))
                cells.append(text + pad if side == "l" else pad + text)
            yield "  ".join(cells).rstrip(), style

    yield from _wrapped(table.caption, "bold")
    yield from lines_of(table.header, "underline")
    for texts, _ in table.rows:
        yield from (
            lines_of(texts, "") if len(texts) > 1 else _wrapped(f"{texts[0]}:", "italic cyan")
        )


def _folded(text: str, width: int, indent: str = "") -> list[str]:
    if cell_len(text := printable(text)) <= width:
        return [text]
    lines = wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)]


def _wrapped(text: str, style: str = "", indent: str = "") -> list[Line]:
    return [(line, style) for line in _folded(text, WIDTH, indent)]
