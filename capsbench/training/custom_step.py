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
    def __init__(self, settings: CustomStep, classes: int, network: nn.Module) -> None:
        self._network, self._classes = getattr(network, "module", network), classes
        with loading(settings.plugin) as (self.function, self._args):
            if inspect.isclass(maker := self.function):
                if not issubclass(maker, nn.Module):
                    raise TypeError(
                        "it must be a function, or a torch module, whose state is saved"
                    )
                wants_network = "network" in inspect.signature(maker).parameters
                args = self._args | ({"network": self._network} if wants_network else {})
                self.function, self._args = construct(maker, args, classes), {}
        called = getattr(self.function, "forward", self.function)
        self.parameters = inspect.signature(called).parameters

    def __call__(self, images: Tensor, truth: Tensor, **offered: Any) -> Tensor:
        """Of what is `offered`, the function gets only what it has parameters for."""
        labels = strongest(truth)[:, 0].long()
        labels = torch.where(labels == self._classes, IGNORED_LABEL, labels)
        wanted = {name: value for name, value in offered.items() if name in self.parameters}
        return self.function(self._network, images, labels, **wanted, **self._args)

    @property
    def state_names(self) -> list[str]:
        return [*self.function.state_dict()] if isinstance(self.function, nn.Module) else []
