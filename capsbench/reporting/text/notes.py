"""The notes below each table of a report, and the legend at its end."""

from collections.abc import Iterator

import polars as pl

from capsbench.ivus.paper import paper
from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.study import Analysis, Part, Score
from capsbench.reporting.grouping import unique
from capsbench.reporting.wording import at_settings, counted, listed

FEW_PATIENTS = 30
COVERAGE = {
    "folds": "The intervals allow for chance in who was tested and in training. They do not "
    "allow for training on other patients; for that, use split.draws.",
    "repeats": "The intervals allow for chance in who was tested and in the random seed. They do "
    "not allow for training on other patients; for that, use split.draws.",
    "draws": "The intervals allow for chance in who was tested and who was trained on, among "
    "patients from the same population.",
    "cross_validation": "Each patient is tested once. The intervals allow for chance in who was "
    "tested and in training, and are widened because the folds' training sets overlap.",
}


def empty_regions(analysis: Analysis, folds: pl.DataFrame, column: str, verb: str) -> Iterator[str]:
    totals = folds.group_by("method", "class", maintain_order=True).agg(
        pl.first("cell"), pl.sum(column, "test_frames")
    )
    for method, name, cell, count, frames in totals.filter(pl.col(column) > 0).rows():
        share = f"{count:,} of {counted(frames, 'prediction')}"
        yield f"{analysis.name(cell, method)} {verb} {name} in {share}."


def notes(analysis: Analysis, part: Part) -> Iterator[str]:
    """What stands below a table: where the methods do worst, and which folds were compared."""
    scores = analysis.scores(part.cells, analysis.metrics[0])
    if scores:
        yield _worst_patients(analysis, part, scores)
    yield from empty_regions(analysis, analysis.folds_of(part), "absent", "correctly found no")
    if patients := [score["patients"] for score in scores if score["gain_low"] is not None]:
        yield from unique(COVERAGE[analysis.designs[cell].kind] for cell in part.cells)
        if min(patients) < FEW_PATIENTS and any(METRICS[m].is_distance for m in analysis.metrics):
            yield (
                "Distances have a skewed distribution, so with this few test patients their 95% "
                "intervals miss the true value more often than 5% of the time."
            )
    incomplete = {
        score["name"] + at_settings([score["setting"]]): score["shared_folds"] or 0
        for score in scores
        if score["baseline"] not in (None, score["method"])
        and (score["shared_folds"] or 0) < analysis.designs[score["cell"]].planned_folds
    }
    for name, count in incomplete.items():
        folds = counted(count, "fold")
        yield f"{name} is compared on the {folds} that both it and the baseline finished."


def _worst_patients(analysis: Analysis, part: Part, scores: list[Score]) -> str:
    metric, keys = analysis.metrics[0], ["cell", "method", "class"]
    shown = [pl.col(key).is_in({score[key] for score in scores}) for key in keys]
    worst = (
        analysis.fold_parts.filter(*shown, pl.col("share") > 0, metric=metric)
        .group_by(*keys, "patient", maintain_order=True)
        .agg(pl.mean("patient_value"))
        .sort("patient_value", *keys, "patient", descending=not METRICS[metric].higher_is_better)
        .unique("method", keep="first", maintain_order=True)
    )
    lows = []
    for cell, method, name, patient, value in worst.rows():
        score = analysis.score(cell, method, name, metric)
        where = f"patient {patient}, {score['subject']}{at_settings([score['setting']])}"
        lows.append(f"{METRICS[metric].number(value, part.unit)} for {score['name']} ({where})")
    return f"Worst patient's {METRICS[metric].heading(part.unit)}: {listed(lows, '; ')}."


def legend(analysis: Analysis) -> Iterator[str]:
    metrics = [METRICS[name] for name in analysis.metrics]
    meanings = "".join(f"{m.title} is {m.meaning}. " for m in metrics if m.meaning)
    yield (
        f"Each score is first averaged over the test {analysis.averaged}. The tables show the "
        f"mean ± standard deviation of that average over the folds or draws. {meanings}"
        "'Missed' counts the predictions in which a class is in only one of the predicted and the "
        "true mask. These get the worst score. Training time is for one trial, without any "
        "training that it was fine-tuned from. Inference time is for one frame or volume. On a "
        "CPU, memory includes the loaded libraries."
    )
    if analysis.ensembles:
        yield (
            "'Ensemble' is the score of the folds' networks with their class scores averaged, as "
            "`predict` uses them. It is given where they share a test set, and gets no verdict."
        )
    if any(analysis.baselines):
        text = (
            "Each method is compared with the baseline, marked 'base', on the folds that both "
            "finished. The difference is given in points or as a distance, with its 95% "
            "interval. 'Gain' is that difference as a percentage of the baseline's score. For "
            "both, above zero is better. Verdicts and p-values are corrected for the number of "
            "comparisons in their table (Holm's correction), but intervals are not. 'No clear "
            "difference' does not prove that two methods are equal."
        )
        if margins := analysis.margin_words(analysis.parts[0].unit, analysis.metrics):
            text += f" 'Equivalent' means that the whole interval is within {margins}."
        yield text
    values = (v for c in analysis.cells for m in c.methods.values() for v in m.published or [])
    if numbers := sorted({value.table for value in values}):
        slips = (slip["text"] for slip in paper()["slips"] if set(slip["tables"]) & set(numbers))
        noun = "tables" if len(numbers) > 1 else "table"
        yield (
            f"Published: {noun} {', '.join(map(str, numbers))} of {paper()['citation']}, on the "
            "challenge's data after 200 epochs at 256 x 256. "
            f"A difference is shown only for a full run on real data. {' '.join(slips)}"
        ).strip()
