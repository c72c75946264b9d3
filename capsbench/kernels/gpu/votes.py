"""Cast one pair's votes at a thread's pixel. Every pass recomputes them from filtered entries."""

from typing import NamedTuple

import triton
import triton.language as tl

from capsbench.kernels.gpu.entries import dot, load_entries, multiply, scaled
from capsbench.kernels.gpu.tiles import LANES, ROWS, locate, tile_offset
from capsbench.kernels.spec import COLUMN_EPSILON

EPSILON = tl.constexpr(COLUMN_EPSILON)


class Inputs(NamedTuple):
    """The tiles that votes are cast from: filtered entries by pair, or packed children by child.

    Children serve where an output reads one input pixel, so that filtering is one multiplication.
    """

    buffer: tl.tensor
    tiles: tl.tensor
    rows: tl.tensor
    width: tl.tensor
    window: tl.tensor
    taps: tl.tensor
    """The size of a pair's window, 1 or 4, or 0 if the entries are filtered already."""


class Pixel(NamedTuple):
    """An output pixel's coordinates from 0 to 1, its offset in the inputs, and its tap."""

    x: tl.tensor
    y: tl.tensor
    offset: tl.tensor
    tap: tl.tensor


@triton.jit
def find_pixel(
    inputs: Inputs,
    block: tl.tensor,
    row: tl.tensor,
    lane: tl.tensor,
    sizes: tl.tuple,
    capsule: tl.constexpr,
) -> Pixel:
    columns, strips, height, width = sizes
    strip, x, _ = locate(block, lane, columns, width)
    y = strip % strips * ROWS + row
    column = strip * inputs.width + x * inputs.rows // ROWS
    tile = column // LANES * inputs.rows + row * inputs.rows // ROWS
    offset = tile_offset(0, inputs.tiles, tile, capsule.entries) + column % LANES
    return Pixel(x / width, y / height, offset, tl.where(inputs.taps == 4, y % 2 * 2 + x % 2, 0))


@triton.jit
def load_filtered(
    inputs: Inputs,
    pixel: Pixel,
    child: tl.tensor,
    pair: tl.tensor,
    first: tl.constexpr,
    count: tl.constexpr,
    capsule: tl.constexpr,
) -> tl.tuple:
    index = tl.where(inputs.taps > 0, child, pair)
    pointer = inputs.buffer + tile_offset(index, inputs.tiles, 0, capsule.entries) + pixel.offset
    tap = tl.load(inputs.window + pair.to(tl.int64) * inputs.taps + pixel.tap, inputs.taps > 0, 1.0)
    return scaled(load_entries(pointer + first * LANES, count), tap)


@triton.jit
def column_dots(left: tl.tuple, right: tl.tuple, size: tl.constexpr) -> tl.tuple:
    dots = []
    for column in tl.static_range(size):
        dots += [dot(left[column::size], right[column::size])]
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
    inputs: Inputs,
    pixel: Pixel,
    weights: tl.tuple,
    child: tl.tensor,
    pair: tl.tensor,
    capsule: tl.constexpr,
) -> tl.tuple:
    pose, appearance, bias = weights
    filtered = load_filtered(inputs, pixel, child, pair, 0, capsule.entries, capsule)
    left, right = pose_operands(filtered[: capsule.pose_entries], pose, pair, pixel, capsule)
    pose_vote = multiply(left, right, capsule.pose_size)
    left, right = appearance_operands(filtered[capsule.pose_entries :], appearance, bias, pair)
    return pose_vote, multiply(left, right, capsule.appearance_size)
