"""The scores of each method's averaged folds, for `report --ensemble`."""

from collections.abc import Iterator
from statistics import fmean

import polars as pl

from capsbench.data.cases import Cases
from capsbench.errors import InputError
from capsbench.files import Warn
from capsbench.prediction.together import ensemble_scores
from capsbench.reporting.analysis.comparison import MEAN
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.sources import Sources
from capsbench.store.plan import PlannedTrial


def add_ensembles(analysis: Analysis, sources: Sources, warn: Warn) -> None:
    if not (ensembles := list(_ensembles(analysis))):
        raise InputError(
            "--ensemble needs a method with several finished networks that share a test set. "
            "Under cross-validation they do not; give split.test some patients, and 2 folds or more"
        )
    for number, trials in ensembles:
        cell = analysis.cells[number]
        data = analysis.plan.data[cell.data]
        by_name = {case.name: case for case in sources.dataset(cell.data).cases}
        cases = Cases(by_name[name] for name in analysis.plan.splits[trials[0].split].test)
        scores = ensemble_scores(analysis.results, trials, cases, warn)
        scores = scores.join(
            _counted_cases(analysis, number, cases), on="frame_number", maintain_order="left"
        )
        for metric in analysis.metrics:
            units = scores.group_by("class_number", "unit", maintain_order=True).agg(
                pl.mean(metric)
            )
            by_class = units.group_by("class_number").agg(pl.mean(metric)).drop_nulls()
            means = {data.scored[label - 1]: mean for label, mean in by_class.rows()}
            of_classes = [means[name] for name in data.classes if name in means]
            if len(of_classes) > 1:
                means[MEAN] = fmean(of_classes)
            for name, mean in means.items():
                analysis.ensembles[number, trials[0].method, name, metric] = mean


def _ensembles(analysis: Analysis) -> Iterator[tuple[int, list[PlannedTrial]]]:
    """Only networks with one test set: any other case may have trained one of them."""
    for cell in (cell for part in analysis.parts for cell in part.cells):
        results = [t for t in analysis.cells[cell].trials if t.role == "result" and t.finished]
        for method in analysis.methods(cell):
            trials = [t for t in results if t.method == method and t.params is not None]
            test_sets = {tuple(analysis.plan.splits[trial.split].test) for trial in trials}
            if len(trials) > 1 and len(test_sets) == 1:
                yield cell, trials


def _counted_cases(analysis: Analysis, cell: int, cases: Cases) -> pl.DataFrame:
    """Those of the cell's subgroup, each with the `unit` that counts once in a mean."""
    evaluations = analysis.results.folds.filter(cell=cell)["evaluation"].implode()
    names = set(analysis.results.frames.filter(pl.col("evaluation").is_in(evaluations))["frame"])
    rows = [
        (number, case.patient if analysis.average == "patients" else case.name)
        for number, case in enumerate(cases)
        if case.name in names
    ]
    return pl.DataFrame(rows, {"frame_number": pl.Int64, "unit": pl.String}, orient="row")
