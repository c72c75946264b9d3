"""Averaging, clipping, several rates, and a user's own optimiser, loss parameters and step."""

import pytest
import torch
from conftest import backlog, content, do_task, run_in_process, stop_at, write_study
from safetensors.torch import load

from capsbench import InputError
from capsbench.config.command_line import Overrides
from capsbench.config.reader import read_study
from capsbench.execution.cluster.submit import _plugins, submit
from capsbench.execution.ray.client import Cluster
from capsbench.execution.runner import Request
from capsbench.store.trials import TrialStore

OWN_CODE = """\
import copy
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.encoder, self.head = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, classes, 1)
        for parameter in self.parameters():
            nn.init.constant_(parameter, 0.5)

    def forward(self, images):
        return self.head(self.encoder(images).tanh())

class Lightning(Net):
    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters())

class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_variance = nn.Parameter(torch.zeros(()))

    def forward(self, logits, labels):
        return F.cross_entropy(logits, labels) / self.log_variance.exp() + self.log_variance

def slope(network, images, labels, steepness=1):
    return steepness * sum(parameter.sum() for parameter in network.parameters())

def consistent(network, images, labels, progress, unlabelled):
    gap = network(unlabelled) - network(unlabelled + 0.1 * torch.randn_like(unlabelled))
    return F.cross_entropy(network(images), labels) + progress * gap.square().mean()

class MeanTeacher(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.teacher = copy.deepcopy(network).requires_grad_(False)

    def forward(self, network, images, labels, unlabelled):
        for mean, now in zip(self.teacher.parameters(), network.parameters()):
            mean.lerp_(now.detach(), 0.1)
        gap = F.mse_loss(network(unlabelled), self.teacher(unlabelled))
        return F.cross_entropy(network(images), labels) + gap

class Lazy(nn.Module):
    def forward(self, network, images, labels):
        self.teacher = copy.deepcopy(network)
        return F.cross_entropy(network(images), labels)

class Signs(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.data -= group["lr"] * parameter.grad.sign()

def forgetful(network, images, labels):
    F.cross_entropy(network(images), labels)
"""
PARAMETERS = 4 * 10 + 3 * 5
# Each step lowers each weight by the learning rate.
DESCENT = {"optimiser": "torch.optim:SGD", "weight_decay": 0, "schedule": "constant"}
SCARCE = {"folds": 1, "test": ["p0"], "validation": ["p1"], "images": 3}


@pytest.fixture
def planned(tmp_path, data):
    (tmp_path / "own.py").write_text(OWN_CODE)

    def plan(**method):
        return backlog(write_study(tmp_path, {"net": {"model": "own:Net"} | method}, split=SCARCE))

    return plan


@pytest.fixture
def fall(planned, tmp_path):
    """How far each layer's weights fell in 20 steps down a slope."""

    def train(steepness=1, **settings):
        own = {"step": "own:slope", "step_args": {"steepness": steepness}}
        (task,) = planned(**own, lr=0.01, train=DESCENT | settings).tasks
        do_task(task, store := TrialStore(tmp_path / "store"))
        weights = load(store[task.trial.id].model().content)
        return [
            0.5 - next(w for name, w in weights.items() if layer in name).mean().item()
            for layer in ("encoder", "head")
        ]

    return train


def test_a_users_step_and_optimiser_are_followed(fall):
    assert fall(steepness=2) == pytest.approx([0.4, 0.4], rel=1e-4)
    assert fall(optimiser_args={"maximize": True}) == pytest.approx([-0.2, -0.2], rel=1e-4)


def test_an_optimiser_needs_no_closure_and_gets_a_decay_of_zero(fall):
    assert fall(steepness=5, optimiser="own:Signs") == pytest.approx([0.2, 0.2], rel=1e-4)
    assert fall(optimiser="torch.optim:AdamW") == pytest.approx([0.2, 0.2], rel=1e-4)


def test_without_unlabelled_images_a_step_gets_the_labelled_ones(planned, tmp_path):
    path = write_study(tmp_path, {"net": {"model": "own:Net", "step": "own:consistent"}})
    assert run_in_process(path).folds["unlabelled_frames"].max() == 0


def test_a_variant_replaces_a_step_with_its_arguments(planned, tmp_path):
    net = {"model": "own:Net", "step": "own:slope", "step_args": {"steepness": 2}}
    group = {"vary": [{"step": "own:consistent"}, {"loss": "dice_ce"}]}
    assert len(backlog(write_study(tmp_path, {"net": net}, groups={"g": group})).trials) == 3


def test_the_longest_pattern_gives_a_parameter_its_rate(fall):
    assert fall(lr_scale={"*": 2, "encoder.*": 0.1}) == pytest.approx([0.02, 0.4], rel=1e-4)
    assert fall(lr_scale={"encoder.*": 0}) == pytest.approx([0, 0.2], rel=1e-4)


def test_the_gradient_is_clipped_to_a_length(fall):
    assert fall(steepness=100, clip_norm=PARAMETERS**0.5) == pytest.approx([0.2, 0.2], rel=1e-4)


def test_the_average_is_what_is_stored(fall):
    """On a steady slope, an average that keeps half of itself trails by one step."""
    assert fall(ema=0.5) == pytest.approx([0.19, 0.19], rel=1e-4)


def test_frozen_parameters_are_counted(planned):
    (_, trial), *_ = planned(train={"lr_scale": {"encoder.*": 0}}).plan.entries()
    assert (trial.params, trial.frozen_params) == (PARAMETERS, 40)


def test_a_loss_learns_its_own_parameters(planned, tmp_path):
    def last_loss(**train):
        (task,) = planned(loss="own:Weighted", lr=0.05, train=train).tasks
        do_task(task, store := TrialStore(tmp_path / "store"))
        return store[task.trial.id].history()["loss"][-1]

    assert last_loss(lr_scale={"*": 0, "loss.*": 1}) < last_loss(lr_scale={"*": 1e-6}) - 0.002


@pytest.mark.parametrize(
    "method",
    [
        {"loss": "own:Weighted", "train": {"ema": 0.9, "clip_norm": 1, "lr_scale": {"head.*": 3}}},
        {"step": "own:consistent", "train": {"optimiser": "torch.optim:NAdam"}},
        {"step": "own:MeanTeacher"},
        {"train": {"optimiser": "torch.optim:LBFGS", "optimiser_args": {"max_iter": 2}}},
        {"model": "unet_fast", "widths": [2, 2], "teacher": "self"},
    ],
    ids=["average", "step", "mean teacher", "lbfgs", "self-taught"],
)
def test_a_resumed_trial_ends_bit_for_bit(planned, tmp_path, method):
    (task,) = planned(**method).tasks
    do_task(task, straight := TrialStore(tmp_path / "a"))
    for step in (2, 11):
        stop_at(step, task, stopped := TrialStore(tmp_path / "b"))
    torch.manual_seed(1)
    do_task(task, stopped)
    assert content(stopped, task) == content(straight, task)
    assert stopped[task.trial.id].outcome()["resumed"] == 2


def test_they_can_be_varied_and_tuned(planned, tmp_path):
    net = {"model": "own:Net", "step": "own:slope", "train": DESCENT}
    keys = {
        "grid": {"train.lr_scale": [{"encoder.*": 0.1}, {"head.*": 0.1}]},
        "tune": {"net": {"train.ema": [0.5, 0.9], "step_args.steepness": [0.01, 0.02]}},
    }
    results = run_in_process(write_study(tmp_path, {"net": net}, **keys))
    assert len(backlog(tmp_path / "study.yaml").trials) == 8
    assert results.folds["trial"].n_unique() == 2


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"train": {"lr_scale": {"encodr.*": 0.1}}}, "matches no parameter.*encoder"),
        ({"train": {"lr_scale": {"*": 0}}}, "freezes every parameter"),
        ({"train": {"optimiser": "torch.optim:SGD", "optimiser_args": {"beta": 1}}}, "beta"),
        ({"train": {"optimiser": "adam", "optimiser_args": {"eps": 1}}}, "optimiser_args"),
        ({"train": {"optimiser": "torch.optim:SGD", "momentum": 0.9}}, "put it in optimiser_args"),
        ({"train": DESCENT | {"optimiser_args": {"lr": 1}}}, "must not hold lr"),
        ({"step": "own:Lazy"}, "in its constructor"),
        ({"step": "own:forgetful"}, "must return one number"),
        ({"step": "own:slope", "loss": "dice_ce"}, "keep one"),
        ({"step": "own:consistent", "teacher": "self"}, "keep one"),
    ],
)
def test_a_mistake_is_refused_before_any_training(planned, method, message):
    with pytest.raises(InputError, match=message):
        planned(**method)


def test_a_models_own_optimiser_is_not_passed_over_in_silence(planned):
    (warning,) = planned(model="own:Lightning").plan.warnings
    assert "configure_optimizers, which capsbench does not call" in warning
    assert not planned(model="own:Lightning", train=DESCENT).plan.warnings


def test_a_submitted_job_takes_the_users_optimiser_along(planned, tmp_path):
    net = {"model": "unet_fast", "widths": [2, 2], "train": {"optimiser": "own:Signs"}}
    study = read_study(write_study(tmp_path, {"net": net}), {}, None)
    assert [plugin.target for plugin in _plugins(study)] == ["own:Signs"]


@pytest.mark.parametrize("method", ["net", "mine"])
def test_a_submitted_job_takes_along_what_only_its_overrides_name(
    planned, tmp_path, monkeypatch, method
):
    def run_on_the_head(cluster, folder, arguments, *_):
        assert (folder / "own.py").exists() and f"--method={method}" in arguments
        return [each for each in arguments if each.startswith("--data")]

    monkeypatch.setattr(Cluster, "submit", run_on_the_head)
    path = write_study(tmp_path, {"net": {"model": "unet_fast", "widths": [2, 2]}})
    overrides = Overrides(("methods.mine.model=own:Net", "data=other"), (method,))
    request = Request.of(path, {}, tmp_path / "runs", overrides=overrides)
    assert submit(request, ["run"], False, print) == [f"--data=other={tmp_path}/other"]
