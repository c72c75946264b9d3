"""What a user asks for each trial, and how a cluster's nodes are shared out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capsbench.errors import InputError, first_few
from capsbench.planning.trials import Task

# A worker with torch loaded and a 256 x 256 capsule network in training, and a margin.
WORKER_BYTES = 1.5e9
# Ray counts resources in ten-thousandths.
GPU_STEPS = 10_000


@dataclass(frozen=True)
class Resources:
    """Where trials run, and what each of a trial's workers gets. None of it enters a trial's id."""

    address: str | None = None
    gpus: float | None = None
    cpus: int | None = None
    workers: int = 1
    wait: float = 0
    """Seconds to wait for nodes that fit, as an autoscaler needs."""

    def __post_init__(self) -> None:
        if not (self.gpus is None or self.gpus == 0 or 0.01 <= self.gpus <= 1):
            raise InputError(
                "--gpus is the share of a GPU that one trial gets, so it must be 0, 1 or a "
                "fraction from 0.01. All GPUs are used anyway, by different trials; to train one "
                "trial on several, use --workers"
            )
        if self.workers < 1 or (self.cpus is not None and self.cpus < 1):
            raise InputError("--workers and --cpus must be at least 1")
        if self.workers > 1 and 0 < (self.gpus or 0) < 1:
            raise InputError("with --workers, each worker needs a whole GPU; leave out --gpus")
        if self.address is not None and self.address.startswith("ray://"):
            raise InputError(
                f"--address {self.address}: Ray Client is not supported; give the head's "
                "HOST:PORT, or the Jobs API's http://HOST:PORT"
            )

    @property
    def submits(self) -> bool:
        return (self.address or "").startswith(("http://", "https://"))


class Node(NamedTuple):
    name: str
    resources: Mapping[str, float]

    def __str__(self) -> str:
        cores, gpus = (int(self.resources.get(key, 0)) for key in ("CPU", "GPU"))
        return f"{self.name} has {cores} core(s) and {gpus} GPU(s)"


class Allocation(NamedTuple):
    """What each of a trial's workers holds."""

    cores: int
    gpus: float
    memory: float
    workers: int

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cores, "GPU": self.gpus, "memory": self.memory}

    def slots(self, nodes: Sequence[Node]) -> int:
        """How many trials run at once."""
        needs = [(key, need) for key, need in self.bundle.items() if need]
        fits = (
            min(_fits(key, n.resources.get(key, 0), need) for key, need in needs) for n in nodes
        )
        return sum(fits) // self.workers

    def spread(self, nodes: Sequence[Node], trials: int, free_gpus: float) -> "Allocation":
        """With the largest share of a card at which as many trials still run at once.

        Ray fills one card before it begins the next, so a smaller share would leave cards idle.
        """
        running = min(trials, self.slots(nodes))
        for on_a_card in range(1, _fits("GPU", 1, self.gpus) if self.gpus and running else 0):
            wider = self._replace(gpus=math.floor(GPU_STEPS / on_a_card) / GPU_STEPS)
            if running <= min(wider.slots(nodes), _fits("GPU", free_gpus, wider.gpus)):
                return wider
        return self

    def __str__(self) -> str:
        each = "1 core" if self.cores == 1 else f"{self.cores} cores"
        each = f"{self.gpus:g} GPU and {each}" if self.gpus else each
        return each if self.workers == 1 else f"{self.workers} workers of {each}"


def needs_triton(tasks: Iterable[Task]) -> bool:
    """Whether any would use the fused capsule kernels on a GPU."""
    return any(getattr(task.trial.model, "kernel", None) == "fused" for task in tasks)


def _fits(resource: str, amount: float, need: float) -> int:
    """No worker spans two cards."""
    if resource == "GPU":
        return int(amount + 1e-6) * int(1 / need + 1e-6)
    return int(amount / need + 1e-6)


def allocate(wanted: Resources, nodes: Sequence[Node], trials: int, ram: float) -> Allocation:
    """What one trial gets in a study of that many. `ram` is this machine's."""
    cores, gpus = (sum(node.resources.get(key, 0) for node in nodes) for key in ("CPU", "GPU"))
    each_gpus = min(gpus, 1) if wanted.gpus is None else wanted.gpus
    if wanted.cpus or wanted.address:
        each_cores = wanted.cpus or 1
    else:
        cards = gpus if each_gpus else 0
        by_device = _fits("GPU", gpus, each_gpus) if each_gpus else cores
        # Every card gets cores, so that a trial can move from one that is full.
        workers = max(min(by_device, ram // WORKER_BYTES, trials * wanted.workers), cards)
        each_cores = max(1, int(cores // max(workers, wanted.workers)))
    able = [n for n in nodes if n.resources.get("CPU") and n.resources.get("GPU", 0) >= each_gpus]
    most = max((node.resources.get("memory", 0) for node in able), default=0)
    allocation = Allocation(
        each_cores, each_gpus, int(min(WORKER_BYTES, most / wanted.workers)), wanted.workers
    )
    if not allocation.slots(nodes):
        remedy = "ask for less with --gpus, --cpus or --workers"
        if wanted.address:
            remedy += ", or add a node (--wait gives it time)"
        listed = first_few([str(node) for node in nodes], 8, "; ")
        raise InputError(f"a trial needs {allocation}, but {listed}; {remedy}")
    return allocation
