"""The report and the plan as terminal text. Users' names are printed as text, never as markup."""

from collections.abc import Iterator
from textwrap import wrap

from rich.cells import cell_len, chop_cells
from rich.text import Text

from capsbench.reporting import wording
from capsbench.reporting.findings import empty_regions, findings
from capsbench.reporting.tables import Row, Tables
from capsbench.reporting.wording import Resolved
from capsbench.store.results import Results

WIDTH = 80
STYLES = {"header": "underline", "scores": "", "change": "bold"}

Line = tuple[str, str]
"""Text and its style."""


def render_plan(study: Resolved) -> Text:
    lines = list(_heading(study))
    for cell in study["cells"]:
        lines += _cell_heading(study, cell)
        done = sum(trial["finished"] for trial in cell["trials"])
        lines.append((f"{done:,} of {wording.counted(len(cell['trials']), 'trial')} done.", ""))
    return _joined(lines)


def render_report(results: Results) -> Text:
    study, folds = results.study, results.folds
    lines = list(_heading(study))
    lines += _listing("Path of the search, with validation Dice %", wording.path_lines(study))
    lines += _listing("Findings", findings(study, folds))
    tables, empty = Tables(study, folds), empty_regions(folds)
    for number, cell in enumerate(study["cells"]):
        lines += _cell_heading(study, cell)
        lines += _table(tables.measured(number))
        for note in [*empty.get(number, []), *wording.choice_lines(cell)]:
            lines += _wrapped(note, indent="  ")
        if published := tables.published(number):
            lines += [("", ""), *_table(published)]
    for paragraph in tables.legend():
        lines += [("", ""), *_wrapped(paragraph, "dim")]
    return _joined(lines)


def _listing(title: str, items: list[str]) -> Iterator[Line]:
    if items:
        yield from [("", ""), (title, "bold yellow")]
    for item in items:
        yield from _wrapped(f"- {item}", indent="  ")


def _table(rows: list[Row]) -> Iterator[Line]:
    """Names on the left, folded where they are long; numbers on the right."""
    widths = [max(map(cell_len, column)) for column in zip(*(r for r, _ in rows), strict=True)]
    spare = WIDTH - sum(widths[2:]) - 2 * (len(widths) - 1)
    while widths[0] + widths[1] > max(spare, 12):
        widths[widths[1] > widths[0]] -= 1
    for row, kind in rows:
        folded = [chop_cells(text, width) for text, width in zip(row, widths, strict=True)]
        for depth in range(max(map(len, folded))):
            texts = ["".join(parts[depth : depth + 1]) for parts in folded]
            pads = [" " * (width - cell_len(t)) for t, width in zip(texts, widths, strict=True)]
            cells = [t + pads[i] if i < 2 else pads[i] + t for i, t in enumerate(texts)]
            yield "  ".join(cells).rstrip(), STYLES[kind]


def _heading(study: Resolved) -> Iterator[Line]:
    yield from _wrapped(wording.study_title(study), "bold")
    for text in wording.study_lines(study):
        yield from _wrapped(text)


def _cell_heading(study: Resolved, cell: Resolved) -> Iterator[Line]:
    yield "", ""
    yield from _wrapped(wording.cell_title(study, cell), "bold cyan")
    for text in wording.cell_lines(study, cell):
        yield from _wrapped(text, "dim")


def _wrapped(text: str, style: str = "", indent: str = "") -> list[Line]:
    lines = wrap(text, WIDTH, subsequent_indent=indent) if len(text) > WIDTH else [text]
    return [(line, style) for line in lines]


def _joined(lines: list[Line]) -> Text:
    return Text.assemble(*((f"{text}\n", style) for text, style in lines))
