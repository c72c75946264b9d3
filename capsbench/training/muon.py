"""Muon (Jordan et al. 2024): each weight matrix moves along its orthogonalised momentum."""

import math
from collections.abc import Sequence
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

    def add_param_group(self, group: dict[str, Any]) -> None:
        super().add_param_group(group)
        for parameter in filter(is_matrix, group["params"]):
            # It is changed through this matrix, which must therefore not be a copy.
            if _wide_matrix(parameter, parameter).data_ptr() != parameter.data_ptr():
                parameter.data = parameter.data.contiguous()

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = [p for p in group["params"] if p.grad is not None and is_matrix(p)]
            if not matrices:
                continue
            directions = self._directions(matrices, group["betas"][0])
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            by_short_side: dict[int, list[tuple[Tensor, Tensor]]] = {}
            for parameter, direction in zip(matrices, directions, strict=True):
                rows = _wide_matrix(direction, parameter)
                by_short_side.setdefault(len(rows), []).append((parameter, rows))
            for pairs in by_short_side.values():
                _move(pairs, group["lr"])
        super().step()

    def _directions(self, parameters: list[Tensor], beta: float) -> Sequence[Tensor]:
        """Nesterov's momentum. It takes the gradients away, so that AdamW passes over them."""
        gradients: list[Any] = []
        for parameter in parameters:
            gradients.append(parameter.grad)
            parameter.grad = None
            if not self.state[parameter]:
                self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        momenta = [self.state[parameter]["momentum_buffer"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        return torch._foreach_lerp(gradients, momenta, beta)


def _move(pairs: list[tuple[Tensor, Tensor]], lr: Tensor | float) -> None:
    """Parameters along their directions, which all have the same number of rows."""
    factors = lr * orthogonalisers(torch.stack([rows @ rows.T for _, rows in pairs]))
    for (parameter, rows), factor in zip(pairs, factors, strict=True):
        weights = _wide_matrix(parameter, parameter)
        weights.addmm_(factor, rows, alpha=-UPDATE_SIZE * math.sqrt(rows.shape[1]))


def _sides(filters: Tensor) -> tuple[int, int]:
    return len(filters), filters.numel() // len(filters)


def _wide_matrix(values: Tensor, parameter: Tensor) -> Tensor:
    """The order of a filter's entries does not matter, so it is that of the parameter's memory."""
    axes = sorted(range(1, parameter.ndim), key=parameter.stride, reverse=True)
    rows = values.permute(0, *axes).flatten(1)
    return rows if len(rows) <= rows.shape[1] else rows.T
