"""The commands as Python functions."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from capsbench.errors import InputError
from capsbench.files import PathName
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.report import Contents, Report
from capsbench.reporting.sources import Sources
from capsbench.store.location import locate
from capsbench.store.results import Results

if TYPE_CHECKING:
    from capsbench.config.spec import Profile
    from capsbench.execution.tracking import Service


def run(
    study: PathName,
    *,
    data: Mapping[str, PathName] | None = None,
    out: PathName = "runs",
    profile: "Profile | None" = None,
    address: str | None = None,
    gpus: float | None = None,
    cpus: int | None = None,
    workers: int = 1,
    wait: float = 0,
    retry_failed: bool = False,
    track: "Service | None" = None,
    set: Mapping[str, Any] | None = None,
    methods: Sequence[str] = (),
) -> Results:
    """Train the study's missing trials, and return its `frames`, `folds` and `history`.

    The arguments are those of `capsbench run`. Bad input raises `InputError` before any training;
    failed trials raise `TrialsFailedError` once the others have finished.
    """
    from capsbench.config.command_line import Overrides
    from capsbench.execution.resources import Resources
    from capsbench.execution.runner import Request, Runner

    resources = Resources(address, gpus, cpus, workers, wait)
    if resources.submits:
        raise InputError(
            f"{address}: capsbench.run() cannot submit jobs; use the command `capsbench run`, or "
            "call it on one of the cluster's nodes with address='HOST:PORT'"
        )
    overrides = Overrides.of(set or {}, _as_names(methods))
    request = Request.of(
        study, data or {}, out, profile, resources, retry_failed, None, track, overrides
    )
    return Runner(request).run()


def plan(
    study: PathName,
    *,
    data: Mapping[str, PathName] | None = None,
    out: PathName = "runs",
    profile: "Profile | None" = None,
    set: Mapping[str, Any] | None = None,
    methods: Sequence[str] = (),
) -> pl.DataFrame:
    """Return a row for each trial, as `capsbench plan --json` lists them.

    `train`, `validation` and `test` hold frame names. Trials that depend on the results of earlier
    stages or candidates are left out. Nothing is trained or written.
    """
    from capsbench.config.command_line import Overrides
    from capsbench.execution.runner import Request, Runner
    from capsbench.planning.listing import trial_table

    overrides = Overrides.of(set or {}, _as_names(methods))
    request = Request.of(study, data or {}, out, profile, overrides=overrides)
    return trial_table(Runner(request).plan().plan)


def report(
    results: Results | PathName,
    *,
    metrics: Sequence[str] = (),
    classes: Sequence[str] = (),
    baseline: str | None = None,
    pictures: bool | None = None,
    data: Mapping[str, PathName] | None = None,
    trials: bool = False,
    methods: Sequence[str] = (),
    by: str | None = None,
    margin: float | Mapping[str, float] | None = None,
    average: str | None = None,
    table: bool = False,
    costs: bool = True,
    ensemble: bool = False,
    worst: int = 0,
    cases: Sequence[str] = (),
) -> Report:
    """Report on what `run` returned, or on a study's folder such as "runs/scarcity".

    The arguments are those of `capsbench report`. The result has the numbers as `table`, and
    `render`, `save` and `save_figures`.
    """
    if not isinstance(results, Results):
        results = Results.open(locate(results))
    metrics, classes, methods = map(_as_names, (metrics, classes, methods))
    if table:
        metrics = metrics or results.plan.reading.metrics or ["dice"]
    if by:
        from capsbench.reporting.subgroups import by_column

        results = by_column(results, by)
    analysis = Analysis(results, metrics, classes, baseline, methods, margin, average)
    data_paths = {name: Path(path).expanduser() for name, path in (data or {}).items()}
    sources = Sources(results.plan, data_paths)
    document = Report(
        analysis, sources, Contents(pictures, _as_names(cases), trials, worst, table, costs)
    )
    if ensemble:
        from capsbench.reporting.ensembles import add_ensembles

        add_ensembles(analysis, sources, warnings.warn)
    return document


def _as_names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
