"""A running average of a network's weights."""

import torch
from torch import Tensor, nn

from capsbench.training.segmenter import Segmenter

# At first the average follows the weights closely, so that it forgets the untrained ones.
FIRST_STEPS = 10


class Average:
    def __init__(self, trained: Segmenter, twin: nn.Module, decay: float) -> None:
        """`twin` is a second network like the one that is trained."""
        self.segmenter = Segmenter(twin, trained.preparation, trained.device, trained.precision)
        self.segmenter.load_state_dict(trained.state_dict())
        self._decay = decay
        own, theirs = (each.state_dict(keep_vars=True) for each in (self.segmenter, trained))
        # Tied weights are listed under each of their names.
        self._pairs = list({id(own[name]): (own[name], theirs[name]) for name in own}.values())

    @torch.no_grad()
    def update(self, steps: Tensor) -> None:
        share = 1 - ((1 + steps) / (FIRST_STEPS + steps)).clamp(max=self._decay)
        for average, value in self._pairs:
            if average.is_floating_point():
                average.lerp_(value, share.to(average.dtype))
            else:
                average.copy_(value)
