"""Muon (Jordan et al. 2024): each weight matrix moves along its orthogonalised momentum."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW

from capsbench.kernels.devices import has_fast_bfloat16

# Of the quintic Newton-Schulz iteration, which brings singular values near 1 in a few rounds.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
ROUNDS = 5
# AdamW's updates have about this root mean square, so the two can share a learning rate.
UPDATE_SIZE = 0.2
SHORTEST_SIDE = 5


def is_matrix(parameter: Tensor) -> bool:
    """Filters count as a row for each output. Biases, scales and narrow heads do not count."""
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= SHORTEST_SIDE


def orthogonalised(matrices: Tensor) -> Tensor:
    """Of a batch of matrices."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    if has_fast_bfloat16(matrices.device):
        matrices = matrices.bfloat16()
    for _ in range(ROUNDS):
        gram = matrices @ matrices.mT
        series = torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrices = torch.baddbmm(matrices, series, matrices, beta=LINEAR)
    return matrices


class Muon(AdamW):
    """It takes AdamW's arguments, and leaves to AdamW whatever is not a matrix.

    `torch.optim.Muon` takes no filters, and works on one matrix at a time.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike: dict[tuple[int, ...], list[Tensor]] = {}
            for parameter in group["params"]:
                if parameter.grad is not None and is_matrix(parameter):
                    alike.setdefault(parameter.shape, []).append(parameter)
            for parameters in alike.values():
                self._move(parameters, group["lr"], group["betas"][0], group["weight_decay"])
        super().step()

    def _move(
        self, parameters: list[Tensor], lr: Tensor | float, beta: float, decay: float
    ) -> None:
        directions = []
        for parameter in parameters:
            state, gradient = self.state[parameter], parameter.grad
            assert gradient is not None
            if not state:
                state["momentum_buffer"] = torch.zeros_like(parameter)
            momentum = state["momentum_buffer"].lerp_(gradient, 1 - beta)
            directions.append(_rows(gradient.lerp(momentum, beta)))
            # So that AdamW passes over it.
            parameter.grad = None
        updates = orthogonalised(torch.stack(directions))
        size = UPDATE_SIZE * math.sqrt(max(updates.shape[1:]))
        for parameter, update in zip(parameters, updates, strict=True):
            weights = _inputs_last(parameter)
            weights.sub_(lr * torch.add(decay * weights, update.reshape(weights.shape), alpha=size))


def _inputs_last(filters: Tensor) -> Tensor:
    """The order of a matrix's columns does not matter, and this is how fast filters are stored."""
    return filters.movedim(1, -1)


def _rows(filters: Tensor) -> Tensor:
    return _inputs_last(filters).flatten(1)
