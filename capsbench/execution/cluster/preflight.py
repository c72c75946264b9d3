"""Check, before any training, that each node can do its part."""

import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from uuid import uuid4

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsbench.errors import InputError, refuse_all
from capsbench.execution.ray.client import RunSettings
from capsbench.execution.resources import Allocation, Node, allocate
from capsbench.files import Warn
from capsbench.store.provenance import code_version

ANSWER_SECONDS, COUNT_SECONDS, RELEASE_SECONDS = 120, 2, 3
THIS_MACHINE = "this machine"


def live_nodes(run: RunSettings) -> dict[str, Node]:
    """The nodes by id."""
    nodes = {
        node["NodeID"]: Node(
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, {node['NodeID'][:6]})",
            node["Resources"],
        )
        for node in ray.nodes()
        if node["Alive"]
    }
    if run.resources.address:
        return nodes
    (key, node), *_ = nodes.items()
    gpus = node.resources.get("GPU", 0)
    return {key: Node(THIS_MACHINE, {**node.resources, "GPU": gpus and gpus * _has_gpu()})}


@cache
def _has_gpu() -> bool:
    """Whether there is a GPU to train on. Ray also counts Apple's and Intel's."""
    from capsbench.kernels.devices import has_gpu

    return has_gpu()


def node_check(run: RunSettings, needs_triton: bool) -> Callable[[bool], str | None]:
    """A function that returns what is wrong with the node that calls it, or with its GPU.

    It travels as code, with plain values, so it also runs where capsbench differs or is missing.
    """
    version, marker = code_version(), run.marker and str(run.marker)

    def check(on_gpu: bool) -> str | None:
        remedy = f"install capsbench {version} there, from the same wheel or commit"
        try:
            from capsbench.store.location import locate, put
            from capsbench.store.provenance import code_version
        except ImportError as error:
            return f"cannot import capsbench ({error}); {remedy}"
        if code_version() != version:
            return f"has capsbench {code_version()}; {remedy}"
        remedy = "give --out a path or bucket that every node reaches, with its credentials"
        try:
            if marker and not locate(marker).exists():
                return f"does not see {locate(marker).parent.parent}; {remedy}"
            if marker:
                put(test := locate(marker).parent / f".draft-{uuid4().hex}", b"")
                test.unlink()
        except Exception as error:
            return f"cannot use the store ({error}); {remedy}"
        # Ray may be set to hide the cards from a task that holds none. Each trial checks its own.
        if not on_gpu or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            return None
        from capsbench.kernels.devices import gpu_fault

        return gpu_fault(needs_triton)

    return check


class Nodes:
    """The cluster's nodes as they come and go. Each is checked once."""

    def __init__(self, run: RunSettings, allocation: Allocation, needs_triton: bool) -> None:
        self.allocation, self.needs_triton, self.slots = allocation, needs_triton, 0
        self.check = node_check(run, needs_triton)
        self.unfit: dict[str, str] = {}
        """By node id, what is wrong."""
        # A process keeps its memory on a card until it ends.
        self._run, self._check = run, ray.remote(max_calls=1)(self.check)
        self._fit: list[Node] = []
        self._seen: set[str] = set()
        self._asked: dict[ray.ObjectRef, tuple[str, Node]] = {}
        self._counted = -math.inf

    def update(self, warn: Warn, patience: float = 0) -> None:
        if time.monotonic() - self._counted < COUNT_SECONDS and not self._asked:
            return
        self._counted, nodes = time.monotonic(), live_nodes(self._run)
        is_checked = self._run.resources.address or self.allocation.gpus
        for key in nodes.keys() - self._seen if is_checked else ():
            self._seen.add(key)
            if self.allocation._replace(workers=1).slots([nodes[key]]):
                there = NodeAffinitySchedulingStrategy(key, False)
                check = self._check.options(num_cpus=0, scheduling_strategy=there)
                self._asked[check.remote(bool(self.allocation.gpus))] = key, nodes[key]
        asked = list(self._asked)
        for answer in ray.wait(asked, num_returns=len(asked), timeout=patience)[0] if asked else ():
            key, node = self._asked.pop(answer)
            # A node that is silent or has just been lost is checked again by any trial it gets.
            with suppress(ray.exceptions.RayError):
                if fault := ray.get(answer):
                    self.unfit[key] = (
                        f"{'the node ' * (node.name != THIS_MACHINE)}{node.name} {fault}"
                    )
                    warn(f"{self.unfit[key]}. No trials are sent to it")
        self._fit = [node for key, node in nodes.items() if key not in self.unfit]
        self.slots = self.allocation.slots(self._fit)

    def spread(self, trials: int) -> Allocation:
        """The allocation for a round of that many trials, which leaves no free card idle."""
        widest = self.allocation.spread(self._fit, trials, sys.maxsize)
        found, deadline = self.allocation, time.monotonic() + RELEASE_SECONDS
        # The probe, or the round before, has only just given its cards back.
        while found != widest and time.monotonic() < deadline:
            time.sleep(0.05)
            free = ray.available_resources().get("GPU", 0)
            found = self.allocation.spread(self._fit, trials, free)
        return found


def preflight(run: RunSettings, needs_triton: bool) -> Nodes:
    ram, deadline = psutil.virtual_memory().total, time.monotonic() + run.resources.wait
    while True:
        try:
            allocation = allocate(run.resources, list(live_nodes(run).values()), run.width, ram)
            break
        except InputError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(1)
    (nodes := Nodes(run, allocation, needs_triton)).update(lambda warning: None, ANSWER_SECONDS)
    refuse_all("the cluster", list(nodes.unfit.values()))
    return nodes
