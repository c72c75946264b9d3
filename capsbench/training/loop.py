"""The training loop: step, validate after each epoch, and keep the best epoch's weights."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from capsbench.training.examples import Examples
from capsbench.training.segmenter import Segmenter
from capsbench.training.step import Step


class Epoch(NamedTuple):
    number: int
    step: int
    loss: float
    dice: list[float]

    @property
    def mean_dice(self) -> float:
        return fmean([dice for dice in self.dice if not math.isnan(dice)] or [0])


class DivergedError(ArithmeticError):
    pass


def fit(
    segmenter: Segmenter,
    step: Step,
    batches: Iterator[tuple[Tensor, Tensor]],
    validation: Examples,
    validation_steps: list[int],
    on_step: Callable[[int], None] = lambda step: None,
) -> tuple[list[Epoch], Epoch]:
    """Train, and leave `segmenter` with the best epoch's weights. Returns all epochs, and that."""
    history: list[Epoch] = []
    for number, (start, stop) in enumerate(pairwise([0, *validation_steps]), start=1):
        segmenter.train()
        for done in range(start + 1, stop + 1):
            step(*next(batches))
            on_step(done)
        loss = step.take_loss_sum() / (stop - start)
        if not math.isfinite(loss):
            raise DivergedError(f"the loss became {loss} by step {stop:,}; try a lower lr")
        history.append(Epoch(number, stop, loss, segmenter.dice(validation)))
        best = max(history, key=lambda epoch: epoch.mean_dice)
        if best is history[-1]:
            weights = {name: tensor.clone() for name, tensor in segmenter.state_dict().items()}
    segmenter.load_state_dict(weights)
    return history, best
