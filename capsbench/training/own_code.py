"""Try a user's loss, step, optimiser or augmentation before any training."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

import torch
from torch import nn

from capsbench.errors import require
from capsbench.models.base import Model, Shape
from capsbench.models.custom.settings import Custom
from capsbench.models.outputs import Outputs, outputs_of
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomLoss, CustomStep, Plugin
from capsbench.plugins.running import Importer
from capsbench.plugins.tracing import fingerprint
from capsbench.plugins.trying import BATCH, traced, trying
from capsbench.preparation.resizing import one_hot
from capsbench.training.custom_augment import custom_augment
from capsbench.training.custom_loss import UsersLoss, examined_loss
from capsbench.training.custom_step import UsersStep
from capsbench.training.optimisers import (
    build_optimiser,
    named_parameters,
    needs_closure,
    rate_scales,
    users_state,
)
from capsbench.training.settings import Loss, Train
from capsbench.training.step import build_loss

# Several, so that the trace meets most of an augmentation's random branches.
AUGMENT_SEEDS = range(8)


@cache
def tried_loss(
    loss: CustomLoss, model: Model, classes: int, shape: Shape, finder: Finder
) -> CustomLoss:
    plugins = _plugins(model, loss)
    modules = loss.plugin.code.modules.keys()
    shares_globals = isinstance(model, Custom) and modules & model.plugin.code.modules.keys()
    # With as many frames as classes, labels of the wrong form could broadcast.
    batch = BATCH + 1 if classes == BATCH else BATCH

    def forward(network: nn.Module) -> Outputs:
        torch.default_generator.manual_seed(0)
        with torch.no_grad():
            return outputs_of(network, torch.rand(batch, model.channels, *shape))

    # Labels of the wrong form are tried too, which makes torch warn.
    with trying("loss", plugins), warnings.catch_warnings(action="ignore"):
        outputs = forward(network := model.without_weights.build(classes))
        loss = examined_loss(
            UsersLoss(loss, classes), lambda: forward(network) if shares_globals else outputs
        )

    def run(_: object) -> list[str]:
        if shares_globals:
            given = forward(model.build(classes))
        else:
            given = outputs.map(lambda tensor: torch.rand(tensor.shape).to(tensor.dtype))
        truth = one_hot(torch.randint(classes, (batch, 1, *shape)), classes)
        return [fingerprint([UsersLoss(loss, classes)(given, truth, torch.zeros(()))])]

    return replace(loss, plugin=traced("loss", finder, plugins, run).plugin)


@cache
def tried_augment(
    plugin: Plugin, classes: int, shape: Shape, finder: Finder, channels: int = 1
) -> Plugin:
    def run(_: object) -> list[str]:
        change = custom_augment(plugin, classes)
        images = torch.rand(BATCH, channels, *shape)
        labels = one_hot(torch.randint(classes, (BATCH, 1, *shape)), classes)
        return [fingerprint(t for seed in AUGMENT_SEEDS for t in change(images, labels, seed))]

    return traced("train.augment.custom", finder, [plugin], run).plugin


@cache
def tried_step(
    step: CustomStep, model: Model, classes: int, shape: Shape, finder: Finder
) -> CustomStep:
    takes_unlabelled = False

    def run(_: object) -> list[str]:
        nonlocal takes_unlabelled
        function = UsersStep(step, classes, model.without_weights.build(classes))
        state_names = function.state_names
        images, others = torch.rand(2, BATCH, model.channels, *shape)
        truth = one_hot(torch.randint(classes, (BATCH, 1, *shape)), classes)
        loss = function(images, truth, progress=torch.tensor(0.5), unlabelled=others)
        if not (isinstance(loss, torch.Tensor) and loss.ndim == 0 and loss.requires_grad):
            raise ValueError("it must return one number, as a tensor with a gradient")
        if function.state_names != state_names:
            raise ValueError(
                "it must make its modules and buffers in its constructor, so that a trial can "
                "resume. To copy the network there, give the constructor the parameter 'network'"
            )
        takes_unlabelled = "unlabelled" in function.parameters
        return [fingerprint([loss])]

    plugin = traced("step", finder, _plugins(model, step), run).plugin
    return CustomStep(plugin, takes_unlabelled)


@cache
def try_optimiser(train: Train, loss: Loss, model: Model, classes: int) -> int:
    """Returns how many of the network's parameters `lr_scale` freezes."""
    plugins = _plugins(model, loss)
    with Importer(plugins).installed() if plugins else nullcontext():
        network = model.without_weights.build(classes)
        function = getattr(build_loss(loss, classes, network), "function", None)
    named = named_parameters(network, function)
    for pattern, scale in (train.lr_scale or {}).items():
        matched = [each for name, each in named.items() if fnmatchcase(name, pattern)]
        cause = f"has the pattern '{pattern}', whose parameters the model itself keeps frozen"
        require(not (scale and matched) or any(p.requires_grad for p in matched), "lr_scale", cause)
    scales = dict(zip(named, rate_scales([*named], train.lr_scale or {}), strict=True))
    require(any(scales.values()), "lr_scale", "freezes every parameter")
    own = named_parameters(network)
    frozen = sum(
        each.numel() for name, each in own.items() if each.requires_grad and not scales[name]
    )
    if isinstance(train.optimiser, Plugin):
        with trying("optimiser", [train.optimiser]):
            optimiser = build_optimiser(named, train, 1e-3)
            for parameter in named.values():
                parameter.grad = torch.ones_like(parameter) if parameter.requires_grad else None
            if needs_closure(optimiser):
                optimiser.step(lambda: 0.0)
            else:
                optimiser.step()
            # It must be possible to save it.
            users_state(optimiser)
    return frozen


def _plugins(*parts: object) -> list[Plugin]:
    return [part.plugin for part in parts if isinstance(part, Custom | CustomLoss | CustomStep)]
