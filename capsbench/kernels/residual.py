"""The residual U-Net's layers in plain PyTorch: the definition that the fused ones must match."""

from functools import cache
from typing import Generic, NamedTuple, TypeVar

import torch.nn.functional as F
from torch import Tensor

NORM_EPSILON = 1e-5

T = TypeVar("T")


class BlockWeights(NamedTuple, Generic[T]):
    first: T
    first_scale: T
    first_shift: T
    second: T
    second_scale: T
    second_shift: T
    shortcut: T
    shortcut_bias: T


@cache
def block_shapes(inputs: int, outputs: int) -> BlockWeights[tuple[int, ...]]:
    each = (outputs,)
    first, second = ((outputs, channels, 3, 3) for channels in (inputs, outputs))
    return BlockWeights(first, each, each, second, each, each, (outputs, inputs, 1, 1), each)


def residual_block(images: Tensor, weights: BlockWeights[Tensor], stride: int) -> Tensor:
    """Two 3x3 convolutions, each with an instance norm, beside a 1x1 convolution."""

    def normalised(planes: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        # With one group a channel, this is an instance norm that runs as one operation.
        return F.group_norm(planes, scale.shape[0], scale, shift, NORM_EPSILON)

    first = F.conv2d(images, weights.first, stride=stride, padding=1)
    hidden = normalised(first, weights.first_scale, weights.first_shift).relu()
    second = F.conv2d(hidden, weights.second, padding=1)
    body = normalised(second, weights.second_scale, weights.second_shift)
    return F.relu(body + F.conv2d(images, weights.shortcut, weights.shortcut_bias, stride))


def expand(images: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    """A transposed convolution whose stride is its window."""
    return F.conv_transpose2d(images, weights, biases, weights.shape[2])
