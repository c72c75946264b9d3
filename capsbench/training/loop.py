"""The training loop: step, validate after each epoch, and keep the last or the best weights."""

import math
import random
import time
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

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


class State(NamedTuple):
    """All that a training needs to go on as if it had never stopped."""

    tensors: dict[str, dict[str, Tensor]]
    facts: dict[str, Any]


class Training:
    def __init__(
        self,
        segmenter: Segmenter,
        step: Step,
        validate: Callable[[], list[float]],
        validation_steps: list[int],
        tests_best: bool = False,
        average: Segmenter | None = None,
    ) -> None:
        """`validate` gives each class's Dice. Without `tests_best`, the last weights are kept.

        Those are the weights of `average`, if it is given.
        """
        self._tested = average or segmenter
        self._segmenter, self._step, self._validate = segmenter, step, validate
        self._validation_steps, self._tests_best = validation_steps, tests_best
        self._device = segmenter.device
        self._best_weights: dict[str, Tensor] = {}
        self.history: list[Epoch] = []
        self.done, self.seconds, self.resumed = 0, 0.0, 0

    @property
    def tested_epoch(self) -> Epoch:
        """The epoch whose weights are tested."""
        if not self._tests_best:
            return self.history[-1]
        return max(self.history, key=lambda epoch: epoch.mean_dice)

    def run(self, batches: Iterator[tuple[Tensor, ...]]) -> Iterator[int]:
        """Yield the steps done after each one. In the end the segmenter has the weights to test."""
        started = time.perf_counter() - self.seconds
        for stop in self._validation_steps[len(self.history) :]:
            self._segmenter.train()
            while self.done < stop:
                self._step(*next(batches))
                self.done += 1
                if self.done == stop:
                    self._end_epoch()
                self.seconds = time.perf_counter() - started
                yield self.done
        self._segmenter.load_state_dict(self._best_weights or self._tested.copy_weights())

    def _end_epoch(self) -> None:
        steps = self.done - (self.history[-1].step if self.history else 0)
        loss = self._step.take_loss_sum() / steps
        if not math.isfinite(loss):
            raise DivergedError(f"the loss became {loss} by step {self.done:,}; try a lower lr")
        dice = self._validate()
        self.history.append(Epoch(len(self.history) + 1, self.done, loss, dice))
        if self._tests_best and self.tested_epoch is self.history[-1]:
            self._best_weights = self._tested.copy_weights()

    def state(self) -> State:
        generators = {"cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            generators["cuda"] = torch.cuda.get_rng_state(self._device)
        tensors = {
            "weights": self._segmenter.copy_weights(),
            "best": self._best_weights,
            **self._step.state(),
            "random": generators,
        }
        facts = {name: getattr(self, name) for name in ("done", "seconds", "resumed")}
        facts |= {"history": list(self.history)}
        name, key, *rest = np.random.get_state()
        facts |= {"python": random.getstate(), "numpy": [name, np.asarray(key).tolist(), *rest]}
        return State(tensors, facts)

    def restore(self, state: State) -> None:
        tensors, facts = state
        self._segmenter.load_state_dict(tensors["weights"])
        self._best_weights = tensors.get("best", {})
        self._step.restore(tensors)
        torch.set_rng_state(tensors["random"]["cpu"])
        if self._device.type == "cuda" and "cuda" in tensors["random"]:
            torch.cuda.set_rng_state(tensors["random"]["cuda"], self._device)
        version, words, spare = facts["python"]
        random.setstate((version, tuple(words), spare))
        np.random.set_state(tuple(facts["numpy"]))
        self.history = [Epoch(*epoch) for epoch in facts["history"]]
        self.done, self.seconds = facts["done"], facts["seconds"]
        self.resumed = facts["resumed"] + 1
