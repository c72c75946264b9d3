"""Optimisers, and the schedules of their learning rates. Neither reads a value on the host."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from capsbench.training.settings import Train

POLYNOMIAL_POWER = 0.9


class Optimiser:
    """Calls torch's fused updates. Its optimiser classes take a second to import its compiler."""

    def __init__(self, module: nn.Module, train: Train, lr: Tensor | float) -> None:
        self.parameters, self._train, self._lr = list(module.parameters()), train, lr
        self.state: dict[int, dict[str, Tensor]] = {}
        """By their numbers, the moments of the parameters that have had a gradient."""

    def moments(self, number: int) -> dict[str, Tensor]:
        """In the order that the fused updates take them, and laid out as their parameter is."""
        if number not in self.state:
            own = self.parameters[number]
            self.state[number] = (
                {"momentum_buffer": torch.zeros_like(own)}
                if self._train.optimiser == "sgd"
                else {
                    "exp_avg": torch.zeros_like(own),
                    "exp_avg_sq": torch.zeros_like(own),
                    "step": torch.zeros((), dtype=torch.float32, device=own.device),
                }
            )
        return self.state[number]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        rows = [
            (parameter, parameter.grad, *self.moments(number).values())
            for number, parameter in enumerate(self.parameters)
            if parameter.grad is not None
        ]
        if not rows:
            return
        train, columns = self._train, list[Any](map(list, zip(*rows, strict=True)))
        shared: dict[str, Any] = {"lr": self._lr, "weight_decay": train.weight_decay}
        shared |= {"fused": True, "maximize": False}
        if train.optimiser == "sgd":
            return sgd(*columns, momentum=train.momentum, dampening=0, nesterov=True, **shared)
        parameters, gradients, means, squares, steps = columns
        adam(
            parameters,
            gradients,
            means,
            squares,
            max_exp_avg_sqs=[],
            state_steps=steps,
            beta1=train.momentum,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            decoupled_weight_decay=train.optimiser == "adamw",
            **shared,
        )


def build_schedule(train: Train, frames: int) -> Callable[[Tensor], Tensor] | None:
    """The share of the full rate after that many steps. None if it is always all."""
    if train.schedule == "constant" and not train.warmup:
        return None
    total = train.total_steps(frames)
    decaying = total - train.steps_before_decay(frames)
    decay = {
        "constant": lambda done: 1.0,
        "late_decay": lambda done: ((total - done) / decaying).clamp(max=1),
        "cosine": lambda done: (1 + (math.pi * done / total).cos()) / 2,
        "polynomial": lambda done: (1 - done / total) ** POLYNOMIAL_POWER,
    }[train.schedule]
    return lambda done: decay(done) * ((done + 1) / max(train.warmup, 1)).clamp(max=1)
