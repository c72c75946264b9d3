"""Check the fused kernels, then time each model and kernel beside the reference.

On a machine with only torch, Numba and Triton:
python -m capsbench.bench.networks
"""

import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from capsbench.bench.figures import Figure, show
from capsbench.bench.network_case import CLASSES, Case, Timing, time_case, timing_rows
from capsbench.errors import InputError
from capsbench.kernels.devices import proven_device
from capsbench.models.matwo.network import MatwoCapsNet
from capsbench.models.matwo.settings import Matwo
from capsbench.models.unet_res.settings import matching_unet
from capsbench.training.settings import RECIPES, Train

SHAPES = ("3,5,7,9", "3,6,12,24,48")


def measure(
    shapes: Sequence[str] | None = None,
    size: int = 256,
    batch: int = 1,
    reference: bool = True,
    seconds: float = 4.0,
    plain: Path | None = None,
) -> Iterator[Figure]:
    models = [_model(shape, size) for shape in shapes or SHAPES]
    if plain and not plain.is_file():
        raise InputError(f"{plain}: no such file")
    device = proven_device(needs_triton=True).type
    backend = MatwoCapsNet(models[0], CLASSES).to(device).backend
    error = None if backend.fault else backend.error
    yield Figure("Correctness", backend.name, "largest relative error", error, "", backend.fault)
    if backend.fault:
        return
    train = Train.of(RECIPES["standard"] | {"size": size, "batch": batch})
    for model in models:
        fused, yardsticks = Case(backend.name, model, train, device, 1), []
        if reference:
            unfused = Matwo(model.shape, kernel="reference")
            yardsticks.append(fused._replace(name="reference", model=unfused))
        if plain:
            yardsticks.append(fused._replace(name="plain", plain=str(plain)))
        yield from _compare(fused, yardsticks, seconds)


def _model(shape: str, size: int) -> Matwo:
    try:
        model = Matwo(tuple(int(types) for types in shape.strip("[]").split(",")))
        matching_unet(model, CLASSES)
    except ValueError as error:
        raise InputError(f"--shape {shape}: {error}; write it like 3,5,7,9") from None
    if size < 2**model.levels:
        raise InputError(f"--size must be at least {2**model.levels} for the shape {shape}")
    return model


def _compare(fused: Case, yardsticks: list[Case], seconds: float) -> Iterator[Figure]:
    model, size, batch = fused.model, fused.train.size, fused.train.batch_size
    where = torch.cuda.get_device_name() if fused.device == "cuda" else "one thread"
    group = f"{list(vars(model)['shape'])} at {size} x {size}, batch {batch}, {where}"
    cases = [fused, fused._replace(name="unet_res", model=matching_unet(model, CLASSES))]
    if fused.device == "cpu" and (cores := _cores()) > 1:
        cases.insert(1, fused._replace(name=f"{fused.name}, {cores} threads", threads=cores))

    fused_timing = None
    for case in cases + yardsticks:
        try:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                timing, speed_up = process.submit(time_case, case, seconds).result()
        except Exception as error:
            yield Figure(group, case.name, "step", None, "ms", f"{type(error).__name__}: {error}")
            continue
        rows = timing_rows(timing, fused_timing if case in yardsticks else None)
        if case is fused:
            fused_timing = timing
            rows += _rates(fused, timing)
        elif speed_up:
            rows.append(("step against one thread", speed_up, "x faster"))
        yield from (Figure(group, case.name, *row) for row in rows)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _rates(case: Case, timing: Timing) -> list[tuple[str, float, str]]:
    flop = 3 * case.train.batch_size * case.model.forward_flop(CLASSES, case.train.shape)
    rate = flop / timing.step_ms / 1e6
    rows = [("3 x forward FLOP a step", rate, "GFLOP/s")]
    if case.device == "cpu":
        from capsbench.kernels.cpu.peak import peak_gflops

        peak = peak_gflops()
        rows += [("multiply-add peak", peak, "GFLOP/s"), ("share of peak", 100 * rate / peak, "%")]
    return rows


if __name__ == "__main__":
    sys.exit(any(figure.fault for figure in show(measure())))
