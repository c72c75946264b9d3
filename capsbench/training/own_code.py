"""Try a user's loss or augmentation before any training."""

import warnings
from dataclasses import replace
from functools import cache

import torch
from torch import nn

from capsbench.models.base import Model, Shape
from capsbench.models.custom.settings import Custom
from capsbench.models.outputs import Outputs, outputs_of
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomLoss, Plugin
from capsbench.plugins.tracing import fingerprint
from capsbench.plugins.trying import BATCH, traced, trying
from capsbench.preparation.resizing import one_hot
from capsbench.training.custom_augment import custom_augment
from capsbench.training.custom_loss import UsersLoss, examined_loss

# Several, so that the trace meets most of an augmentation's random branches.
AUGMENT_SEEDS = range(8)


@cache
def tried_loss(
    loss: CustomLoss, model: Model, classes: int, shape: Shape, finder: Finder
) -> CustomLoss:
    plugins = [model.plugin, loss.plugin] if isinstance(model, Custom) else [loss.plugin]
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
