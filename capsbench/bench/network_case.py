"""Time one network's training step and inference. Each case gets a process of its own."""

import runpy
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn

from capsbench.bench.figures import median_seconds
from capsbench.bench.rings import CLASSES, RingTraining
from capsbench.models.base import Model
from capsbench.models.registry import build_model
from capsbench.training.cuda import WARM_UP_CALLS, repeatable_float32
from capsbench.training.memory import MemoryMeter
from capsbench.training.process import set_up_process
from capsbench.training.settings import Train


class Case(NamedTuple):
    name: str
    model: Model
    train: Train
    device: str
    threads: int
    plain: str | None = None
    """A Python file whose `Net` takes the model's place."""


class Timing(NamedTuple):
    step_ms: float
    inference_ms: float
    memory_mb: float


def _network(case: Case) -> nn.Module:
    """On a GPU, plain PyTorch runs under `torch.compile`."""
    if case.plain:
        network = runpy.run_path(case.plain)["Net"](vars(case.model)["shape"], CLASSES)
    else:
        network = build_model(case.model, CLASSES)
    if case.device == "cuda" and (case.plain or getattr(case.model, "kernel", "") == "reference"):
        network.compile(dynamic=False)
    return network


def timing_rows(timing: Timing, fused: Timing | None = None) -> list[tuple[str, float, str]]:
    """Quantities, values and units; for a yardstick also its ratios to the `fused` timing."""
    rows = list(zip(("step", "inference", "step memory"), timing, ("ms", "ms", "MB"), strict=True))
    ratios = zip(rows, fused or (), strict=False)
    return rows + [(f"{name} over fused", v / ours, "x") for (name, v, _), ours in ratios if ours]


def _actions(
    case: Case, shape: tuple[int, ...]
) -> tuple[Callable[[], object], Callable[[], object]]:
    """The step that training takes, with augmentation, loss and optimiser; and inference."""
    precision = case.model.precision_for(case.train.precision)
    train = replace(case.train, size=(shape[0], shape[1]), precision=precision)
    rings = RingTraining(_network(case), train, case.model.standard_lr, torch.device(case.device))
    batches = rings.batches()
    images, _ = next(batches)
    return lambda: rings.step(*next(batches)), lambda: rings.segmenter.scores(images)


def time_case(case: Case, seconds: float) -> tuple[Timing, float | None]:
    """The timing, and how many times faster the case's threads are than one."""
    set_up_process(case.threads)
    torch.manual_seed(0)
    device = torch.device(case.device)
    if device.type == "cpu":
        # A tiny step loads the code, so that it does not count as the step's memory.
        _actions(case, (2**case.model.levels,) * 2)[0]()
    train, infer = _actions(case, case.train.shape)
    memory = MemoryMeter(device)

    @repeatable_float32()
    def milliseconds(action: Callable[[], object]) -> float:
        if device.type == "cpu":
            return 1000 * median_seconds(action, seconds)
        for _ in range(WARM_UP_CALLS + 1):
            action()

        def to_completion() -> None:
            action()
            torch.cuda.synchronize()

        return 1000 * median_seconds(to_completion, seconds)

    step_ms = milliseconds(train)
    memory_mb = memory.rise_mb()
    return Timing(step_ms, milliseconds(infer), memory_mb), _speed_up(train, case.threads, seconds)


def _speed_up(step: Callable[[], object], threads: int, seconds: float) -> float | None:
    """Steps on one thread and on all take turns, since a shared machine's speed drifts."""
    ratios, end = [], time.perf_counter() + 3 * seconds
    while threads > 1 and time.perf_counter() < end:
        times = []
        for count in (1, threads):
            torch.set_num_threads(count)
            with repeatable_float32():
                times.append(median_seconds(step, seconds / 100))
        ratios.append(times[0] / times[1])
    return statistics.median(ratios) if ratios else None
