"""The checks of all that a GPU changes. Each yields figures, with a fault where one is wrong."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from capsbench.bench.figures import Figure
from capsbench.bench.network_case import CLASSES, Case, time_case, timing_rows
from capsbench.bench.rings import RingTraining, rings
from capsbench.kernels.backends import load_backend
from capsbench.kernels.devices import gpu_fault
from capsbench.kernels.selfcheck import TOLERANCE, layer_error, primary_error
from capsbench.models.base import Model
from capsbench.models.matwo.settings import Matwo
from capsbench.models.unet_fast.settings import UNetFast
from capsbench.models.unet_res.settings import UNetRes
from capsbench.training.cuda import WARM_UP_CALLS, Replayed, graph_faults, repeatable_float32
from capsbench.training.loop import State, Training
from capsbench.training.settings import RECIPES, Train
from capsbench.training.validation import validation_dice

SMALL, LARGE = Matwo((3, 5, 7, 9)), Matwo((3, 6, 12, 24, 48))
FEW_STEPS, LEAST_DICE = 4 * WARM_UP_CALLS, 0.8


class Scope(NamedTuple):
    """What the checks run on."""

    device: str = "cuda"
    models: tuple[Model, ...] = (
        replace(SMALL, reconstruction="lowest_level"),
        UNetRes((8, 16, 32)),
        UNetFast(),
    )
    size: int = 64
    steps: int = 400
    timed: tuple[Matwo, ...] = (SMALL, LARGE)
    timed_size: int = 256
    seconds: float = 1.0


def device(scope: Scope) -> Iterator[Figure]:
    if scope.device == "cuda":
        fault = gpu_fault(needs_triton=True)
        yield Figure("Device", "torch and Triton", "kernels run", 2, "", fault)


def kernels(scope: Scope) -> Iterator[Figure]:
    """Against the float64 reference. The time is mostly the compiler's."""
    place, started = torch.device(scope.device), time.perf_counter()
    backend, capsule = load_backend(place), scope.timed[0].capsule

    def figure(name: str, error: float) -> Figure:
        fault = None if error <= TOLERANCE else f"the error is {error:.1e}"
        return Figure("Kernels", name, "largest relative error", error, "", fault)

    yield figure("primary layer", primary_error(backend.primary_layer, capsule, place))
    for spec in dict.fromkeys(layer.spec for layer in scope.timed[0].layers(CLASSES)):
        name = f"window {spec.window}, {spec.resample}"
        yield figure(name, layer_error(backend.capsule_layer, spec, place))
    yield Figure("Kernels", "all", "compiled and checked in", time.perf_counter() - started, "s")


def replay(scope: Scope) -> Iterator[Figure]:
    for model in scope.models:
        with graph_faults(lambda fault: None) as faults:
            both = [_trained(model, scope, FEW_STEPS, replays=each)[0] for each in (True, False)]
        figure = _difference("Replayed against eager steps", model, *both)
        yield figure._replace(fault=next(iter(faults), figure.fault))


def failed_capture(scope: Scope) -> Iterator[Figure]:
    """Reading a value on the host cannot be recorded. Calls and random numbers must go on."""
    replayed, ones = Replayed[torch.Tensor](), torch.ones(4, device=scope.device)
    with graph_faults(lambda fault: None) as faults:
        sums = [replayed(lambda x: x * x.sum().item(), ones).sum().item() for _ in range(FEW_STEPS)]
    goes_on = set(sums) == {16} and torch.rand_like(ones).max() < 1
    fault = None if goes_on and len(faults) == ones.is_cuda else f"got {sums} and {faults}"
    yield Figure("A graph that cannot be recorded", "", "eager calls", len(sums), "", fault)


def resuming(scope: Scope) -> Iterator[Figure]:
    for model in scope.models:
        whole, halfway = _trained(model, scope, FEW_STEPS)
        resumed, _ = _trained(model, scope, FEW_STEPS, start=halfway)
        yield _difference("Resumed against undisturbed", model, whole, resumed)


def learning(scope: Scope) -> Iterator[Figure]:
    for model in scope.models:
        for precision in ("float32", "bfloat16") if model.has_bfloat16 else ("float32",):
            with graph_faults(lambda fault: None) as faults:
                training, _ = _trained(model, scope, scope.steps, precision)
            dice, names = (
                training.tested_epoch.mean_dice,
                ("Standard recipe", f"{model.name}, {precision}"),
            )
            if dice < LEAST_DICE:
                faults.append(f"a Dice of {dice:.2f} on plain rings")
            yield Figure(*names, "validation Dice", 100 * dice, "%", next(iter(faults), None))
            yield Figure(*names, f"{scope.steps} steps", training.seconds, "s")


def speed(scope: Scope) -> Iterator[Figure]:
    """The yardstick comes last, since `torch.compile` takes longest."""
    train, size = (
        Train.of(RECIPES["standard"] | {"size": scope.timed_size, "batch": 1}),
        scope.timed_size,
    )
    group, timings = f"Speed at {size} x {size}, batch 1", []
    for model in (*scope.timed, replace(scope.timed[0], kernel="reference")):
        case = Case(f"{model.kernel}, {list(model.shape)}", model, train, scope.device, 1)
        timings.append(time_case(case, scope.seconds)[0])
        rows = timing_rows(timings[-1], timings[0] if model.kernel == "reference" else None)
        yield from (Figure(group, case.name, *row) for row in rows)


CHECKS = (device, kernels, replay, failed_capture, resuming, learning, speed)


@repeatable_float32()
def _trained(
    model: Model,
    scope: Scope,
    steps: int,
    precision: str = "float32",
    replays: bool = True,
    start: State | None = None,
) -> tuple[Training, State | None]:
    """A finished training, and its state halfway, on the host as a checkpoint has it."""
    changes = {"size": scope.size, "steps": steps, "warmup": steps // 4, "precision": precision}
    train, place = Train.of(RECIPES["standard"] | changes), torch.device(scope.device)
    torch.manual_seed(0)
    network = model.build(CLASSES)
    vars(network)["replayable"] = replays
    parts = RingTraining(network, train, model.standard_lr, place)
    validate = partial(validation_dice, parts.segmenter, rings(range(8, 12), train), CLASSES)
    training, halfway = (
        Training(parts.segmenter, parts.step, validate, train.validation_steps(8)),
        None,
    )
    if start:
        training.restore(start)
    for done in training.run(parts.batches(training.done)):
        if done == steps // 2:
            tensors, facts = training.state()
            on_host = {key: {n: t.cpu() for n, t in part.items()} for key, part in tensors.items()}
            halfway = State(on_host, facts)
    return training, halfway


def _difference(group: str, model: Model, *trainings: Training) -> Figure:
    first, second = (training.state().tensors["weights"] for training in trainings)
    most = torch.stack([(first[k] - second[k]).abs().max().float() for k in first]).max().item()
    fault = None if most == 0 else f"the weights differ by up to {most:.1e}"
    return Figure(group, model.name, "largest difference", most, "", fault)
