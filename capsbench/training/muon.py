"""Muon (Jordan et al. 2024): each weight matrix moves along its orthogonalised momentum."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW

# Of the quintic Newton-Schulz iteration, which brings singular values near 1 in a few rounds.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
ROUNDS = 5
# AdamW's updates have about this root mean square, so the two can share a learning rate.
UPDATE_SIZE = 0.2
SHORTEST_SIDE = 5


def is_matrix(parameter: Tensor) -> bool:
    """Filters count as a row for each output. Biases, scales and narrow heads do not count."""
    return parameter.ndim > 1 and min(_sides(parameter)) >= SHORTEST_SIDE


def orthogonalisers(grams: Tensor) -> Tensor:
    """For the Gram matrices X X' of a batch, the factors Q that make each Q X nearly orthogonal.

    Iterating on these small squares, and not on the wide matrices, takes far less arithmetic.
    """
    identity = torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)
    scales = grams.diagonal(0, 1, 2).sum(1).view(-1, 1, 1) + 1e-24
    grams, linear = grams / scales, LINEAR * identity
    factors = scales.rsqrt() * identity
    for remaining in reversed(range(ROUNDS)):
        series = torch.baddbmm(grams, grams, grams, beta=CUBIC, alpha=QUINTIC).add_(linear)
        factors = series @ factors
        if remaining:
            grams = series @ grams @ series
    return factors


class Muon(AdamW):
    """It takes AdamW's arguments, and leaves to AdamW whatever is not a matrix.

    `torch.optim.Muon` takes no filters, and works on one matrix at a time.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_short_side: dict[int, list[Tensor]] = {}
            for parameter in group["params"]:
                if parameter.grad is not None and is_matrix(parameter):
                    by_short_side.setdefault(min(_sides(parameter)), []).append(parameter)
            for parameters in by_short_side.values():
                self._move(parameters, group["lr"], group["betas"][0], group["weight_decay"])
        super().step()

    def _move(
        self, parameters: list[Tensor], lr: Tensor | float, beta: float, decay: float
    ) -> None:
        directions = [self._direction(parameter, beta) for parameter in parameters]
        factors = lr * orthogonalisers(torch.stack([each @ each.T for each in directions]))
        kept = 1 - lr * decay
        for parameter, direction, factor in zip(parameters, directions, factors, strict=True):
            update, weights = factor @ direction, _inputs_last(parameter)
            if len(update) != len(parameter):
                update = update.T
            size = UPDATE_SIZE * math.sqrt(direction.shape[1])
            weights.mul_(kept).sub_(update.reshape(weights.shape), alpha=size)

    def _direction(self, parameter: Tensor, beta: float) -> Tensor:
        """Nesterov's momentum, as a matrix that is at least as wide as it is tall."""
        state, gradient = self.state[parameter], parameter.grad
        assert gradient is not None
        # So that AdamW passes over it.
        parameter.grad = None
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        momentum = state["momentum_buffer"].lerp_(gradient, 1 - beta)
        rows = _inputs_last(gradient.lerp(momentum, beta)).flatten(1)
        return rows if len(rows) <= rows.shape[1] else rows.T


def _sides(filters: Tensor) -> tuple[int, int]:
    return len(filters), filters.numel() // len(filters)


def _inputs_last(filters: Tensor) -> Tensor:
    """The order of a matrix's columns does not matter, and this is how fast filters are stored."""
    return filters.movedim(1, -1)
