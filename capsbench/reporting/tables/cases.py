"""Tables that look at single cases: the worst ones, and the agreement of their sizes."""

import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.agreement import LIMIT_SDS, agreements
from capsbench.reporting.analysis.comparison import MEAN, TRIAL_KEYS
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.reporting.document import Row, Table
from capsbench.reporting.grouping import grouped
from capsbench.reporting.wording import joined, size_words

AGREEMENT_NOTE = (
    "Bias is the mean of predicted minus true, and the limits of agreement are "
    f"{LIMIT_SDS} standard deviations from it. ICC is the intraclass correlation for absolute "
    "agreement of single measurements. Each fold's prediction for a case is one pair."
)


def agreement_table(analysis: Analysis, part: Part) -> Table | None:
    rows = []
    by_subject = grouped(agreements(analysis, part), lambda each: (each.cell, each.subject))
    for each in (each for alike in by_subject.values() for each in alike):
        mean = each.true.mean()
        bias, low, high = (size_words(value, mean, "+") for value in (each.bias, *each.limits))
        icc = "-" if each.icc is None else f"{each.icc:z.3f}"
        texts = [f"{len(each.true):,}", size_words(mean, mean), bias, f"{low} to {high}", icc]
        group = joined(analysis.cells[each.cell].setting, f"{each.subject} in {each.unit}")
        rows.append(Row([analysis.label(each.cell, each.method), *texts], group))
    varied = analysis.cells[part.cells[0]].varied
    header = [varied, "pairs", "true mean", "bias", "limits of agreement", "ICC"]
    caption = part.titled("Agreement of sizes")
    return Table(caption, header, rows, "lrrrrr", note=AGREEMENT_NOTE) if rows else None


def case_scores(analysis: Analysis, cell: int, metric: str) -> pl.DataFrame:
    """Each method's `value` for each case: the mean over its folds and the classes shown."""
    data = analysis.plan.data[analysis.cells[cell].data]
    chosen = [name for name, _ in analysis.columns(cell, [metric]) if name != MEAN]
    classes = chosen if analysis.chosen_classes and chosen else data.classes
    folds = analysis.folds.filter(
        pl.col("class").is_in(classes), pl.col("method").is_in(analysis.methods(cell)), cell=cell
    )
    frames = analysis.results.frames.join(folds, on=TRIAL_KEYS, how="semi", maintain_order="left")
    by_case = frames.group_by("method", "frame", "patient", maintain_order=True)
    return by_case.agg(value=pl.mean(metric)).drop_nulls()


def worst_table(analysis: Analysis, part: Part, count: int) -> Table:
    metric, rows = METRICS[analysis.metrics[0]], []
    for cell in part.cells:
        scores = case_scores(analysis, cell, analysis.metrics[0])
        scores = scores.sort("value", "frame", descending=[not metric.higher_is_better, False])
        base = scores.filter(pl.col("method").eq_missing(analysis.baselines[cell]))
        theirs = dict(base.select("frame", "value").rows())
        for method in analysis.methods(cell):
            group = joined(analysis.cells[cell].setting, analysis.name(cell, method))
            for _, case, patient, value in scores.filter(method=method).head(count).rows():
                values = (metric.mean_and_sd(v, None, part.unit) for v in (value, theirs.get(case)))
                rows.append(Row([case, patient, *values], group))
    baselines = analysis.baseline_names(part.cells)
    header = ["case", "patient", metric.heading(part.unit), f"{baselines} (baseline)"]
    note = "Each score is a case's mean over folds and classes."
    table = Table(part.titled("Worst cases"), header, rows, "llrr", note=note)
    return table if baselines else table.select(range(3))
