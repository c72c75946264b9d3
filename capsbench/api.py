"""The commands as Python functions."""

from collections.abc import Mapping

from capsbench.cluster.resources import Resources
from capsbench.errors import InputError
from capsbench.files import PathName
from capsbench.runner.rounds import Request, Runner
from capsbench.store.results import Results
from capsbench.study.spec import Profile


def run(
    study: PathName,
    *,
    data: Mapping[str, PathName] | None = None,
    out: PathName = "runs",
    profile: Profile | None = None,
    address: str | None = None,
    gpus: float | None = None,
    cpus: int | None = None,
    workers: int = 1,
    wait: float = 0,
    retry_failed: bool = False,
) -> Results:
    """Train the study's missing trials, and return its `frames`, `folds` and `history`.

    The arguments are those of `capsbench run`. Bad input raises `InputError` before any training;
    failed trials raise `TrialsFailedError` once the others have finished.
    """
    resources = Resources(address, gpus, cpus, workers, wait)
    if resources.submits:
        raise InputError(f"{address}: submit jobs with `capsbench run`, or join with HOST:PORT")
    return Runner(Request.of(study, data or {}, out, profile, resources, retry_failed)).run()
