"""A residual block, and a plain convolution, forward and backward on NumPy arrays."""

from typing import NamedTuple

import numpy as np

from capsbench.kernels.cpu.jit import native
from capsbench.kernels.cpu.unet.planes import (
    Array,
    Grid,
    as_images,
    as_planes,
    blank,
    convolve,
    dot,
    weight_gradient,
)

NORM_EPSILON = 1e-5
ZERO = np.float32(0)


class BlockWeights(NamedTuple):
    """Two 3x3 convolutions, each with an instance norm, beside a 1x1 convolution."""

    first: Array
    first_scale: Array
    first_shift: Array
    second: Array
    second_scale: Array
    second_shift: Array
    shortcut: Array
    shortcut_bias: Array


@native
def _rectified(value: np.float32) -> np.float32:
    """Unlike `max`, it keeps a NaN, which is how training learns that it diverged."""
    return ZERO if value < 0 else value


@native
def _normalise(
    planes: Array, scales: Array, shifts: Array, grid: Grid, rectify: bool
) -> tuple[Array, Array]:
    """Standardise each plane in place. Returns them scaled and shifted, and 1 / deviations."""
    (batch, channels, _), inside = planes.shape, grid.inside
    results, inverses = blank(batch, channels, grid), np.empty((batch, channels), np.float32)
    share = np.float32(1 / (grid.height * grid.width))
    for sample in range(batch):
        for channel in range(channels):
            plane = planes[sample, channel, grid.start : grid.stop]
            result = results[sample, channel, grid.start : grid.stop]
            mean = dot(plane, inside) * share
            for at in range(len(inside)):
                plane[at] = (plane[at] - mean) * inside[at]
            inverse = np.float32(1 / np.sqrt(dot(plane, plane) * share + NORM_EPSILON))
            inverses[sample, channel] = inverse
            scale, shift = scales[channel], shifts[channel]
            for at in range(len(inside)):
                plane[at] *= inverse
                value = (plane[at] * scale + shift) * inside[at]
                result[at] = _rectified(value) if rectify else value
    return results, inverses


@native
def _normalise_back(
    outer: Array, standard: Array, inverses: Array, scales: Array, grid: Grid
) -> tuple[Array, Array]:
    """Turn `outer` into the gradient before the norm. Returns the scales' and the shifts'."""
    by_scale, by_shift, inside = np.zeros_like(scales), np.zeros_like(scales), grid.inside
    share = np.float32(1 / (grid.height * grid.width))
    for sample in range(len(outer)):
        for channel in range(len(scales)):
            gradient = outer[sample, channel, grid.start : grid.stop]
            plane = standard[sample, channel, grid.start : grid.stop]
            total, along = dot(gradient, inside), dot(gradient, plane)
            by_scale[channel] += along
            by_shift[channel] += total
            factor = scales[channel] * inverses[sample, channel]
            for at in range(len(inside)):
                centred = gradient[at] - (total + along * plane[at]) * share
                gradient[at] = centred * factor * inside[at]
    return by_scale, by_shift


@native
def _rectify_back(outer: Array, rectified: Array) -> None:
    for at in range(len(outer)):
        outer[at] *= np.float32(rectified[at] > 0)


@native
def block_forward(
    images: Array, weights: BlockWeights, stride: int, grid: Grid
) -> tuple[Array, tuple[Array, ...]]:
    """The block's output, and what `block_backward` needs."""
    inputs, shape = as_planes(images, stride, grid), (len(images), len(weights.first))
    first, second = blank(*shape, grid), blank(*shape, grid)
    convolve(first, inputs, weights.first, stride, grid, False)
    hidden, first_inverses = _normalise(first, weights.first_scale, weights.first_shift, grid, True)
    convolve(second, hidden, weights.second, 1, grid, False)
    shifts = weights.second_shift + weights.shortcut_bias
    total, second_inverses = _normalise(second, weights.second_scale, shifts, grid, False)
    convolve(total, inputs, weights.shortcut, stride, grid, False)
    flat = total.ravel()
    for at in range(len(flat)):
        flat[at] = _rectified(flat[at])
    output = as_images(total, 1, grid, grid.height, grid.width)
    return output, (inputs, first, hidden, second, total, first_inverses, second_inverses)


@native
def block_backward(
    outer: Array,
    saved: tuple[Array, ...],
    weights: BlockWeights,
    stride: int,
    grid: Grid,
    size: tuple[int, int],
) -> tuple[Array, BlockWeights]:
    """The gradients of the input, whose `size` is (0, 0) if it needs none, and of the weights."""
    inputs, first, hidden, second, total, first_inverses, second_inverses = saved
    late, early = as_planes(outer, 1, grid), blank(len(outer), outer.shape[1], grid)
    _rectify_back(late.ravel(), total.ravel())
    by_input = blank(len(outer) if size[0] else 0, inputs.shape[1], grid)
    by_shortcut = weight_gradient(late, inputs, 1, stride, grid)
    convolve(late, by_input, weights.shortcut, stride, grid, True)
    by_late_scale, by_bias = _normalise_back(
        late, second, second_inverses, weights.second_scale, grid
    )
    by_second = weight_gradient(late, hidden, 3, 1, grid)
    convolve(late, early, weights.second, 1, grid, True)
    _rectify_back(early.ravel(), hidden.ravel())
    by_scale, by_shift = _normalise_back(early, first, first_inverses, weights.first_scale, grid)
    by_first = weight_gradient(early, inputs, 3, stride, grid)
    convolve(early, by_input, weights.first, stride, grid, True)
    by_image = as_images(by_input, stride, grid, *size)
    return by_image, BlockWeights(
        by_first, by_scale, by_shift, by_second, by_late_scale, by_bias, by_shortcut, by_bias.copy()
    )


@native
def expand_forward(images: Array, weights: Array, biases: Array, grid: Grid) -> tuple[Array, Array]:
    """A transposed convolution whose stride is its window, and its input planes."""
    stride = weights.shape[2]
    inputs, planes = as_planes(images, 1, grid), blank(len(images), len(biases) * stride**2, grid)
    for sample in range(len(planes)):
        for index in range(planes.shape[1]):
            planes[sample, index].fill(biases[index // stride**2])
    convolve(inputs, planes, weights, stride, grid, True)
    return as_images(planes, stride, grid, stride * grid.height, stride * grid.width), inputs


@native
def expand_backward(outer: Array, inputs: Array, weights: Array, grid: Grid) -> tuple[Array, ...]:
    stride, by_bias = weights.shape[2], np.zeros(outer.shape[1], np.float32)
    planes, by_input = as_planes(outer, stride, grid), blank(len(outer), len(weights), grid)
    convolve(by_input, planes, weights, stride, grid, False)
    for sample in range(len(outer)):
        for index in range(planes.shape[1]):
            plane = planes[sample, index, grid.start : grid.stop]
            by_bias[index // stride**2] += dot(plane, grid.inside)
    by_image = as_images(by_input, 1, grid, grid.height, grid.width)
    return by_image, weight_gradient(inputs, planes, stride, stride, grid), by_bias
