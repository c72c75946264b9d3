"""The fused layer as a differentiable torch function."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels.cpu.buffers import allocate
from capsbench.kernels.cpu.jit import compiled
from capsbench.kernels.cpu.launch import (
    CPU,
    describe,
    launch,
    with_contiguous_pixels,
)
from capsbench.kernels.cpu.program import layer_kernel
from capsbench.kernels.cpu.tiles import TILE_ROWS
from capsbench.kernels.cpu.window import Axis
from capsbench.kernels.operands import require_layer_operands
from capsbench.kernels.spec import LayerSpec, Weights


def capsule_layer(sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec) -> Tensor:
    """Equal to `reference.capsule_layer`, for float32 tensors on the CPU."""
    require_layer_operands(sources, weights, spec, CPU)
    return _FusedLayer.apply(spec, *weights, *sources)


class _FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: LayerSpec, *tensors: Tensor) -> Tensor:
        weights = [tensor.contiguous() for tensor in tensors[:4]]
        sources = [with_contiguous_pixels(tensor) for tensor in tensors[4:]]
        ctx.spec = spec
        ctx.save_for_backward(*weights, *sources)
        batch, height, width = sources[0].shape[:3]
        pixels = (batch, spec.output_size(height), spec.output_size(width))
        output = allocate(*pixels, weights[0].shape[1], spec.output_entries)
        arguments = _arguments(spec, weights, output, sources, sources)
        launch(compiled(layer_kernel, spec, False), output, arguments, [])
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        spec, saved, outer = ctx.spec, ctx.saved_tensors, with_contiguous_pixels(outer)
        gradients = [allocate(*tensor.shape, zeroed=True) for tensor in saved]
        arguments = _arguments(spec, saved[:4], outer, saved[4:], gradients[4:])
        kernel = compiled(layer_kernel, spec, True)
        launch(kernel, outer, arguments, gradients[:4], _overlap(spec))
        return None, *gradients


def _arguments(
    spec: LayerSpec,
    weights: Sequence[Tensor],
    output: Tensor,
    sources: Sequence[Tensor],
    gradients: Sequence[Tensor],
) -> list[int]:
    children, parents = weights[0].shape[:2]
    # The parents that are routed together: a softmax couples all of them.
    group = parents if spec.routing == "dynamic" else 1
    arguments = [*(w.data_ptr() for w in weights), children, group, len(sources), *describe(output)]
    first_child = 0
    for source, gradient in zip(sources, gradients, strict=True):
        arguments += [*describe(source), *describe(gradient), first_child]
        first_child += source.shape[3]
    return arguments


@cache
def _overlap(spec: LayerSpec) -> int:
    """How many further rows of tiles read some input that one row reads."""
    rows = Axis(spec, TILE_ROWS)
    return (rows.inputs - 1) // rows.step
