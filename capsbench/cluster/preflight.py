"""Check, before any training, that each node can do its part."""

import time
from collections.abc import Callable
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsbench.cluster.client import Brief
from capsbench.cluster.resources import Node, Share, share_out
from capsbench.errors import InputError, refuse_all
from capsbench.store.provenance import code_version

ANSWER_SECONDS = 45


def on_node(node_id: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, False)}


def live_nodes(brief: Brief) -> dict[str, Node]:
    """The nodes by id."""
    nodes = {
        node["NodeID"]: Node(
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, {node['NodeID'][:6]})",
            node["Resources"],
        )
        for node in ray.nodes()
        if node["Alive"]
    }
    if brief.resources.address:
        return nodes
    (key, node), *_ = nodes.items()
    usable = (
        node.resources
        if not node.resources.get("GPU") or _has_cuda()
        else {**node.resources, "GPU": 0}
    )
    return {key: Node("this machine", usable)}


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def node_check(brief: Brief) -> Callable[[], str | None]:
    """A function that returns what is wrong with the node that calls it.

    It travels as code, with plain values, so it also runs where capsbench differs or is missing.
    """
    version, marker = code_version(), brief.marker and str(brief.marker)

    def check() -> str | None:
        mend = f"install capsbench {version} there, from the same wheel or commit"
        try:
            from capsbench.store.location import locate, put
            from capsbench.store.provenance import code_version
        except ImportError as error:
            return f"cannot import capsbench ({error}); {mend}"
        if code_version() != version:
            return f"has capsbench {code_version()}; {mend}"
        mend = "give --out a path or bucket that every node reaches, with its credentials"
        try:
            if marker and not locate(marker).exists():
                return f"does not see {locate(marker).parent.parent}; {mend}"
            if marker:
                put(locate(marker), b"")
        except Exception as error:
            return f"cannot use the store ({error}); {mend}"
        return None

    return check


def preflight(brief: Brief) -> Share:
    share, ram = None, psutil.virtual_memory().total
    deadline = time.monotonic() + brief.resources.wait
    while share is None:
        nodes = live_nodes(brief)
        try:
            share = share_out(brief.resources, list(nodes.values()), brief.width, ram)
        except InputError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(1)
    if brief.resources.address:
        check, one = ray.remote(node_check(brief)), share._replace(workers=1)
        asked = {
            check.options(**on_node(key)).remote(): node.name
            for key, node in nodes.items()
            if one.slots([node])
        }
        # A node that is silent or has just been lost is checked again by any ticket that it gets.
        answered = ray.wait(list(asked), num_returns=len(asked), timeout=ANSWER_SECONDS)[0]
        faults = {asked[answer]: _answer(answer) for answer in answered}
        problems = [f"the node {name} {fault}" for name, fault in faults.items() if fault]
        refuse_all("the cluster", problems)
    return share


def _answer(answer: ray.ObjectRef) -> str | None:
    try:
        return ray.get(answer)
    except ray.exceptions.RayError:
        return None
