"""The report and the plan as terminal text. Users' names are printed as text, never as markup."""

from collections.abc import Iterator
from textwrap import wrap

from rich.cells import cell_len, chop_cells
from rich.text import Text

from capsbench.reporting import wording
from capsbench.reporting.comparison import gains, summarise
from capsbench.reporting.findings import empty_regions, findings
from capsbench.reporting.wording import Resolved
from capsbench.store.results import Results

WIDTH = 80
COLUMNS = {"dice": "Dice %", "hd": "HD {unit}", "ahd": "AHD {unit}"}
LEGEND = (
    "Means over test frames, then mean ± SD over folds. HD is the Hausdorff distance and AHD the "
    "average one, between filled regions."
)
GAIN_LEGEND = (
    "A gain is the relative improvement over {baseline}; above zero is better. The folds share one "
    "test set, so neither their spread nor a gain shows that a difference is significant."
)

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
    study, folds, baseline = results.study, results.folds, results.study["baseline"]
    lines = list(_heading(study))
    if sentences := findings(study, folds):
        lines += [("", ""), ("Findings", "bold yellow")]
        lines += [line for text in sentences for line in _wrapped(f"- {text}", indent="  ")]

    scores = {row[:4]: row[4:] for row in summarise(folds).iter_rows()}
    changes = {row[:4]: row[4:] for row in gains(folds, baseline).iter_rows()} if baseline else {}
    notes = empty_regions(folds)
    for number, cell in enumerate(study["cells"]):
        lines += _cell_heading(study, cell)
        lines += _table(list(_rows(study, number, scores, changes)))
        lines += [line for note in notes.get(number, []) for line in _wrapped(note)]
    legend = f"{LEGEND} {GAIN_LEGEND.format(baseline=baseline)}" if baseline else LEGEND
    return _joined([*lines, ("", ""), *_wrapped(legend, "dim")])


def _rows(study: Resolved, number: int, scores: dict, changes: dict) -> Iterator[tuple[list, str]]:
    cell = study["cells"][number]
    data, baseline = study["data"][cell["data"]], study["baseline"]
    methods = list(dict.fromkeys(trial["method"] for trial in cell["trials"]))
    rivals = [method for method in methods if baseline and method != baseline]
    yield ["class", "method", *(h.format(unit=data["unit"]) for h in COLUMNS.values())], "underline"
    for name in data["classes"]:
        # The baseline comes first, so that each gain stands below the method that it is for.
        for index, method in enumerate(sorted(methods, key=lambda method: method != baseline)):
            keys = [(number, method, name, metric) for metric in COLUMNS]
            cells = [_score(scores.get(key, ()), key[3], data["unit"]) for key in keys]
            yield ["" if index else name, method, *cells], ""
            if method in rivals:
                yield ["", "  gain", *(_gain(*changes.get(k, (None, "-"))) for k in keys)], "bold"


def _score(mean_and_sd: tuple[float | None, ...], metric: str, unit: str) -> str:
    scale, decimals = (100, 2) if metric == "dice" else (1, 3 if unit == "mm" else 2)
    shown = [f"{scale * value:.{decimals}f}" for value in mean_and_sd if value is not None]
    return " ± ".join(shown) or "-"


def _gain(gain: float | None, withheld: str) -> str:
    return withheld if gain is None else f"{gain:+.1%}"


def _table(rows: list[tuple[list[str], str]]) -> Iterator[Line]:
    """Names on the left, folded where they are long; numbers on the right."""
    widths = [max(map(cell_len, column)) for column in zip(*(r for r, _ in rows), strict=True)]
    spare = WIDTH - sum(widths[2:]) - 2 * (len(widths) - 1)
    while widths[0] + widths[1] > max(spare, 12):
        widths[widths[1] > widths[0]] -= 1
    for row, style in rows:
        folded = [chop_cells(text, width) for text, width in zip(row, widths, strict=True)]
        for depth in range(max(map(len, folded))):
            texts = ["".join(parts[depth : depth + 1]) for parts in folded]
            pads = [" " * (width - cell_len(t)) for t, width in zip(texts, widths, strict=True)]
            cells = [t + pads[i] if i < 2 else pads[i] + t for i, t in enumerate(texts)]
            yield "  ".join(cells).rstrip(), style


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
