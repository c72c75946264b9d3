"""A user's own augmentation, which gets each batch after the built-in changes."""

import inspect
from collections.abc import Callable

from torch import Tensor

from capsbench.plugins.plugin import Plugin
from capsbench.plugins.running import construct, loading, restoring_generators


def custom_augment(
    plugin: Plugin, classes: int
) -> Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]:
    """Wrap the user's augmentation as a function of images, labels and its own seed."""
    with loading(plugin) as (change, args):
        if inspect.isclass(change):
            change, args = construct(change, args, classes), {}

    def apply(images: Tensor, labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        with restoring_generators(seed):
            changed = change(images, labels, **args)
        is_pair = isinstance(changed, tuple | list)
        shapes = [getattr(each, "shape", None) for each in changed] if is_pair else []
        if shapes != [images.shape, labels.shape]:
            raise ValueError(
                "it must return the images and the labels, with their shapes unchanged"
            )
        return changed[0].to(images), changed[1].to(labels)

    return apply
