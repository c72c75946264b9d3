"""Check, before any training, that each node can do its part."""

import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any
from uuid import uuid4

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsbench.errors import InputError, refuse_all
from capsbench.execution.ray.client import RunSettings
from capsbench.execution.resources import Allocation, Node, allocate
from capsbench.execution.scratch import remove_run_folder
from capsbench.files import Warn
from capsbench.store.provenance import code_version

ANSWER_SECONDS, COUNT_SECONDS, RELEASE_SECONDS = 120, 2, 3
REMOVAL_SECONDS = 15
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
    resources = dict(node.resources)
    if resources.get("GPU") and not _has_gpu():
        del resources["GPU"]
    return {key: Node(THIS_MACHINE, resources)}


@cache
def _has_gpu() -> bool:
    """Whether there is a GPU to train on. Ray also counts Apple's and Intel's."""
    from capsbench.kernels.devices import has_gpu

    return has_gpu()


def node_check(run: RunSettings, needs_triton: bool) -> Callable[..., str | None]:
    """A function that returns what is wrong with the node that calls it, or with its GPU.

    It travels as code, with plain values, so it also runs where capsbench differs or is missing.
    Given the ids of the live runs, it also removes the folders that other runs left there.
    """
    version, marker = code_version(), str(run.marker) if run.marker else None

    def check(on_gpu: bool, live_runs: list[str] | None = None) -> str | None:
        remedy = f"install capsbench {version} there, from the same wheel or commit"
        try:
            from capsbench.execution.private import sweep_homes
            from capsbench.store.location import locate, put
            from capsbench.store.provenance import code_version
        except ImportError as error:
            return f"cannot import capsbench ({error}); {remedy}"
        if code_version() != version:
            return f"has capsbench {code_version()}; {remedy}"
        if live_runs is not None:
            sweep_homes(live_runs)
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
        self._run = run
        self._fit: list[Node] = []
        self._seen: set[str] = set()
        self._asked: dict[ray.ObjectRef, tuple[str, Node]] = {}
        self._counted = -math.inf

    def update(self, warn: Warn, patience: float = 0) -> None:
        if time.monotonic() - self._counted < COUNT_SECONDS:
            return
        self._counted, nodes = time.monotonic(), live_nodes(self._run)
        if self._run.resources.address or self.allocation.gpus:
            self._ask_new(nodes)
        asked = list(self._asked)
        answered = ray.wait(asked, num_returns=len(asked), timeout=patience)[0] if asked else []
        for answer in answered:
            key, node = self._asked.pop(answer)
            # A node that is silent or has just been lost is checked again by any trial it gets.
            with suppress(ray.exceptions.RayError):
                if fault := ray.get(answer):
                    name = THIS_MACHINE if node.name == THIS_MACHINE else f"the node {node.name}"
                    self.unfit[key] = f"{name} {fault}"
                    warn(f"{self.unfit[key]}. No trials are sent to it")
        self._fit = [node for key, node in nodes.items() if key not in self.unfit]
        self.slots = self.allocation.slots(self._fit)

    def _large_enough(self, nodes: dict[str, Node]) -> set[str]:
        one_worker = self.allocation._replace(workers=1)
        return {key for key, node in nodes.items() if one_worker.slots([node])}

    def _ask_new(self, nodes: dict[str, Node]) -> None:
        new = self._large_enough(nodes) - self._seen
        if not new:
            return
        self._seen.update(new)
        # Between its rounds, a live run has no process on a node to hold its folder.
        live_runs = [self._run.id]
        with suppress(InputError, OSError):
            live_runs += [mark.run for mark in self._run.store.work.runs() if mark.is_live]
        for key in new:
            answer = _call_on(key, self.check, bool(self.allocation.gpus), live_runs)
            self._asked[answer] = key, nodes[key]

    def remove_run_folders(self) -> None:
        """On a cluster. This machine's is removed by the process that the user started."""
        if self._run.resources.address:
            used = self._large_enough(live_nodes(self._run))
            if calls := [_call_on(key, remove_run_folder, self._run.id) for key in used]:
                ray.wait(calls, num_returns=len(calls), timeout=REMOVAL_SECONDS)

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


def _call_on(node_id: str, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
    """In a process that ends with the call, since one keeps its memory on a card until then."""
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    options: dict[str, Any] = {"num_cpus": 0, "max_calls": 1, "scheduling_strategy": there}
    return ray.remote(**options)(function).remote(*arguments)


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
