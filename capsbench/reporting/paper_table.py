"""The table that papers print: a row for each method, and a column for each test set and class."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis import Analysis, Part
from capsbench.reporting.comparison import EQUIVALENT, MEAN
from capsbench.reporting.designs import NOUNS
from capsbench.reporting.document import Row, Table
from capsbench.reporting.statistics import LEVEL
from capsbench.reporting.tables import best_mean
from capsbench.reporting.wording import counted, tagged

MARKS = {
    "*": "differs from {base} (p < 0.05 after Holm's correction within each test set and metric)",
    "=": "is equivalent to {base}, with a 95% interval within {margins}",
    "?": "has not learned or is still improving, and is not compared",
    "!": "is based on fewer trials, because the others failed or are still to run",
}


def paper_tables(analysis: Analysis) -> Iterator[Table]:
    """One for each group, stage or transfer mode."""
    questions: dict[str, list[Part]] = {}
    for part in analysis.parts:
        questions.setdefault(analysis.cells[part.cells[0]].table, []).append(part)
    name = re.sub(r"[^A-Za-z0-9]+", "-", analysis.plan.name).strip("-")
    for number, (question, parts) in enumerate(questions.items(), start=1):
        yield _table(analysis, question, parts, f"tab:{name}" + f"-{number}" * (len(questions) > 1))


def _table(analysis: Analysis, question: str, parts: list[Part], label: str) -> Table:
    columns = [
        (part, name, metric)
        for part in parts
        for name in analysis.classes(part.cells[0])
        for metric in analysis.metrics
        if name != MEAN or analysis.chooses_classes
    ]
    places: dict[str, dict[str, dict[int, tuple[str, bool]]]] = {}
    for column, (part, name, metric) in enumerate(columns, start=1):
        for cell in part.cells:
            scores = {
                m: analysis.scores.get((cell, m, name, metric), {}) for m in analysis.methods(cell)
            }
            best, rows = (
                best_mean(list(scores.values()), metric),
                places.setdefault(analysis.cells[cell].setting, {}),
            )
            for method, score in scores.items():
                text = METRICS[metric].mean_and_sd(
                    score.get("mean"), score.get("sd") or None, part.unit
                )
                is_best = best is not None and score["mean"] == best
                rows.setdefault(analysis.label(cell, method), {})[column] = (
                    text + _marks(score, _planned(analysis, cell)),
                    is_best,
                )
    body = []
    for setting, rows in places.items():
        body += [Row([setting])] * bool(setting)
        for method, own in rows.items():
            texts = [own.get(column, ("-",))[0] for column in range(1, len(columns) + 1)]
            body.append(
                Row([method, *texts], tuple(c for c, (_, is_best) in own.items() if is_best))
            )
    first = [analysis.cells[part.cells[0]] for part, _, _ in columns]
    above = [
        [
            "",
            *(
                ", ".join(filter(None, [c.dataset, c.further_test])) or PurePath(c.data).name
                for c in first
            ),
        ],
        ["", *(name for _, name, _ in columns)],
    ]
    header = [first[0].varied, *(METRICS[metric].heading(part.unit) for part, _, metric in columns)]
    used = "".join(text for row in body for text in row.texts[1:])
    caption = _caption(analysis, question, parts, used)
    return Table(caption, header, body, "l" + "r" * len(columns), above=above, label=label)


def _planned(analysis: Analysis, cell: int) -> int:
    return len({trial.fold for trial in analysis.cells[cell].trials})


def _marks(score: dict, planned: int) -> str:
    differs = score.get("p_holm") is not None and score["p_holm"] < LEVEL
    return (
        "*" * differs
        + "=" * (score.get("verdict") == EQUIVALENT)
        + "?" * bool(score.get("fault"))
        + "!" * (0 < score.get("folds", 0) < planned)
    )


def _caption(analysis: Analysis, question: str, parts: list[Part], used: str) -> str:
    cells = [cell for part in parts for cell in part.cells]
    repeats = " or ".join(
        dict.fromkeys(
            counted(_planned(analysis, c), NOUNS[analysis.cells[c].design]) for c in cells
        )
    )
    bases = dict.fromkeys(analysis.name(c, base) for c in cells if (base := analysis.baselines[c]))
    words = {"base": " or ".join(bases), "margins": analysis.margin_words(parts[0].unit)}
    tags = list(dict.fromkeys(tag for part in parts for tag in part.tags))
    return " ".join(
        [
            f"{tagged(', '.join(filter(None, [analysis.plan.name, question])), tags)}.",
            f"Means over test {analysis.averaged}, ± the standard deviation over {repeats}.",
            *(
                f"A method marked {mark} {text.format(**words)}."
                for mark, text in MARKS.items()
                if mark in used or (mark == "*" and bases)
            ),
        ]
    )
