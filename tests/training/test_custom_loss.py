"""A user's loss computes what it would in a plain PyTorch loop, or is refused."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from monai import losses as monai

from capsbench.errors import SettingError
from capsbench.models.outputs import Outputs, outputs_of
from capsbench.models.registry import read_model
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomLoss
from capsbench.preparation.resizing import one_hot
from capsbench.training.custom_loss import UsersLoss
from capsbench.training.losses import LOSSES, without_ignored
from capsbench.training.own_code import tried_loss

MINE = """\
import torch, torch.nn.functional as F
from torch import nn

class Net(nn.Conv2d):
    def __init__(self, classes, ending=None, form=None):
        super().__init__(1, classes, 3, padding=1)
        self.ending, self.form = ending, form

    def forward(self, images):
        fine = super().forward(images)
        fine = getattr(fine, self.ending)(1) if self.ending else fine
        coarse = F.avg_pool2d(fine, 2)
        named = {"aux": fine * 2, "out": fine, "size": fine.mean()}
        return {"list": [coarse, fine], "dict": named}.get(self.form, fine)

def cross_entropy(logits, target):
    return F.cross_entropy(logits, target)

def penalised(logits, target):
    return F.cross_entropy(logits, target) + 0.01 * logits.square().mean()

def by_numbers(logits, target):
    truth = F.one_hot(target, logits.shape[1]).movedim(3, 1)
    return (logits.softmax(1) - truth).square().mean()

def dice(probabilities, truth):
    return 1 - 2 * (probabilities * truth).sum() / (probabilities + truth).sum()

def class_dice(probabilities, truth):
    shared, both = ((probabilities * truth).sum((0, 2, 3)), (probabilities + truth).sum((0, 2, 3)))
    return 1 - ((2 * shared + 1e-5) / (both + 1e-5)).mean()

def masked(logits, target):
    found, true = logits.softmax(1)[:, 1], (target == 1).float()
    return F.cross_entropy(logits, target) - 2 * (found * true).sum() / (found + true).sum()

def clamped(probabilities, truth):
    return -(truth * probabilities.clamp(1e-7, 1 - 1e-7).log()).sum(1).mean()

def margin(scores, truth):
    return ((scores - (scores * truth).sum(1, True) + 0.9).relu() * (1 - truth)).square().mean()

def offset(probabilities, truth):
    return 1 + dice(probabilities, truth)

def of_list(outputs, target):
    coarse, fine = outputs
    return F.cross_entropy(fine, target) + 0.3 * F.cross_entropy(coarse, F.avg_pool2d(target, 2))

def of_dict(outputs, target):
    return F.cross_entropy(outputs["out"], target) + 0.1 * outputs["size"] ** 2

def of_everything(outputs, target):
    return sum(F.mse_loss(each, torch.full_like(each, -20)) for each in outputs)

def backwards(probabilities, truth):
    return -dice(probabilities, truth)
"""
exec(MINE, mine := {})
IMAGES = torch.randn(3, 1, 16, 16, generator=torch.Generator().manual_seed(0))
NUMBERS = torch.randint(3, (3, 1, 16, 16), generator=torch.Generator().manual_seed(0))
TRUTH = one_hot(NUMBERS, 3)


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """The value that training would get, and what the model returned."""
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)

    def compute(target, args=None, takes=None, model=None, classes=3, labels=None, **model_args):
        finder = Finder([Path()])
        model = read_model(model or {"model": "mine:Net", "args": model_args}, finder)
        model = model.for_data(classes, (16, 16))
        loss = CustomLoss(finder.find("loss", target, args or {}), takes, labels)
        loss = UsersLoss(tried_loss(loss, model, classes, (16, 16), finder), classes)
        outputs = outputs_of(model.build(classes), IMAGES)
        return loss(outputs, one_hot(NUMBERS % classes, classes), None), outputs.returned

    return compute


@pytest.mark.parametrize(
    ("name", "labels"),
    [("cross_entropy", TRUTH), ("penalised", TRUTH), ("by_numbers", NUMBERS[:, 0])],
)
def test_a_loss_of_logits_gets_what_the_model_returned(computed, name, labels):
    value, logits = computed(f"mine:{name}")
    assert value == mine[name](logits, labels)


@pytest.mark.parametrize("name", ["dice", "clamped", "margin"])
def test_a_loss_of_probabilities_keeps_its_meaning(computed, name):
    value, logits = computed(f"mine:{name}")
    assert value == mine[name](logits.softmax(1), TRUTH)


@pytest.mark.parametrize("target", ["mine:class_dice", "monai.losses:DiceLoss"])
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_soft_dice_gets_probabilities_with_any_number_of_classes(computed, target, classes):
    value, logits = computed(target, classes=classes)
    function = mine["class_dice"] if "mine" in target else monai.DiceLoss()
    assert value == function(logits.softmax(1), one_hot(NUMBERS % classes, classes))


def test_labels_of_the_wrong_form_do_not_pass_by_broadcasting(computed):
    value, logits = computed("mine:masked", classes=2)
    assert value == mine["masked"](logits, NUMBERS[:, 0] % 2)


def test_a_loss_with_two_meanings_asks_which(computed):
    target, args = "torch.nn:CrossEntropyLoss", {"weight": [1, 10, 1]}
    with pytest.raises(SettingError, match="'loss_labels: numbers'"):
        computed(target, args)
    value, logits = computed(target, args, labels="numbers")
    assert value == F.cross_entropy(logits, NUMBERS[:, 0], torch.tensor([1.0, 10, 1]))


def test_a_binary_model_and_its_loss_keep_their_one_channel(computed):
    model = {"model": "mine:Net", "args": {"classes": 1}}
    value, logit = computed("torch.nn:BCEWithLogitsLoss", model=model, classes=2)
    assert value == F.binary_cross_entropy_with_logits(logit, (NUMBERS % 2).float())


def test_an_unclear_loss_stops_with_the_line_to_add(computed):
    with pytest.raises(SettingError, match="'loss_takes: scores'"):
        computed("mine:offset")
    value, logits = computed("mine:offset", takes="scores")
    assert value == mine["offset"](logits.softmax(1), TRUTH)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("FocalLoss", {}),
        ("FocalLoss", {"use_softmax": True, "to_onehot_y": True}),
        ("DiceFocalLoss", {"sigmoid": True}),
        ("DiceFocalLoss", {"softmax": True}),
        ("DiceCELoss", {"softmax": True, "to_onehot_y": True, "include_background": False}),
        ("DiceCELoss", {"softmax": True, "label_smoothing": 0.1}),
        ("TverskyLoss", {"softmax": True}),
        ("GeneralizedDiceLoss", {"softmax": True}),
    ],
    ids=str,
)
def test_monais_losses_have_their_own_values(computed, name, args):
    value, logits = computed(f"monai.losses:{name}", args)
    labels = NUMBERS if args.get("to_onehot_y") else TRUTH
    assert value == getattr(monai, name)(**args)(logits, labels)


@pytest.mark.parametrize(
    ("name", "labels", "ending"),
    [
        ("MultiLabelSoftMarginLoss", TRUTH, None),
        ("BCEWithLogitsLoss", TRUTH, None),
        ("BCELoss", TRUTH, "softmax"),
        ("NLLLoss", NUMBERS[:, 0], "log_softmax"),
    ],
)
def test_torchs_losses_have_their_own_values(computed, name, labels, ending):
    value, output = computed(f"torch.nn:{name}", ending=ending)
    torch.testing.assert_close(value, getattr(torch.nn, name)()(output, labels))


def test_a_model_that_ends_in_a_softmax_works_with_cross_entropy(computed):
    value, probabilities = computed("mine:cross_entropy", ending="softmax")
    torch.testing.assert_close(value, F.nll_loss(probabilities.log(), NUMBERS[:, 0]))


@pytest.mark.parametrize("form", ["list", "dict"])
def test_a_loss_of_several_outputs_gets_them_all(computed, form):
    value, returned = computed(f"mine:of_{form}", form=form)
    assert value == mine[f"of_{form}"](returned, TRUTH)


def test_a_loss_of_one_output_gets_each_in_turn(computed):
    value, returned = computed("mine:cross_entropy", form="dict")
    main, auxiliary = (F.cross_entropy(returned[key], TRUTH) for key in ("out", "aux"))
    torch.testing.assert_close(value, (2 * main + auxiliary) / 3)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("mine:backwards", {}, "must be lower for the right one"),
        ("monai.losses:DiceFocalLoss", {}, "If it can apply a softmax, turn that on"),
        ("monai.losses:DiceCELoss", {}, "If it can apply a softmax, turn that on"),
        ("monai.losses:FocalLoss", {"args": {"include_background": False}}, "skips the background"),
        ("monai.losses:FocalLoss", {"model": {"model": "matwo", "shape": [2, 3]}}, "no logits"),
    ],
)
def test_a_loss_that_would_mislead_is_refused(computed, target, options, message):
    with pytest.raises(SettingError, match=message):
        computed(target, **options)


@pytest.mark.parametrize("are_logits", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_no_form_of_output_learns_from_ignored_pixels(classes, are_logits):
    labels = NUMBERS % classes
    labels[..., :5] = classes
    forms = [(classes,), (1,), (7,), (2, classes), (2, 1), ()]
    returned = [torch.rand(3, *form, side, side) for form in forms for side in (16, 4)][:-1]
    returned = [each.requires_grad_() for each in returned]
    outputs = Outputs(returned[:2], are_logits, returned=returned)
    outputs, truth = without_ignored(outputs, one_hot(labels, classes + 1))
    loss = mine["of_everything"](outputs.returned, truth) + LOSSES["dice_ce"](outputs, truth, None)
    loss.backward()
    for each in returned:
        # The coarse outputs' second column is only partly ignored.
        ignored = 5 if each.shape[-1] == 16 else 2
        assert not each.grad[..., :ignored].any() and each.grad[..., ignored:].all()


def test_a_binary_loss_does_not_see_the_prediction_for_ignored_pixels():
    def loss(logit):
        outputs = Outputs([torch.cat([0 * logit, logit], 1)], True, returned=logit)
        outputs, truth = without_ignored(outputs, TRUTH)
        return F.binary_cross_entropy_with_logits(outputs.returned, truth[:, 1:])

    assert loss(IMAGES) == loss(torch.where(NUMBERS == 2, -IMAGES, IMAGES))
