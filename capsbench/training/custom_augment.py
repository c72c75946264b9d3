"""A user's own augmentation, which gets each batch after the built-in changes."""

import inspect
import random
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from capsbench.models.custom.network import construct
from capsbench.plugins.plugin import Plugin
from capsbench.plugins.workspace import Workspace, without_seeding


def custom_augment(
    plugin: Plugin, classes: int
) -> Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]:
    """Wrap the user's augmentation as a function of images, labels and its own seed."""
    workspace = Workspace.of(plugin)
    with workspace.entered(plugin):
        change, args = workspace.resolve(plugin)
        if inspect.isclass(change):
            change, args = construct(change, args, classes), {}

    def apply(images: Tensor, labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        with without_seeding(), workspace.entered(plugin):
            torch.default_generator.manual_seed(seed)
            if images.is_cuda:
                torch.cuda.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            changed = change(images, labels, **args)
        is_pair = isinstance(changed, tuple | list)
        shapes = [getattr(each, "shape", None) for each in changed] if is_pair else []
        if shapes != [images.shape, labels.shape]:
            raise ValueError(
                "it must return the images and the labels, with their shapes unchanged"
            )
        return changed[0].to(images), changed[1].to(labels)

    return apply
