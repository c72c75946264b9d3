"""What a plan's missing trials will take, from a short probe on the hardware that will run them."""

import os
import socket
import time
from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from capsbench.cluster.client import Cluster, DriverLostError
from capsbench.cluster.private import usable_cores
from capsbench.files import atomically, cache_folder, digest
from capsbench.store.provenance import versions
from capsbench.study.forecast import Cost, Forecast, forecast, samples
from capsbench.study.planner import Plan
from capsbench.study.trials import Trial

PROBE_LIFE_SECONDS = 3600

_Probed = tuple[dict[str, Cost], int, str]
_PROBED = TypeAdapter(_Probed)


class Estimate(NamedTuple):
    needs: Forecast
    slots: int
    share: str


def estimate(plan: Plan, cluster: Cluster) -> Estimate | None:
    """None when nothing is missing, or the probe failed."""
    trials = [slot.trial for slot in plan.missing]
    with suppress(DriverLostError):
        costs, slots, share = _probed(samples(trials), cluster) if trials else ({}, 0, "")
        if costs:
            return Estimate(forecast(trials, costs, slots), min(slots, len(trials)), share)
    return None


def _probed(trials: list[Trial], cluster: Cluster) -> _Probed:
    """This machine's probe is kept for a while, so that `run` after `plan` need not repeat it."""
    brief = cluster.brief
    if brief.resources.address:
        return cluster.probe(trials)
    machine = socket.gethostname(), usable_cores(), os.environ.get("CUDA_VISIBLE_DEVICES")
    key = digest(machine, versions(), repr(brief.resources), brief.width, [t.id for t in trials])
    kept = cache_folder() / "probes" / f"{key}.json"
    with suppress(OSError, ValidationError):
        if time.time() - kept.stat().st_mtime < PROBE_LIFE_SECONDS:
            return _PROBED.validate_json(kept.read_bytes())
    probed = cluster.probe(trials)
    if probed[0]:
        with suppress(OSError), atomically(kept) as draft:
            draft.write_bytes(_PROBED.dump_json(probed))
    return probed
