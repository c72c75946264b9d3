"""The gradients of the filtered entries and of the weights that make votes from them.

A thread takes one matrix of one pair down one column of a strip, so that the weights' gradients
cross lanes once for all its rows. Neighbouring warps share a parent, and so its cached sums.
"""

import triton
import triton.language as tl

from capsbench.kernels.gpu.entries import (
    add_scaled,
    load_entries,
    multiply,
    scaled,
    store_entries,
    transpose,
    zeros,
)
from capsbench.kernels.gpu.launch import kernel
from capsbench.kernels.gpu.tiles import LANES, ROWS, store_warp_sums, tile_offset, work_item
from capsbench.kernels.gpu.votes import (
    Inputs,
    appearance_operands,
    column_dots,
    find_pixel,
    load_filtered,
    pose_operands,
    scale_columns,
    unit_columns,
)


@triton.jit
def _vote_gradient(
    records: tl.tuple, strides: tl.tuple, iterations: tl.tensor, count: tl.constexpr
) -> tl.tuple:
    """The gradient of one matrix of a vote, through every iteration's sum and agreement."""
    sums, sum_gradients, couplings, pulls = records
    sums_stride, record_stride = strides
    total = scaled(load_entries(sum_gradients, count), tl.load(couplings))
    for iteration in range(1, iterations):
        outer = load_entries(sum_gradients + iteration * sums_stride, count)
        earlier = load_entries(sums + (iteration - 1) * sums_stride, count)
        total = add_scaled(total, outer, tl.load(couplings + iteration * record_stride))
        total = add_scaled(total, earlier, tl.load(pulls + 2 * iteration * record_stride))
    return total


@triton.jit
def _unit_columns_gradient(outer: tl.tuple, matrix: tl.tuple, size: tl.constexpr) -> tl.tuple:
    units, scales = unit_columns(matrix, size)
    along = scale_columns(units, column_dots(units, outer, size))
    return scale_columns(add_scaled(outer, along, -1.0), scales)


@kernel
def votes_back(
    values: tl.tensor,
    filtered: tl.tensor,
    window: tl.tensor,
    pose: tl.tensor,
    appearance: tl.tensor,
    bias: tl.tensor,
    sums: tl.tensor,
    sum_gradients: tl.tensor,
    couplings: tl.tensor,
    dots: tl.tensor,
    partials: tl.tensor,
    iterations: tl.int32,
    children: tl.int32,
    parents: tl.int32,
    tiles: tl.int32,
    columns: tl.int32,
    strips: tl.int32,
    height: tl.int32,
    width: tl.int32,
    value_tiles: tl.int32,
    value_rows: tl.int32,
    value_width: tl.int32,
    taps: tl.int32,
    items: tl.int32,
    capsule: tl.constexpr,
    of_pose: tl.constexpr,
    warps: tl.constexpr,
) -> None:
    """Write one matrix's gradient to `filtered`, which may be `values`.

    An item is (block, parent, child). A block's row of `partials` has all pairs' pose gradients,
    then their appearance gradients, then their bias gradients.
    """
    size: tl.constexpr = capsule.pose_size if of_pose else capsule.appearance_size
    first: tl.constexpr = 0 if of_pose else capsule.pose_entries
    item, lane, live = work_item(items, warps)
    pairs = children * parents
    child = item % children
    parent = item // children % parents
    block = item // pairs
    pair = child * parents + parent
    inputs = Inputs(values, value_tiles, value_rows, value_width, window, taps)
    sizes = (columns, strips, height, width)
    record_stride = tile_offset(pairs, tiles, 0, 1)
    strides = (tile_offset(parents, tiles, 0, capsule.entries), record_stride)
    pulls = dots if of_pose else dots + record_stride

    totals = zeros(size * size, warps)
    bias_total = tl.full([warps * LANES], 0.0, tl.float32)
    for row in range(ROWS):
        tile = block * ROWS + row
        pixel = find_pixel(inputs, block, row, lane, sizes, capsule)
        matrix = load_filtered(inputs, pixel, child, pair, first, size * size, capsule)
        sum_offset = tile_offset(parent, tiles, tile, capsule.entries) + lane + first * LANES
        place = tile_offset(pair, tiles, tile, 1) + lane
        records = (sums + sum_offset, sum_gradients + sum_offset, couplings + place, pulls + place)
        outer = _vote_gradient(records, strides, iterations, size * size)
        if of_pose:
            left, right = pose_operands(matrix, pose, pair, pixel, capsule)
        else:
            left, right = appearance_operands(matrix, appearance, bias, pair)
        totals = add_scaled(totals, multiply(transpose(left, size), outer, size), 1.0)
        gradient = multiply(outer, transpose(right, size), size)
        if not of_pose:
            for index in tl.static_range(size * size):
                bias_total += gradient[index]
        elif capsule.scales_pose:
            gradient = _unit_columns_gradient(gradient, matrix, size)
        target = filtered + tile_offset(pair, tiles, tile, capsule.entries) + lane
        store_entries(target + first * LANES, gradient, live)

    all_pairs = pairs.to(tl.int64)
    partials += block * all_pairs * (capsule.entries + 1)
    matrices = partials + all_pairs * first + pair.to(tl.int64) * (size * size)
    store_warp_sums(matrices, totals, live, warps)
    if not of_pose:
        store_warp_sums(partials + all_pairs * capsule.entries + pair, [bias_total], live, warps)
