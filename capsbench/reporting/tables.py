"""A report's tables as rows of text."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl

from capsbench.metrics.definitions import METRICS, metric_names
from capsbench.reporting.analysis import Analysis, Part, Score
from capsbench.reporting.comparison import BETTER, MEAN, UNCLEAR, WORSE
from capsbench.reporting.document import Row, Table
from capsbench.reporting.statistics import LEVEL
from capsbench.reporting.wording import duration, megabytes

HOLM_NOTE = (
    "* This interval excludes zero, but with this many comparisons that can happen by chance. The "
    "verdict allows for that, by Holm's correction."
)


def percent(gain: float) -> str:
    return f"{gain:+z.1%}"


def lead(score: Score, unit: str, key: str = "difference") -> str:
    """In points, or in the distance's unit."""
    return "" if score.get(key) is None else METRICS[score["metric"]].number(score[key], unit, "+")


def interval(score: Score, unit: str) -> str:
    return " to ".join(
        filter(None, (lead(score, unit, f"difference_{end}") for end in ("low", "high")))
    )


def _excludes_zero(score: Score) -> bool:
    return score.get("verdict") == UNCLEAR and score["p"] < LEVEL


def _by_cell(analysis: Analysis, part: Part, rows_of: Callable[[int], Iterable[Row]]) -> list[Row]:
    rows: list[Row] = []
    for cell in part.cells:
        if own := list(rows_of(cell)):
            setting = analysis.cells[cell].setting
            rows += [Row([setting]), *own] if setting else own
    return rows


def _varied(analysis: Analysis, part: Part) -> str:
    return analysis.cells[part.cells[0]].varied


def _verdict(score: Score) -> str:
    if score.get("verdict") in (BETTER, WORSE):
        p = score["p_holm"]
        words = "< 0.001" if p < 0.001 else "< 0.05" if round(p, 3) == LEVEL else f"= {p:.3f}"
        return f"{score['verdict']}, p {words}"
    if _excludes_zero(score):
        return f"{UNCLEAR}*"
    is_baseline = score and score["method"] == score["baseline"]
    return score.get("verdict") or ("base" if is_baseline else "")


def best_mean(scores: list[Score], metric: str) -> float | None:
    """Return the best mean, or None unless all methods are trained and on the same folds."""
    if len(scores) < 2 or not all(scores) or any(score["fault"] for score in scores):
        return None
    folds = {score[key] for score in scores for key in ("folds", "shared_folds")} - {None}
    choose = max if METRICS[metric].higher_is_better else min
    return choose(score["mean"] for score in scores) if len(folds) == 1 else None


def score_rows(
    analysis: Analysis, part: Part, metric: str, means_only: bool = False
) -> Iterator[Row]:
    for cell in part.cells:
        methods = analysis.methods(cell)
        for name in [analysis.summary_class(cell)] if means_only else analysis.classes(cell):
            scores = [analysis.scores.get((cell, method, name, metric), {}) for method in methods]
            if not any(scores):
                continue
            yield Row([", ".join(filter(None, [analysis.cells[cell].setting, name]))])
            best = best_mean(scores, metric)
            for method, score in zip(methods, scores, strict=True):
                # Masks from elsewhere may be the same in every fold.
                value = METRICS[metric].mean_and_sd(
                    score.get("mean"), score.get("sd") or None, part.unit
                )
                gain = "" if score.get("gain") is None else percent(score["gain"])
                compared = lead(score, part.unit), interval(score, part.unit), gain, _verdict(score)
                is_best = best is not None and score["mean"] == best
                yield Row([analysis.label(cell, method), value, *compared], (1,) * is_best)


def score_table(
    analysis: Analysis, part: Part, metric: str, rows: list[Row] | None = None
) -> Table:
    heading = METRICS[metric].heading(part.unit)
    rows = rows or list(score_rows(analysis, part, metric))
    unit = part.unit if METRICS[metric].is_distance else "points"
    header = [_varied(analysis, part), heading, unit, "95% interval", "gain", "verdict"]
    note = HOLM_NOTE * any(row.texts[-1] == f"{UNCLEAR}*" for row in rows)
    return _without_empty_columns(Table(part.titled(heading), header, rows, "lrrrrl", note=note))


def _without_empty_columns(table: Table) -> Table:
    full = [row.texts for row in table.rows if len(row.texts) > 1]
    kept = [i for i in range(len(table.header)) if i < 2 or any(texts[i] for texts in full)]
    rows = [
        row._replace(texts=[row.texts[i] for i in kept]) if len(row.texts) > 1 else row
        for row in table.rows
    ]
    header, align = [table.header[i] for i in kept], "".join(table.align[i] for i in kept)
    return table._replace(header=header, rows=rows, align=align)


_COSTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "missed": ("missed", "{:,}".format),
    "params": ("parameters", "{:,}".format),
    "seconds": ("training", duration),
    "peak_memory_mb": ("memory", megabytes),
    "inference_ms": ("inference", "{:,.1f} ms".format),
}


def cost_table(analysis: Analysis, part: Part) -> Table:
    def rows_of(cell: int) -> Iterator[Row]:
        for method in analysis.methods(cell):
            counts, cost = analysis.counts(cell, method), analysis.costs.get((cell, method), {})
            trials = [f"{counts['finished']}/{counts['planned']}", str(counts["failed"])]
            costs = [
                "-" if cost.get(k) is None else words(cost[k]) for k, (_, words) in _COSTS.items()
            ]
            yield Row([analysis.label(cell, method), *trials, *costs])

    header = [_varied(analysis, part), "done", "failed", *(name for name, _ in _COSTS.values())]
    return Table(
        part.titled("Trials and cost"), header, _by_cell(analysis, part, rows_of), "l" + "r" * 7
    )


def means_table(scores: pl.DataFrame, frames: int, noun: str) -> Table:
    """For `capsbench score`, whose data has that many frames."""
    metrics = metric_names(needs_ivus=False)
    unit, by_class = scores["unit"][0], scores.group_by("class", maintain_order=True)
    rows = [
        Row(
            [
                name,
                *(
                    METRICS[m].mean_and_sd(v, None, unit)
                    for m, v in zip(metrics, means, strict=True)
                ),
                str(missed),
            ]
        )
        for name, *means, missed in by_class.agg(pl.mean(*metrics), pl.sum("missed")).rows()
    ]
    scored = (
        f"{scores['frame'].n_unique():,} of the data's {frames:,} {scores['origin'][0]} {noun}s"
    )
    header = ["class", *(METRICS[metric].heading(unit) for metric in metrics), "missed"]
    return Table(
        f"Means over the {scored} that have a mask", header, rows, "l" + "r" * (len(header) - 1)
    )


def trial_table(analysis: Analysis, part: Part) -> Table:
    def rows_of(cell: int) -> Iterator[Row]:
        for trial in analysis.cells[cell].trials:
            state = "finished" if trial.finished else "failed" if trial.failure else "to run"
            facts = [trial.fold, trial.seed, trial.role, state, trial.id]
            name = ", ".join(filter(None, [analysis.label(cell, trial.method), trial.candidate]))
            yield Row([name, *map(str, facts)])

    header = [_varied(analysis, part), "fold", "seed", "role", "state", "trial"]
    return Table(part.titled("Trials"), header, _by_cell(analysis, part, rows_of), "lrrlll", True)


def published_table(analysis: Analysis, part: Part) -> Table | None:
    """The paper's values for the same networks, if the study names any."""
    values = {
        (cell, method, value.class_name, value.metric): value
        for cell in part.cells
        for method, own in analysis.cells[cell].methods.items()
        for value in own.published or []
        if value.class_name in analysis.classes(cell) and value.metric in analysis.metrics
    }
    units = {m: v.unit or "" for m in analysis.metrics for key, v in values.items() if key[3] == m}

    def published(key: tuple[int, str, str, str]) -> str:
        value = values.get(key)
        return METRICS[key[3]].mean_and_sd(value.mean, value.sd, units[key[3]]) if value else "-"

    def difference(key: tuple[int, str, str, str]) -> str:
        value, ours = values.get(key), analysis.scores.get(key)
        if not (value and ours) or part.tags or value.unit not in (None, part.unit):
            return ""
        return METRICS[key[3]].number(ours["mean"] - value.mean, value.unit or "", "+")

    def rows_of(cell: int) -> Iterator[Row]:
        for name in (
            name
            for name in analysis.classes(cell)
            if name != MEAN and any(key[0] == cell for key in values)
        ):
            for index, method in enumerate(analysis.methods(cell)):
                keys = [(cell, method, name, metric) for metric in units]
                yield Row(
                    ["" if index else name, analysis.label(cell, method), *map(published, keys)]
                )
                if any(differences := [*map(difference, keys)]):
                    yield Row(["", "ours minus published", *(text or "-" for text in differences)])

    if not values:
        return None
    headings = [f"published {METRICS[metric].heading(unit)}" for metric, unit in units.items()]
    caption = ": ".join(filter(None, [part.name, "Published values"]))
    header = ["class", _varied(analysis, part), *headings]
    return Table(caption, header, _by_cell(analysis, part, rows_of), "ll" + "r" * len(units))
