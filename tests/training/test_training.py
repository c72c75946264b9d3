from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from conftest import prepared, ring, rings, segment
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from capsbench import build_model
from capsbench.models.outputs import Outputs
from capsbench.prediction.ensemble import Member
from capsbench.prediction.trained import TrainedModel
from capsbench.preparation.cases import fit_preparation
from capsbench.preparation.resizing import one_hot, strongest
from capsbench.training.batches import draw_batches
from capsbench.training.examples import Examples
from capsbench.training.loop import DivergedError, Training
from capsbench.training.losses import LOSSES, dice_ce_loss, generalized_dice_loss, spread_loss
from capsbench.training.optimisers import build_schedule
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import RECIPES, Train
from capsbench.training.step import Step
from capsbench.training.validation import validation_dice

CPU = torch.device("cpu")
CAPSULES = {"model": "matwo", "shape": [3, 4]}
UNET = {"model": "unet_res", "match": CAPSULES}
STANDARD = Train.of(RECIPES["standard"] | {"size": 24, "steps": 200})
PAPER = Train(size=24, steps=300)


def pixels(*columns):
    return torch.tensor(columns, dtype=torch.float32).T[None, :, None]


@pytest.mark.parametrize(("progress", "margin"), [(0, 0.2), (1 / 6, 0.55), (1 / 3, 0.9), (1, 0.9)])
def test_spread_loss(progress, margin):
    scores, truth = pixels([0.5, 0.4, 0.0], [0.0, 2.0, 0.0]), pixels([1, 0, 0], [0, 1, 0])
    wanted = ((margin - 0.1) ** 2 + max(0, margin - 0.5) ** 2) / 2
    assert spread_loss(scores, truth, torch.tensor(progress)).item() == pytest.approx(wanted, 1e-5)


def test_generalized_dice_loss_weights_by_squared_area():
    scores, truth = pixels([0.9, 0.1], [0.7, 0.3], [0.4, 0.6]), pixels([1, 0], [1, 0], [0, 1])
    wanted = 1 - 2 * (1.6 / 4 + 0.6) / ((2 + 2) / 4 + (1 + 1))
    assert generalized_dice_loss(scores, truth, None).item() == pytest.approx(wanted)


def test_generalized_dice_loss_is_finite_and_penalises_an_absent_class():
    truth = pixels([1, 0, 0], [0, 1, 0])
    assert generalized_dice_loss(truth, truth, None) == 0
    assert 0 < generalized_dice_loss(pixels([0.5, 0, 0.5], [0, 1, 0]), truth, None) < 1


@given(st.integers(0, 1000), st.integers(2, 6))
def test_strongest_is_argmax_with_ties(seed, classes):
    scores = torch.tensor(np.random.default_rng(seed).integers(0, 4, (2, classes, 5, 3))).float()
    assert torch.equal(strongest(scores).long(), scores.argmax(1, keepdim=True))


def test_dice_ce_equals_monais():
    from monai.losses import DiceCELoss

    torch.manual_seed(0)
    logits, truth = torch.randn(2, 4, 9, 7), one_hot(torch.randint(4, (2, 1, 9, 7)), 4)
    theirs = DiceCELoss(include_background=False, softmax=True, smooth_nr=0)
    torch.testing.assert_close(dice_ce_loss(logits, truth, None), theirs(logits, truth))
    # A class that only one image holds has the whole batch's Dice, with all its false positives.
    logits, truth = logits[:, :2], one_hot(torch.randint(2, (2, 1, 9, 7)).tril(), 2)
    truth[1, 0], truth[1, 1], theirs.dice.batch = 1, 0, True
    torch.testing.assert_close(dice_ce_loss(logits, truth, None), theirs(logits, truth))


def test_each_auxiliary_output_counts_half_as_much():
    truth, loss = one_hot(torch.ones(1, 1, 8, 8), 2), LOSSES["dice_ce"]
    right, wrong = (
        [sign * 30 * (truth[..., :side, :side] - 0.5) for side in (8, 4, 2)] for sign in (1, -1)
    )
    worst = loss(Outputs(wrong, True), truth, None).item()
    for depth, share in enumerate((4 / 7, 2 / 7, 1 / 7)):
        heads = [*right[:depth], wrong[depth], *right[depth + 1 :]]
        assert loss(Outputs(heads, True), truth, None).item() == pytest.approx(share * worst, 1e-4)


def test_budgets():
    assert Train().total_steps(40) == 8000
    assert Train(epochs=3, batch=4).validation_steps(10) == [3, 6, 9]
    assert Train(steps=200).validation_steps(7) == list(range(5, 201, 5))
    assert Train(steps=3).validation_steps(7) == [1, 2, 3]


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("constant", [0.1, 1, 1, 1]),
        ("late_decay", [0.1, 1, 1, 0.4]),
        ("cosine", [0.1, 0.5, 0.1464, 0.0245]),
        ("polynomial", [0.1, 0.5**0.9, 0.25**0.9, 0.1**0.9]),
    ],
)
def test_schedules(schedule, shares):
    share = build_schedule(Train(steps=1000, warmup=10, schedule=schedule), 5)
    found = [share(torch.tensor(done)).item() for done in (0, 500, 750, 900)]
    assert found == pytest.approx(shares, abs=1e-4)


def parts(settings, train, loss, lr):
    torch.manual_seed(0)
    cases, form = prepared(rings(range(8)), train)
    examples, preparation = (
        Examples(cases, form, CPU),
        fit_preparation(cases, form, train.normalisations(1)),
    )
    segmenter = Segmenter(build_model(settings, 3), preparation, CPU, train.precision)
    batches = draw_batches(train, examples, segmenter.normaliser, 0)
    return segmenter, Step(segmenter, examples, train, loss, lr), batches


def trained(settings, train, loss, lr):
    segmenter, step, batches = parts(settings, train, loss, lr)
    cases, _ = prepared(rings(range(8, 12)), train)
    validate = partial(validation_dice, segmenter, cases, 3, train.validation == "resized")
    loop = Training(segmenter, step, validate, train.validation_steps(8), train.weights == "best")
    assert list(loop.run(batches)) == list(range(1, train.steps + 1))
    assert validate() == loop.tested_epoch.dice
    return segmenter, loop


@pytest.mark.parametrize(("settings", "loss"), [(CAPSULES, "spread"), (UNET, "generalized_dice")])
def test_the_papers_recipe_learns_and_keeps_its_best_epoch(settings, loss):
    segmenter, loop = trained(settings, PAPER, loss, 5e-3)
    assert min(loop.tested_epoch.dice) > 0.85
    assert loop.tested_epoch.mean_dice == max(epoch.mean_dice for epoch in loop.history)
    assert segmenter.normaliser.mean.item() == pytest.approx(
        np.mean([image for image, _ in rings(range(8))]), 1e-2
    )


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        (CAPSULES, {}),
        (UNET, {"optimiser": "sgd", "schedule": "polynomial"}),
        (UNET, {"precision": "bfloat16", "normalise": "image"}),
        ({"model": "unet_fast", "widths": [8, 8]}, {"size": (20, 30)}),
        ({"model": "nnunet", "widths": [4, 4, 4, 4]}, {"size": (22, 27)}),
    ],
    ids=str,
)
def test_the_standard_recipe_learns_and_keeps_its_last_weights(settings, changes):
    segmenter, loop = trained(settings, replace(STANDARD, **changes), "dice_ce", 2e-2)
    assert loop.tested_epoch is loop.history[-1] and min(loop.tested_epoch.dice) > 0.8
    image, mask = ring(99)
    (found,) = segment([image.astype("f4") / 255], [Member(TrainedModel(None, 3, segmenter))])
    assert (found == mask).mean() > 0.9


def test_a_diverged_loss_is_an_error():
    with pytest.raises(DivergedError, match="lower lr"):
        trained(CAPSULES, replace(PAPER, steps=20), "spread", 1e30)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
@pytest.mark.parametrize(
    "settings", [UNET, {"model": "unet_fast"}, {"model": "nnunet", "widths": [2, 2, 2, 2]}], ids=str
)
def test_a_step_needs_no_host_value(settings, optimiser):
    """So a CUDA graph can replay it: every step makes the same calls, and none reads a tensor."""

    class Calls(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            values = [*args, *(kwargs or {}).values()]
            calls[-1].append((str(function), [v for v in values if isinstance(v, int | float)]))
            return function(*args, **kwargs or {})

    train = replace(STANDARD, size=32, steps=6, warmup=3, optimiser=optimiser)
    (_, step, batches), calls = parts(settings, train, "dice_ce", 1e-2), []
    for _ in range(6):
        batch = next(batches)
        calls.append([])
        with Calls():
            step(*batch)
    assert all(each == calls[1] for each in calls[2:])
    assert not [name for name, _ in calls[1] if "local_scalar" in name or "item" in name]
