"""Try a user's loss or augmentation before any training."""

import warnings
from dataclasses import replace
from functools import cache

import torch

from capsbench.models.base import Model, Shape
from capsbench.models.custom.settings import Custom
from capsbench.models.custom.trying import BATCH, Watch
from capsbench.models.outputs import Outputs, outputs_of
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomLoss, Plugin
from capsbench.preparation.resizing import one_hot
from capsbench.training.custom_augment import custom_augment
from capsbench.training.custom_loss import UsersLoss, examined_loss


@cache
def tried_loss(
    loss: CustomLoss, model: Model, classes: int, shape: Shape, finder: Finder
) -> CustomLoss:
    own = [model.plugin] if isinstance(model, Custom) else []
    watch = Watch("loss", finder, *own, loss.plugin)
    # Labels of the wrong form are tried too, which makes torch warn.
    with watch.trying(), warnings.catch_warnings(action="ignore"):
        network = model.without_weights.build(classes)
        # With as many frames as classes, labels of the wrong form could broadcast.
        images = torch.rand(BATCH + (classes == BATCH), model.channels, *shape)

        def forward() -> Outputs:
            torch.manual_seed(0)
            with torch.no_grad():
                return outputs_of(network, images)

        shares_globals = own and own[0].code.modules.keys() & loss.plugin.code.modules.keys()
        users = UsersLoss(loss, classes)
        examined = examined_loss(users, forward if shares_globals else cache(forward))
    if not (plugin := watch.completed(users.function)).code.is_tried:
        return tried_loss(replace(loss, plugin=plugin), model, classes, shape, finder)
    return replace(examined, plugin=plugin)


@cache
def tried_augment(
    plugin: Plugin, classes: int, shape: Shape, finder: Finder, channels: int = 1
) -> Plugin:
    watch = Watch("train.augment.custom", finder, plugin)
    with watch.trying():
        labels = one_hot(torch.randint(classes, (BATCH, 1, *shape)), classes)
        custom_augment(plugin, classes)(torch.rand(BATCH, channels, *shape), labels, 0)
    if not (plugin := watch.completed()).code.is_tried:
        return tried_augment(plugin, classes, shape, finder, channels)
    return plugin
