"""Images as flat planes with a border of zeros, and convolutions between such planes.

Planes are arrays (batch, planes, floats). One zero parts each row from the next, so a shift in
any direction is one offset. For a stride of 2, an image becomes four planes: its even and odd rows
and columns. A convolution leaves rubbish on its output's border, which `Grid.inside` masks.
"""

from typing import NamedTuple

import numpy as np

from capsbench.kernels.cpu.jit import call_address, native
from capsbench.kernels.cpu.simd import LANES
from capsbench.kernels.cpu.unet.products import (
    OUTPUTS_AT_ONCE,
    VECTORS_AT_ONCE,
    WEIGHTS_AT_ONCE,
    dot_product,
)

LINE, RUN = 16, VECTORS_AT_ONCE * LANES
Array = np.ndarray


class Grid(NamedTuple):
    """Where an output's pixels lie in its plane, and the addresses of the two inner loops."""

    height: int
    width: int
    start: int
    stop: int
    size: int
    inside: Array
    """From `start` to `stop`: 1 at a pixel, and 0 on the border."""
    filter_kernel: int
    correlate_kernel: int


def grid_of(height: int, width: int, *kernels: int) -> Grid:
    def rounded(count: int, multiple: int) -> int:
        return count + -count % multiple

    start, length = rounded(width + 2, LINE), rounded(height * (width + 1), RUN)
    rows, columns = np.divmod(np.arange(length), width + 1)
    inside = ((rows < height) & (columns < width)).astype(np.float32)
    # An odd number of lines spreads the planes over the cache's sets.
    size = rounded(length + 2 * start, LINE) | LINE
    return Grid(height, width, start, start + length, size, inside, *kernels)


@native
def blank(batch: int, count: int, grid: Grid) -> Array:
    """Planes of zeros that start on a cache line."""
    size = batch * count * grid.size
    floats = np.zeros(size + LINE, np.float32)
    first = -np.int64(floats.ctypes.data) // 4 % LINE
    return floats[first : first + size].reshape((batch, count, grid.size))


@native
def exchange(images: Array, planes: Array, stride: int, grid: Grid, to_planes: bool) -> None:
    """Copy pixels from the images to the planes, or back."""
    for sample, channel, y, odd in np.ndindex((*images.shape[:3], stride)):
        plane = planes[sample, (channel * stride + y % stride) * stride + odd]
        flat = plane[grid.start + y // stride * (grid.width + 1) :]
        row = images[sample, channel, y, odd:]
        # A constant stride in each loop lets the compiler use vectors.
        if stride == 1:
            source, target = (row, flat) if to_planes else (flat, row)
            for x in range(len(row)):
                target[x] = source[x]
        elif to_planes:
            for x in range((len(row) + 1) // 2):
                flat[x] = row[2 * x]
        else:
            for x in range((len(row) + 1) // 2):
                row[2 * x] = flat[x]


@native
def as_planes(images: Array, stride: int, grid: Grid) -> Array:
    planes = blank(len(images), images.shape[1] * stride**2, grid)
    exchange(images, planes, stride, grid, True)
    return planes


@native
def as_images(planes: Array, stride: int, grid: Grid, height: int, width: int) -> Array:
    images = np.empty((len(planes), planes.shape[1] // stride**2, height, width), np.float32)
    exchange(images, planes, stride, grid, False)
    return images


@native
def _tap(tap: int, window: int, stride: int, grid: Grid) -> tuple[int, int]:
    """Which of an image's planes the tap reads, and how many floats further on."""
    y, x = tap // window - (window - 1) // 2, tap % window - (window - 1) // 2
    return y % stride * stride + x % stride, y // stride * (grid.width + 1) + x // stride


@native
def dot(left: Array, right: Array) -> np.float32:
    """Of two planes' parts from `start` to `stop`."""
    return dot_product(np.int64(left.ctypes.data), np.int64(right.ctypes.data), left.nbytes)


@native
def _address(planes: Array, sample: int, grid: Grid) -> int:
    return np.int64(planes.ctypes.data) + 4 * (sample * planes.shape[1] * grid.size + grid.start)


@native
def _run(kernel: int, arguments: Array) -> None:
    """As an argument, the array outlives the call that gets only its address."""
    call_address(kernel, np.int64(arguments.ctypes.data))


@native
def convolve(
    outputs: Array, inputs: Array, weights: Array, stride: int, grid: Grid, backward: bool
) -> None:
    """Add the convolution of `inputs` to `outputs`, or `backward` its transpose to `inputs`."""
    window, plane = weights.shape[2], 4 * grid.size
    taps = np.empty((window**2, 2), np.int64)
    for sample, only in np.ndindex(len(inputs), stride**2 if backward else 1):
        count = 0
        for tap in range(window**2):
            phase, shift = _tap(tap, window, stride, grid)
            if phase == only or not backward:
                taps[count] = -4 * shift if backward else phase * plane + 4 * shift, 4 * tap
                count += 1
        coarse = _address(outputs, sample, grid), weights.shape[0], plane
        fine = _address(inputs, sample, grid) + only * plane, weights.shape[1], stride**2 * plane
        steps = weights.strides[:2]
        sides, steps = (fine + coarse, steps[::-1]) if backward else (coarse + fine, steps)
        rest = np.int64(weights.ctypes.data), *steps, np.int64(taps.ctypes.data), count
        _run(grid.filter_kernel, np.array((4 * (grid.stop - grid.start), *sides, *rest)))


@native
def weight_gradient(outer: Array, inputs: Array, window: int, stride: int, grid: Grid) -> Array:
    """Of a convolution of `inputs`, from its output's gradient, whose border must be zero."""
    outputs, channels, plane = outer.shape[1], inputs.shape[1] // stride**2, 4 * grid.size
    offsets = np.empty((channels, window**2), np.int64)
    for tap in range(window**2):
        phase, shift = _tap(tap, window, stride, grid)
        for channel in range(channels):
            offsets[channel, tap] = (channel * stride**2 + phase) * plane + 4 * shift
    blocks = -(-outputs // OUTPUTS_AT_ONCE), -(-offsets.size // WEIGHTS_AT_ONCE)
    totals = np.zeros((*blocks, OUTPUTS_AT_ONCE, WEIGHTS_AT_ONCE), np.float32)
    for sample in range(len(outer)):
        left = 4 * (grid.stop - grid.start), _address(outer, sample, grid), outputs, plane
        right = _address(inputs, sample, grid), np.int64(offsets.ctypes.data), offsets.size
        _run(grid.correlate_kernel, np.array((*left, *right, np.int64(totals.ctypes.data))))
    gradient = np.empty((outputs, offsets.size), np.float32)
    for output in range(outputs):
        block, row = totals[output // OUTPUTS_AT_ONCE], output % OUTPUTS_AT_ONCE
        for place in range(offsets.size):
            gradient[output, place] = block[place // WEIGHTS_AT_ONCE, row, place % WEIGHTS_AT_ONCE]
    return gradient.reshape((outputs, channels, window, window))
