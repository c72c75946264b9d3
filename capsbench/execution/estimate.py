"""What a plan's missing trials will take, from a short probe on the hardware that will run them."""

import os
import socket
import time
from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from capsbench.execution.private import usable_cores
from capsbench.execution.ray.client import Cluster, DriverLostError
from capsbench.files import atomically, cache_folder
from capsbench.hashing import digest
from capsbench.models.tool import Tool
from capsbench.planning.backlog import Backlog
from capsbench.planning.forecast import Cost, Forecast, forecast, samples
from capsbench.planning.trials import Task
from capsbench.store.provenance import versions

PROBE_LIFE_SECONDS = 3600

_Probed = tuple[dict[str, Cost], int, str]
_PROBED = TypeAdapter(_Probed)


class Estimate(NamedTuple):
    needs: Forecast
    slots: int
    allocation: str


def estimate(backlog: Backlog, cluster: Cluster) -> Estimate | None:
    """None when nothing is missing, or the probe failed. Other programs' trials do not count."""
    if tasks := [task for task in backlog.tasks if not isinstance(task.trial.model, Tool)]:
        with suppress(DriverLostError):
            costs, slots, allocation = _probed(samples(tasks), cluster)
            if costs:
                return Estimate(forecast(tasks, costs, slots), min(slots, len(tasks)), allocation)
    return None


def _probed(tasks: list[Task], cluster: Cluster) -> _Probed:
    """This machine's probe is cached, so that `run` after `plan` need not repeat it."""
    settings = cluster.settings
    if settings.resources.address:
        return cluster.probe(tasks)
    machine = socket.gethostname(), usable_cores(), os.environ.get("CUDA_VISIBLE_DEVICES")
    key = digest(
        machine, versions(), repr(settings.resources), settings.width, [t.trial.id for t in tasks]
    )
    file = cache_folder() / "probes" / f"{key}.json"
    with suppress(OSError, ValidationError):
        if time.time() - file.stat().st_mtime < PROBE_LIFE_SECONDS:
            return _PROBED.validate_json(file.read_bytes())
    probed = cluster.probe(tasks)
    if probed[0]:
        with suppress(OSError), atomically(file) as draft:
            draft.write_bytes(_PROBED.dump_json(probed))
    return probed
