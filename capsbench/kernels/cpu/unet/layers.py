"""The fused layers as differentiable torch functions."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels.cpu.jit import compiled
from capsbench.kernels.cpu.unet.block import (
    BlockWeights,
    block_backward,
    block_forward,
    expand_backward,
    expand_forward,
)
from capsbench.kernels.cpu.unet.planes import Array, Grid, grid_of
from capsbench.kernels.cpu.unet.products import correlate_kernel, filter_kernel
from capsbench.kernels.operands import CPU, require_shapes


def residual_block(block: Any, images: Tensor) -> Tensor:
    """Equal to calling the network's `ResidualBlock`, for float32 tensors on the CPU."""
    (first, early, _, second, late), shortcut = block.body, block.shortcut
    weights = [first.weight, early.weight, early.bias, second.weight, late.weight, late.bias]
    weights += [shortcut.weight, shortcut.bias]
    inputs, outputs = images.shape[1], first.out_channels
    shapes = [(outputs, inputs, 3, 3), (outputs,), (outputs,)]
    shapes += [(outputs, outputs, 3, 3), (outputs,), (outputs,)]
    require_shapes(weights, [*shapes, (outputs, inputs, 1, 1), (outputs,)], CPU)
    return _Block.apply(shortcut.stride[0], images, *weights)


def expand(layer: Any, images: Tensor) -> Tensor:
    """Equal to calling a 1x1 convolution, or a 2x2 transposed one of stride 2."""
    weights, window = (layer.weight, 2) if layer.transposed else (layer.weight.transpose(0, 1), 1)
    require_shapes([weights], [(images.shape[1], layer.bias.shape[0], window, window)], CPU)
    return _Expand.apply(images, weights, layer.bias)


@lru_cache(64)
def _grid(height: int, width: int) -> Grid:
    return grid_of(
        height, width, compiled(filter_kernel).address, compiled(correlate_kernel).address
    )


def _array(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy(force=True)


def _holding(*values: object) -> Tensor:
    """A tensor to save, so that torch lets go of the values after the backward pass."""
    holder: Any = torch.empty(0)
    holder.held = values
    return holder


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stride: int, images: Tensor, *weights: Tensor) -> Tensor:
        _, _, height, width = images.shape
        grid = _grid(-(-height // stride), -(-width // stride))
        operands = BlockWeights(*map(_array, weights)), stride, grid
        ctx.size = (height, width) if ctx.needs_input_grad[1] else (0, 0)
        array, saved = block_forward(_array(images), *operands)
        ctx.save_for_backward(_holding(saved, *operands), *weights)
        return torch.from_numpy(array)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        array, arrays = block_backward(_array(outer), *ctx.saved_tensors[0].held, ctx.size)
        by_image, *by_weights = map(torch.from_numpy, (array, *arrays))
        return None, by_image if ctx.size[0] else None, *by_weights


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, *weights: Tensor) -> Tensor:
        arrays, grid = list(map(_array, (images, *weights))), _grid(*images.shape[2:])
        array, inputs = expand_forward(*arrays, grid)
        ctx.save_for_backward(_holding(inputs, arrays[1], grid), *weights)
        return torch.from_numpy(array)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
        arrays = expand_backward(_array(outer), *ctx.saved_tensors[0].held)
        return tuple(map(torch.from_numpy, arrays))
