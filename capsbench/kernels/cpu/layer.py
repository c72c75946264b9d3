"""Fused layers as differentiable torch functions: one layer, or a whole network's at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels.cpu.jit import native
from capsbench.kernels.cpu.launch import CPU
from capsbench.kernels.cpu.plan import Plan, plan_of
from capsbench.kernels.cpu.primary import scalar_posed
from capsbench.kernels.cpu.program import total_columns
from capsbench.kernels.operands import require_shapes
from capsbench.kernels.spec import LayerSpec, Link, Weights


def capsule_layer(sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec) -> Tensor:
    """Equal to `reference.capsule_layer`, for float32 tensors on the CPU."""
    link = Link(spec, weights.bias.shape[-1], tuple(range(len(sources))))
    return _chain(sources, (link,), weights)


def network(
    images: Tensor,
    primary: Sequence[Tensor],
    spec: LayerSpec,
    links: tuple[Link, ...],
    weights: Sequence[Tensor],
) -> Tensor:
    """The primary layer and a chain after it, for images that need no gradient.

    Primary capsules all have the identity as their pose, so the first layer filters it as one entry.
    """
    first = links[0]._replace(spec=replace(links[0].spec, scalar_pose=True))
    return _chain([scalar_posed(images, *primary, spec)], (first, *links[1:]), weights)


def _chain(inputs: Sequence[Tensor], links: tuple[Link, ...], weights: Sequence[Tensor]) -> Tensor:
    """The last output of a chain of layers, given each layer's four weights in turn."""
    plan = plan_of(links, tuple(tensor.shape for tensor in inputs), torch.is_grad_enabled())
    require_shapes([*inputs, *weights], plan.shapes, CPU)
    return _FusedLayers.apply(plan, *inputs, *weights)


class _FusedLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, *operands: Tensor) -> Tensor:
        given = [tensor.contiguous() for tensor in operands]
        for index, matrix in enumerate(plan.tap_matrices, -len(plan.links)):
            given[4 * index] = torch.from_numpy(_times(matrix, given[4 * index].numpy(force=True)))
        *kept, output = plan.forward.run(given)
        ctx.plan = plan
        ctx.save_for_backward(*kept)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        plan, (backward, inputs, totals) = ctx.plan, ctx.plan.backward
        tensors = backward.run([tensor.contiguous() for tensor in (*ctx.saved_tensors, outer)])
        gradients = [place.find(tensors) for place in inputs]
        for link, matrix, place in zip(plan.links, plan.tap_matrices, totals, strict=True):
            rows, columns = tensors[place.number].numpy(), total_columns(link.spec)
            shapes = link.spec.pair_shapes._replace(window=(len(matrix), -1))
            taps, *rest = (
                rows[..., own].copy().reshape(*rows.shape[:2], *shape)
                for own, shape in zip(columns, shapes, strict=True)
            )
            gradients += map(torch.from_numpy, (_times(matrix.T, taps), *rest))
        return None, *gradients


@native
def _times(matrix: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """`matrix @ blocks`, for which NumPy would call BLAS once for each pair."""
    (rows, inner), (children, parents, _, columns) = matrix.shape, blocks.shape
    products = np.empty((children, parents, rows, columns), np.float32)
    for pair in range(children * parents):
        block, product = blocks[divmod(pair, parents)], products[divmod(pair, parents)]
        for row in range(rows):
            for column in range(columns):
                total = np.float32(0)
                for index in range(inner):
                    total += matrix[row, index] * block[index, column]
                product[row, column] = total
    return products
