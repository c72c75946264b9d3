"""The checks of all that a GPU changes. Each yields figures, with a fault where one is wrong."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capsbench.bench.figures import Figure
from capsbench.bench.network_case import CLASSES, Case, time_case, timing_rows
from capsbench.bench.rings import RingTraining, rings
from capsbench.geometry import class_dice
from capsbench.kernels.backends import load_backend
from capsbench.kernels.devices import gpu_fault
from capsbench.kernels.selfcheck import TOLERANCE, layer_error, primary_error
from capsbench.models.base import Model
from capsbench.models.matwo.settings import Matwo
from capsbench.models.unet_fast.settings import UNetFast
from capsbench.models.unet_res.settings import UNetRes
from capsbench.preparation.cases import PreparedCase
from capsbench.training.cuda import WARM_UP_CALLS, Replayed, graph_faults, repeatable_float32
from capsbench.training.loop import State, Training
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import RECIPES, Train
from capsbench.training.validation import validation_dice

SMALL, LARGE = Matwo((3, 5, 7, 9)), Matwo((3, 6, 12, 24, 48))
FEW_STEPS, LEAST_DICE = 6 * WARM_UP_CALLS, 0.8
VALIDATION_SEEDS, TEST_SEEDS = range(8, 12), range(12, 20)


class Setup(NamedTuple):
    """A model under the standard recipe, whose optimiser is Muon."""

    name: str
    model: Model
    changes: dict[str, Any]
    is_self_taught: bool = False


def on_patches(name: str, model: Model, patch: tuple[int, ...], **changes: Any) -> Setup:
    spacing = (1.0,) * len(patch)
    model = replace(model, dims=3) if len(patch) == 3 else model
    sampling = {"size": None, "spacing": spacing, "patch": patch, "batch": 2, "context": 0}
    return Setup(name, model.for_patch(patch, spacing), sampling | changes)


FRAMES, BFLOAT16 = {"size": 64}, {"size": 64, "precision": "bfloat16"}
VOLUMES = on_patches("unet_fast, 3D", UNetFast(), (40, 56, 40), precision="bfloat16")


class Scope(NamedTuple):
    """What the checks run on."""

    device: str = "cuda"
    setups: tuple[Setup, ...] = (
        Setup("matwo", replace(SMALL, reconstruction="lowest_level"), FRAMES),
        on_patches("matwo, patches", SMALL, (48, 48)),
        Setup("unet_res", UNetRes((8, 16, 32)), FRAMES),
        Setup("unet_res, bfloat16", UNetRes((8, 16, 32)), BFLOAT16),
        on_patches("unet_res, 3D", UNetRes((8, 16, 32)), (24, 24, 24)),
        Setup("unet_fast", UNetFast(), FRAMES),
        Setup("unet_fast, self-taught", UNetFast(), BFLOAT16, is_self_taught=True),
        VOLUMES,
    )
    steps: int = 400
    whole_trial: Setup = VOLUMES
    whole_trial_steps: int = RECIPES["standard"]["steps"]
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
    for setup in scope.setups:
        with graph_faults(lambda fault: None) as faults:
            both = [_trained(setup, scope, FEW_STEPS, replays=each) for each in (True, False)]
        figure = _difference("Replayed against eager steps", setup, *both)
        yield figure._replace(fault=next(iter(faults), figure.fault))


def failed_capture(scope: Scope) -> Iterator[Figure]:
    """None of these can be recorded. Their calls, and random numbers, must go on."""
    ones, counter = torch.ones(4, device=scope.device), count()

    def queries_the_stream(values: Tensor) -> Tensor:
        """Only the recording itself shows this one."""
        if values.is_cuda:
            torch.cuda.current_stream().query()
        return values

    functions = {
        "reads a value": lambda values: values * values.max().item(),
        "counts its calls": lambda values: values * (next(counter) >= 0),
        "queries the stream": queries_the_stream,
    }
    for name, function in functions.items():
        replayed = Replayed[Tensor](counter)
        with graph_faults(lambda fault: None) as faults:
            sums = [replayed(function, ones).sum().item() for _ in range(FEW_STEPS)]
        goes_on = set(sums) == {4} and torch.rand_like(ones).max() < 1
        fault = None if goes_on and len(faults) == ones.is_cuda else f"got {sums} and {faults}"
        yield Figure("A graph that cannot be recorded", name, "eager calls", len(sums), "", fault)


def resuming(scope: Scope) -> Iterator[Figure]:
    for setup in scope.setups:
        whole = _trained(setup, scope, FEW_STEPS)
        resumed = _trained(setup, scope, FEW_STEPS, start=whole.halfway)
        yield _difference("Resumed against undisturbed", setup, whole, resumed)


def learning(scope: Scope) -> Iterator[Figure]:
    for setup in scope.setups:
        yield from _learned("Standard recipe", setup, scope, scope.steps)


def whole_trial(scope: Scope) -> Iterator[Figure]:
    """From making the scans to the last test mask, in a process that has computed nothing yet."""
    yield from _learned("A whole trial", scope.whole_trial, scope, scope.whole_trial_steps)


def _learned(group: str, setup: Setup, scope: Scope, steps: int) -> Iterator[Figure]:
    started = time.perf_counter()
    with graph_faults(lambda fault: None) as faults, repeatable_float32():
        trained = _trained(setup, scope, steps)
        dice = fmean(_test_dice(trained.segmenter, rings(TEST_SEEDS, trained.train)))
    if not dice >= LEAST_DICE:
        faults.append(f"a Dice of {dice:.2f} on plain rings")
    yield Figure(group, setup.name, "test Dice", 100 * dice, "%", next(iter(faults), None))
    yield Figure(group, setup.name, f"with {steps:,} steps", time.perf_counter() - started, "s")


def _test_dice(segmenter: Segmenter, cases: list[PreparedCase]) -> Iterator[float]:
    """Unlike validation's, these windows overlap."""
    preparation = segmenter.preparation
    for case in cases:
        scores = preparation.slice_scores([(case.images, case.geometry)], segmenter.scores)
        mask = preparation.undo(([each] for each in scores), case.geometry)
        yield from class_dice(mask, case.mask(), CLASSES)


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


CHECKS = (device, kernels, replay, failed_capture, resuming, learning, whole_trial, speed)


class _Trained(NamedTuple):
    segmenter: Segmenter
    train: Train
    halfway: State | None
    """On the host, as a checkpoint has it."""


@repeatable_float32()
def _trained(
    setup: Setup, scope: Scope, steps: int, replays: bool = True, start: State | None = None
) -> _Trained:
    changes = {"steps": steps, "warmup": min(steps // 4, 100), "precision": "float32"}
    train = Train.of(RECIPES["standard"] | changes | setup.changes)
    torch.manual_seed(0)
    network, place = setup.model.build(CLASSES), torch.device(scope.device)
    vars(network)["replayable"] = replays
    parts = RingTraining(network, train, setup.model.standard_lr, place, setup.is_self_taught)
    validate = partial(validation_dice, parts.segmenter, rings(VALIDATION_SEEDS, train), CLASSES)
    training = Training(parts.segmenter, parts.step, validate, train.validation_steps(8))
    if start:
        training.restore(start)
    halfway = None
    for done in training.run(parts.batches(training.done)):
        if done == steps // 2:
            tensors, facts = training.state()
            on_host = {key: {n: t.cpu() for n, t in part.items()} for key, part in tensors.items()}
            halfway = State(on_host, facts)
    return _Trained(parts.segmenter, train, halfway)


def _difference(group: str, setup: Setup, *both: _Trained) -> Figure:
    first, second = (trained.segmenter.state_dict() for trained in both)
    most = torch.stack([(first[k] - second[k]).abs().max().float() for k in first]).max().item()
    fault = None if most == 0 else f"the weights differ by up to {most:.1e}"
    return Figure(group, setup.name, "largest difference", most, "", fault)
