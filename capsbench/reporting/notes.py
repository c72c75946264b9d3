"""The notes below each table of a report."""

from collections.abc import Iterable, Iterator

import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting import comparison
from capsbench.reporting.analysis import Analysis, Part
from capsbench.reporting.designs import COVERAGE
from capsbench.reporting.wording import counted, listed

FEW_PATIENTS = 30


def at_settings(analysis: Analysis, cells: Iterable[int]) -> str:
    settings = listed((analysis.cells[cell].setting for cell in cells), "; ")
    return f" at {settings}" * bool(settings)


def empty_regions(analysis: Analysis, part: Part, column: str, verb: str) -> Iterator[str]:
    folds = analysis.folds_of(part)
    totals = folds.group_by("method", "class", maintain_order=True).agg(
        pl.first("cell"), pl.sum(column, "test_frames")
    )
    for method, name, cell, count, frames in totals.filter(pl.col(column) > 0).rows():
        share = f"{count:,} of {counted(frames, 'prediction')}"
        yield f"{analysis.name(cell, method)} {verb} {name} in {share}."


def notes(analysis: Analysis, part: Part) -> Iterator[str]:
    """What stands below a table: where the methods do worst, and which folds were compared."""
    metric = analysis.metrics[0]
    measure, scores = METRICS[metric], list(analysis.scores_of(part.cells, metric))
    shown = pl.col("cell").is_in(part.cells), pl.col("class").is_in({s["class"] for s in scores})
    worst = (
        analysis.fold_parts.filter(*shown, pl.col("share") > 0, metric=metric)
        .filter(pl.col("method").is_in({s["method"] for s in scores}))
        .group_by(*comparison.KEYS[:3], "patient", maintain_order=True)
        .agg(pl.mean("patient_value"))
        .sort(
            "patient_value",
            *comparison.KEYS[:3],
            "patient",
            descending=not measure.higher_is_better,
        )
        .unique("method", keep="first", maintain_order=True)
    )
    lows = (
        f"{measure.number(value, part.unit)} for {analysis.name(cell, method)} "
        f"(patient {patient}, {name}{at_settings(analysis, [cell])})"
        for cell, method, name, patient, value in worst.rows()
    )
    if scores:
        yield f"Worst patient's {measure.heading(part.unit)}: {listed(lows, '; ')}."
    yield from empty_regions(analysis, part, "absent", "correctly found no")
    if any(score["gain_low"] is not None for score in scores):
        yield from dict.fromkeys(COVERAGE[analysis.coverage[cell][0]] for cell in part.cells)
    has_distances = any(METRICS[name].is_distance for name in analysis.metrics)
    if has_distances and any(
        s["gain_low"] is not None and s["patients"] < FEW_PATIENTS for s in scores
    ):
        yield (
            "Distances have a skewed distribution, so with this few test patients their 95% "
            "intervals miss the true value more often than 5% of the time."
        )
    partial = {
        (s["cell"], s["method"]): s["shared_folds"] or 0
        for s in scores
        if s["baseline"] not in (None, s["method"])
        and (s["shared_folds"] or 0) < len({t.fold for t in analysis.cells[s["cell"]].trials})
    }
    for (cell, method), count in partial.items():
        where = f"{analysis.name(cell, method)}{at_settings(analysis, [cell])}"
        yield (
            f"{where} is compared on the {counted(count, 'fold')} that both it and the baseline "
            "finished."
        )
