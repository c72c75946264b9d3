"""A report as terminal text of 80 columns, which reads the same without colour."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from textwrap import wrap

from rich.cells import cell_len, chop_cells
from rich.text import Text

from capsbench.reporting import document as doc

WIDTH = 80

Line = tuple[str, str]
"""Text and its style."""


def render(blocks: Iterable[doc.Block]) -> Text:
    lines: list[Line] = []
    follows_heading = True
    for block in blocks:
        if not (follows_heading and isinstance(block, doc.Bullets | doc.Paragraph | doc.Heading)):
            lines.append(("", ""))
        lines += _lines(block)
        follows_heading = isinstance(block, doc.Heading)
    return Text.assemble(*((f"{text}\n", style) for text, style in lines))


def _lines(block: doc.Block) -> Iterator[Line]:
    match block:
        case doc.Heading(text, level):
            yield from (title := _wrapped(text, "bold cyan"))
            yield "=-"[level - 1] * cell_len(title[0][0]), "cyan"
        case doc.Paragraph(text, quiet):
            yield from _wrapped(text, "dim" if quiet else "")
        case doc.Bullets(items):
            for item in items:
                yield from _wrapped(f"- {item}", indent="  ")
        case doc.Command(text):
            # Only between words, where a backslash keeps the command whole.
            text = doc.printable(text)
            parts = wrap(text, WIDTH - 2, break_long_words=False, break_on_hyphens=False)
            yield " \\\n".join(parts), ""
        case doc.Plot(title, drawing, legend):
            yield from _wrapped(title, "bold")
            for text in [*drawing, " " * 10 + legend]:
                yield from _wrapped(text)
        case doc.Table():
            yield from _table(block)


def _table(table: doc.Table) -> Iterator[Line]:
    """Text folds between words, the widest column first. A table that is still too wide is cut."""
    header, widths, least = table.flat_header, [], []
    columns = zip(header, table.align, *(row.texts for row in table.rows), strict=True)
    for heading, side, *texts in columns:
        unbroken = " ".join(texts).split() if side == "l" else texts
        widths.append(max(map(cell_len, {heading, *texts})))
        least.append(min(max(map(cell_len, {"", *heading.split(), *unbroken})), WIDTH // 2))

    yield from _wrapped(table.caption, "bold")
    for page in _pages(least):
        fitted = {column: widths[column] for column in page}
        for _ in range(sum(fitted.values()) + 2 * (len(page) - 1) - WIDTH):
            if loose := [column for column in page if fitted[column] > least[column]]:
                fitted[max(loose, key=lambda c: (table.align[c] == "r", fitted[c]))] -= 1
        yield from _row(header, fitted, table.align, "underline")
        for heading, rows in table.groups.items():
            if heading:
                yield from _wrapped(f"{heading}:", "italic cyan")
            for row in rows:
                yield from _row(row.texts, fitted, table.align, "")
    if table.note:
        yield from _wrapped(table.note, "dim")


def _pages(widths: list[int]) -> Iterator[list[int]]:
    """Sets of columns that fit, each with the first."""
    page = [0]
    for column in range(1, len(widths)):
        if page[1:] and sum(widths[each] + 2 for each in page) + widths[column] > WIDTH:
            yield page
            page = [0]
        page.append(column)
    yield page


def _row(texts: list[str], widths: dict[int, int], align: str, style: str) -> Iterator[Line]:
    folded = [_folded(texts[column], width) for column, width in widths.items()]
    for line in zip_longest(*folded, fillvalue=""):
        cells = []
        for column, text in zip(widths, line, strict=True):
            pad = " " * (widths[column] - cell_len(text))
            cells.append(text + pad if align[column] == "l" else pad + text)
        yield "  ".join(cells).rstrip(), style


def _folded(text: str, width: int, indent: str = "") -> list[str]:
    if cell_len(text := doc.printable(text)) <= width:
        return [text]
    lines = wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)]


def _wrapped(text: str, style: str = "", indent: str = "") -> list[Line]:
    return [(line, style) for line in _folded(text, WIDTH, indent)]
