"""A user's function that runs the network on a batch, and returns the loss."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from capsbench.plugins.plugin import CustomStep
from capsbench.plugins.running import construct, loading
from capsbench.preparation.resizing import strongest

# What torch's losses pass over by default.
IGNORED_LABEL = -100


class UsersStep:
    def __init__(self, settings: CustomStep, classes: int) -> None:
        with loading(settings.plugin) as (self.function, self._args):
            if inspect.isclass(self.function):
                self.function, self._args = construct(self.function, self._args, classes), {}
        called = getattr(self.function, "forward", self.function)
        self.parameters = inspect.signature(called).parameters
        self._classes = classes

    def __call__(self, network: nn.Module, images: Tensor, truth: Tensor, **offered: Any) -> Tensor:
        """Of what is `offered`, the function gets only what it has parameters for."""
        labels = strongest(truth)[:, 0].long()
        labels = torch.where(labels == self._classes, IGNORED_LABEL, labels)
        wanted = {name: value for name, value in offered.items() if name in self.parameters}
        module = getattr(network, "module", network)
        return self.function(module, images, labels, **wanted, **self._args)
