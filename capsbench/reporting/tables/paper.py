"""The table that papers print: a row for each method, and a column for each test set and class."""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.comparison import EQUIVALENT, MEAN
from capsbench.reporting.analysis.statistics import LEVEL
from capsbench.reporting.analysis.study import Analysis, Part, Score
from capsbench.reporting.document import Row, Table
from capsbench.reporting.grouping import grouped, unique
from capsbench.reporting.tables.results import mean_text, rival_scores
from capsbench.reporting.wording import (
    FOLD_NOUNS,
    counted,
    duration,
    joined,
    listed,
    tagged,
    with_prefix,
)

MARKS = {
    "*": "differs from {base} (p < 0.05 after Holm's correction within each test set and metric)",
    "=": "is equivalent to {base}, with a 95% interval within {margins}",
    "?": "has not learned or is still improving, and gets no verdict",
    "!": "is based on fewer trials, because the others failed or are still to run",
}
COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "params": ("parameters", with_prefix),
    "flop": ("FLOPs", with_prefix),
    "seconds": ("training", duration),
    "inference_ms": (
        "prediction",
        lambda ms: f"{ms:.1f} ms" if ms < 1000 else f"{ms / 1000:.1f} s",
    ),
}


def paper_tables(analysis: Analysis, with_costs: bool = True) -> Iterator[Table]:
    """One for each group, stage or transfer mode."""
    questions = grouped(analysis.parts, lambda part: analysis.cells[part.cells[0]].table)
    name = re.sub(r"[^A-Za-z0-9]+", "-", analysis.plan.name).strip("-")
    for number, (question, parts) in enumerate(questions.items(), start=1):
        label = f"tab:{name}-{number}" if len(questions) > 1 else f"tab:{name}"
        yield _table(analysis, question, parts, label, with_costs)


def _table(
    analysis: Analysis, question: str, parts: list[Part], label: str, with_costs: bool
) -> Table:
    test_sets, subjects, header = [""], [""], [analysis.cells[parts[0].cells[0]].varied]
    # By setting and method, and then by column.
    texts: dict[tuple[str, str], dict[int, str]] = {}

    def add_column(part: Part, subject: str, heading: str) -> None:
        first = analysis.cells[part.cells[0]]
        test_sets.append(joined(first.dataset, first.further_test) or PurePath(first.data).name)
        subjects.append(subject)
        header.append(heading)

    def put(cell: int, method: str, text: str, ending: str = "") -> None:
        row = analysis.cells[cell].setting, joined(analysis.label(cell, method), ending)
        texts.setdefault(row, {})[len(header) - 1] = text

    for part in parts:
        for name, metric in analysis.columns(part.cells[0], analysis.metrics):
            if name == MEAN and not analysis.chosen_classes:
                continue
            measure = METRICS[metric]
            add_column(
                part, analysis.subject(part.cells[0], name, metric), measure.heading(part.unit)
            )
            for cell in part.cells:
                for score in rival_scores(analysis, cell, name, metric):
                    marks = _marks(score, analysis.designs[cell].planned_folds)
                    put(cell, score["method"], mean_text(score, marks))
                    if score["ensemble"] is not None:
                        text = measure.number(score["ensemble"], part.unit)
                        put(cell, score["method"], text, "ensemble")
    score_columns = len(header)
    for part in (p for p in parts if with_costs and not analysis.cells[p.cells[0]].further_test):
        methods = [(cell, method) for cell in part.cells for method in analysis.methods(cell)]
        for key, (heading, words) in COSTS.items():
            if known := [each for each in methods if analysis.costs[each][key] is not None]:
                add_column(part, "cost", heading)
                for each in known:
                    put(*each, words(analysis.costs[each][key]))
    rows = [
        Row([method, *(found.get(column, "-") for column in range(1, len(header)))], setting)
        for (setting, method), found in texts.items()
    ]
    printed = "".join(text for row in rows for text in row.texts[1:])
    caption, align = _caption(analysis, question, parts, printed), "l".ljust(len(header), "r")
    if len(header) > score_columns:
        noun = analysis.plan.data[analysis.cells[parts[0].cells[0]].data].noun
        caption += (
            f" Costs are for one network: FLOPs and prediction for one {noun}, and training "
            f"without tuning, on {listed(analysis.results.folds['device'])}."
        )
    if analysis.ensembles:
        caption += " An ensemble averages the class scores of a method's networks."
    return Table(caption, header, rows, align, above=[test_sets, subjects], label=label)


def _marks(score: Score, planned_folds: int) -> str:
    applies = {
        "*": score["p_holm"] is not None and score["p_holm"] < LEVEL,
        "=": score["verdict"] == EQUIVALENT,
        "?": score["fault"] is not None,
        "!": score["folds"] is not None and score["folds"] < planned_folds,
    }
    return "".join(mark for mark in MARKS if applies[mark])


def _caption(analysis: Analysis, question: str, parts: list[Part], printed: str) -> str:
    cells = [cell for part in parts for cell in part.cells]
    folds = unique(
        counted(analysis.designs[c].planned_folds, FOLD_NOUNS[analysis.cells[c].design])
        for c in cells
    )
    bases = analysis.baseline_names(cells)
    margins = analysis.margin_words(parts[0].unit, analysis.metrics)
    tags = unique(tag for part in parts for tag in part.tags)
    caption = (
        f"{tagged(joined(analysis.plan.name, question), tags)}. Means over test "
        f"{analysis.averaged}, ± the standard deviation over {' or '.join(folds)}."
    )
    for mark, meaning in MARKS.items():
        if mark in printed or (mark == "*" and bases):
            meaning = meaning.format(base=bases, margins=margins)
            caption += f" A method marked {mark} {meaning}."
    return caption
