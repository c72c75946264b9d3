"""Cast one pair's votes at a thread's pixel. Every pass recomputes them from filtered entries."""

from typing import NamedTuple

import triton
import triton.language as tl

from capsbench.kernels.gpu.entries import load_entries, multiply, scaled
from capsbench.kernels.gpu.tiles import LANES, ROWS, locate
from capsbench.kernels.spec import COLUMN_EPSILON

EPSILON = tl.constexpr(COLUMN_EPSILON)


class Pixel(NamedTuple):
    """An output pixel's coordinates from 0 to 1, and where it reads its filtered entries."""

    x: tl.tensor
    y: tl.tensor
    inputs: tl.tensor
    stride: tl.tensor
    """From one pair's entries to the next's, or for a single tap from child to child."""
    tap: tl.tensor


@triton.jit
def find_pixel(
    inputs: tl.tensor,
    block: tl.tensor,
    row: tl.tensor,
    lane: tl.tensor,
    sizes: tl.tuple,
    capsule: tl.constexpr,
    single_tap: tl.constexpr,
) -> Pixel:
    """`inputs` holds filtered entries, or for a single tap the packed children."""
    tiles, columns, strips, height, width, input_tiles, input_width = sizes
    strip, x, _ = locate(block, lane, columns, width)
    y = strip % strips * ROWS + row
    if single_tap == "up":
        column = strip * input_width + x // 2
        tile = column // LANES * (ROWS // 2) + row // 2
    elif single_tap == "down":
        column = strip * input_width + x * 2
        tile = column // LANES * (ROWS * 2) + row * 2
    else:
        column = lane
        tile = block * ROWS + row
    inputs += tile.to(tl.int64) * (capsule.entries * LANES) + column % LANES
    stride = (tiles if single_tap == "no" else input_tiles).to(tl.int64) * (capsule.entries * LANES)
    return Pixel(x / width, y / height, inputs, stride, y % 2 * 2 + x % 2)


@triton.jit
def load_filtered(
    pixel: Pixel,
    window: tl.tensor,
    child: tl.tensor,
    pair: tl.tensor,
    first: tl.constexpr,
    count: tl.constexpr,
    single_tap: tl.constexpr,
) -> tl.tuple:
    if single_tap == "no":
        values = load_entries(pixel.inputs + pair * pixel.stride + first * LANES, count)
    else:
        values = load_entries(pixel.inputs + child * pixel.stride + first * LANES, count)
        tap = pair * 4 + pixel.tap if single_tap == "up" else pair
        values = scaled(values, tl.load(window + tap))
    return values


@triton.jit
def column_dots(left: tl.tuple, right: tl.tuple, size: tl.constexpr) -> tl.tuple:
    dots = []
    for column in tl.static_range(size):
        total = left[column] * right[column]
        for row in tl.static_range(1, size):
            total += left[row * size + column] * right[row * size + column]
        dots += [total]
    return dots


@triton.jit
def scale_columns(matrix: tl.tuple, scales: tl.tuple) -> tl.tuple:
    values = []
    for index in tl.static_range(len(matrix)):
        values += [matrix[index] * scales[index % len(scales)]]
    return values


@triton.jit
def unit_columns(matrix: tl.tuple, size: tl.constexpr) -> tl.tuple:
    """The matrix with unit columns, and each column's scale."""
    scales = [tl.rsqrt(squared + EPSILON) for squared in column_dots(matrix, matrix, size)]
    return scale_columns(matrix, scales), scales


@triton.jit
def _add_coordinates(
    matrix: tl.tuple, pixel: Pixel, x_index: tl.constexpr, y_index: tl.constexpr
) -> tl.tuple:
    values = []
    for index in tl.static_range(len(matrix)):
        value = matrix[index]
        if index == x_index:
            value = value + pixel.x
        if index == y_index:
            value = value + pixel.y
        values += [value]
    return values


@triton.jit
def pose_operands(
    filtered: tl.tuple, pose: tl.tensor, pair: tl.tensor, pixel: Pixel, capsule: tl.constexpr
) -> tl.tuple:
    """The two matrices whose product is the pose vote."""
    size: tl.constexpr = capsule.pose_size
    left = unit_columns(filtered, size)[0] if capsule.scales_pose else filtered
    right = load_entries(pose + pair.to(tl.int64) * len(filtered), len(filtered), 1)
    if capsule.pose_treatment == "scale_coordinates":
        left = _add_coordinates(left, pixel, size - 1, 2 * size - 1)
    if capsule.pose_treatment == "original":
        right = _add_coordinates(right, pixel, size * size - size, size * size - size + 1)
    return left, right


@triton.jit
def appearance_operands(
    filtered: tl.tuple, appearance: tl.tensor, bias: tl.tensor, pair: tl.tensor
) -> tl.tuple:
    """The two matrices whose product is the appearance vote."""
    shift = tl.load(bias + pair)
    right = load_entries(appearance + pair.to(tl.int64) * len(filtered), len(filtered), 1)
    return [value + shift for value in filtered], right


@triton.jit
def cast_votes(
    pixel: Pixel,
    weights: tl.tuple,
    child: tl.tensor,
    pair: tl.tensor,
    capsule: tl.constexpr,
    single_tap: tl.constexpr,
) -> tl.tuple:
    window, pose, appearance, bias = weights
    split: tl.constexpr = capsule.pose_entries
    poses = load_filtered(pixel, window, child, pair, 0, split, single_tap)
    looks = load_filtered(pixel, window, child, pair, split, capsule.appearance_entries, single_tap)
    left, right = pose_operands(poses, pose, pair, pixel, capsule)
    pose_vote = multiply(left, right, capsule.pose_size)
    left, right = appearance_operands(looks, appearance, bias, pair)
    return pose_vote, multiply(left, right, capsule.appearance_size)
