"""Routing and its gradient. A thread takes one parent at one pixel, and loops over the children.

An iteration compares each vote with one capsule, then adds it, weighted, to another. Dual routing
does both in one pass, and all iterations in one launch. Dynamic routing has a softmax over the
parents in between, so it launches the `compare` and `add` halves apart.

`sums` and `sum_gradients` are tiles by (iteration, parent), and `sum_factors` holds the two factors
that activate the sums before that iteration. The other records have one value for each pair and
pixel: `couplings` by iteration, `dots` by iteration and matrix, and `logits`.

The grid's parts share out the children. With several, a launch runs one iteration, and each part
writes its share of the result to `shares`. With one, `shares` is where the results belong.
"""

import triton
import triton.language as tl

from capsbench.kernels.gpu.activations import activation_factors, activation_gradient
from capsbench.kernels.gpu.entries import (
    add_scaled,
    dot,
    load_capsule,
    load_entries,
    store_entries,
    zeros,
)
from capsbench.kernels.gpu.launch import kernel
from capsbench.kernels.gpu.tiles import ROWS, tile_offset, work_item
from capsbench.kernels.gpu.votes import Inputs, cast_votes, find_pixel


@triton.jit
def _sigmoid(logit: tl.tensor) -> tl.tensor:
    power = tl.exp(-tl.abs(logit))
    return tl.where(logit < 0, power, 1.0) / (1 + power)


@kernel
def route(
    values: tl.tensor,
    window: tl.tensor,
    pose: tl.tensor,
    appearance: tl.tensor,
    bias: tl.tensor,
    sums: tl.tensor,
    shares: tl.tensor,
    sum_factors: tl.tensor,
    logits: tl.tensor,
    couplings: tl.tensor,
    dots: tl.tensor,
    first: tl.int32,
    stop: tl.int32,
    record: tl.int32,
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
    compare: tl.constexpr,
    add: tl.constexpr,
    warps: tl.constexpr,
) -> None:
    """Run iterations `first` to `stop`, and with `record` keep what the backward pass reads."""
    item, lane, live = work_item(items, warps)
    parent = item % parents
    tile = item // parents
    inputs = Inputs(values, value_tiles, value_rows, value_width, window, taps)
    sizes = (columns, strips, height, width)
    pixel = find_pixel(inputs, tile // ROWS, tile % ROWS, lane, sizes, capsule)
    weights = (pose, appearance, bias)
    sums += tile_offset(parent, tiles, tile, capsule.entries) + lane
    shares += tile_offset(tl.program_id(1) * parents + parent, tiles, tile, capsule.entries) + lane
    # Without a record, each iteration overwrites the last one's sums while they are still cached.
    sums_stride = tile_offset(parents, tiles, 0, capsule.entries) * record
    record_stride = tile_offset(children * parents, tiles, 0, 1)
    keep = live & (record != 0)

    for iteration in range(first, stop):
        if compare:
            last_pose = zeros(capsule.pose_entries, warps)
            last_appearance = zeros(capsule.appearance_entries, warps)
            if iteration > 0:
                earlier = sums + (iteration - 1) * sums_stride
                last_pose, last_appearance = load_capsule(earlier, capsule)
            factors = activation_factors(last_pose, last_appearance, capsule.dual)
            factors_at = sum_factors + tile_offset(iteration * parents + parent, tiles, tile, 2)
            store_entries(factors_at + lane, factors, keep & (tl.program_id(1) == 0))
        total = zeros(capsule.entries, warps)
        for child in range(tl.program_id(1), children, tl.num_programs(1)):
            pair = child * parents + parent
            place = tile_offset(pair, tiles, tile, 1) + lane
            coupling_at = couplings + iteration * record_stride + place
            if compare:
                logit = tl.load(logits + place, iteration > 1, 0.0)
            else:
                coupling = tl.load(coupling_at)
            votes = cast_votes(inputs, pixel, weights, child, pair, capsule)
            if compare:
                pose_dot = dot(votes[0], last_pose) * factors[0]
                appearance_dot = dot(votes[1], last_appearance) * factors[1]
                logit += pose_dot * appearance_dot if capsule.dual else pose_dot + appearance_dot
                tl.store(logits + place, logit, live & (iteration > 0))
            if capsule.dual:
                coupling = _sigmoid(logit)
                tl.store(coupling_at, coupling, keep)
                dots_at = dots + 2 * iteration * record_stride + place
                tl.store(dots_at, pose_dot, keep & (iteration > 0))
                tl.store(dots_at + record_stride, appearance_dot, keep & (iteration > 0))
            if add:
                total = add_scaled(total, votes[0] + votes[1], coupling)
        if add:
            store_entries(shares + (iteration - first) * sums_stride, total, live)


@kernel
def route_back(
    values: tl.tensor,
    window: tl.tensor,
    pose: tl.tensor,
    appearance: tl.tensor,
    bias: tl.tensor,
    sums: tl.tensor,
    sum_gradients: tl.tensor,
    shares: tl.tensor,
    sum_factors: tl.tensor,
    logits: tl.tensor,
    couplings: tl.tensor,
    dots: tl.tensor,
    first: tl.int32,
    stop: tl.int32,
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
    compare: tl.constexpr,
    add: tl.constexpr,
    warps: tl.constexpr,
) -> None:
    """Undo iterations `stop` - 1 down to `first`, each giving the gradient of the sums before it.

    `logits` now carries the logits' gradient, except that `compare` alone leaves the couplings'
    there. `dots` is overwritten with the weight of those earlier sums in each vote's gradient.
    """
    item, lane, live = work_item(items, warps)
    parent = item % parents
    tile = item // parents
    inputs = Inputs(values, value_tiles, value_rows, value_width, window, taps)
    sizes = (columns, strips, height, width)
    pixel = find_pixel(inputs, tile // ROWS, tile % ROWS, lane, sizes, capsule)
    weights = (pose, appearance, bias)
    sum_offset = tile_offset(parent, tiles, tile, capsule.entries) + lane
    sums_stride = tile_offset(parents, tiles, 0, capsule.entries)
    shares += sum_offset + tl.program_id(1) * sums_stride
    record_stride = tile_offset(children * parents, tiles, 0, 1)

    for step in range(stop - first):
        iteration = stop - 1 - step
        earlier = sum_offset + (iteration - 1) * sums_stride
        factors_at = sum_factors + tile_offset(iteration * parents + parent, tiles, tile, 2)
        factors = load_entries(factors_at + lane, 2)
        outer = load_capsule(sum_gradients + earlier + sums_stride, capsule)
        pose_total = zeros(capsule.pose_entries, warps)
        appearance_total = zeros(capsule.appearance_entries, warps)
        for child in range(tl.program_id(1), children, tl.num_programs(1)):
            pair = child * parents + parent
            place = tile_offset(pair, tiles, tile, 1) + lane
            dots_at = dots + 2 * iteration * record_stride + place
            if capsule.dual:
                later = tl.load(logits + place, iteration < iterations - 1, 0.0)
                coupling = tl.load(couplings + iteration * record_stride + place)
                pose_dot = tl.load(dots_at)
                appearance_dot = tl.load(dots_at + record_stride)
            elif add:
                pose_pull = tl.load(logits + place)
                appearance_pull = pose_pull
            votes = cast_votes(inputs, pixel, weights, child, pair, capsule)
            if compare:
                gradient = dot(votes[0], outer[0]) + dot(votes[1], outer[1])
                if capsule.dual:
                    gradient = later + gradient * coupling * (1 - coupling)
                    pose_pull = gradient * appearance_dot
                    appearance_pull = gradient * pose_dot
                tl.store(logits + place, gradient, live)
            if add:
                tl.store(dots_at, pose_pull * factors[0], live)
                tl.store(dots_at + record_stride, appearance_pull * factors[1], live)
                pose_total = add_scaled(pose_total, votes[0], pose_pull)
                appearance_total = add_scaled(appearance_total, votes[1], appearance_pull)
        if add:
            pose_sum, appearance_sum = load_capsule(sums + earlier, capsule)
            result = activation_gradient(
                pose_total, appearance_total, pose_sum, appearance_sum, capsule.dual
            )
            store_entries(shares + (iteration - first) * sums_stride, result, live)
