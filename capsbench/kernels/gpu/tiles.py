"""The layout of temporaries, and the place of a thread in it.

Images are cut into strips of a few rows. The columns of all strips of a batch are numbered in one
sequence and grouped into blocks of 32. One row of a block is a tile, and a buffer has the axes
(type or pair, tile, entry, lane). So a warp's access to one entry is one 128-byte line, and a
thread finds all its entries at constant offsets from one pointer.
"""

import triton
import triton.language as tl

from capsbench.kernels.gpu.forms import STRIP_ROWS

LANES = tl.constexpr(32)
ROWS = tl.constexpr(STRIP_ROWS)


@triton.jit
def work_item(items: tl.tensor, warps: tl.constexpr) -> tl.tuple:
    """The warp's item, the lane, and whether to store. Spare warps repeat the last item."""
    thread = tl.arange(0, warps * LANES)
    item = tl.program_id(0) * warps + thread // LANES
    return tl.minimum(item, items - 1), thread % LANES, item < items


@triton.jit
def tile_offset(
    index: tl.tensor, tiles: tl.tensor, tile: tl.tensor, entries: tl.constexpr
) -> tl.tensor:
    return (index * tiles.to(tl.int64) + tile) * (entries * LANES)


@triton.jit
def locate(block: tl.tensor, lane: tl.tensor, columns: tl.tensor, width: tl.tensor) -> tl.tuple:
    """The lane's strip within the batch, its x, and whether it exists or repeats the last."""
    column = tl.minimum(block * LANES + lane, columns - 1)
    return column // width, column % width, block * LANES + lane < columns


@triton.jit
def store_warp_sums(
    pointer: tl.tensor, values: tl.tuple, live: tl.tensor, warps: tl.constexpr
) -> None:
    """Sum each value over the warp's lanes, and store the sums one after another."""
    lane = tl.arange(0, warps * LANES) % LANES
    for first in tl.static_range(0, len(values), LANES):
        sums = tl.zeros([warps * LANES], tl.float32)
        for index in tl.static_range(first, first + LANES):
            if index < len(values):
                total = tl.sum(tl.reshape(values[index], [warps, LANES]), 1, keep_dims=True)
                total = tl.reshape(tl.broadcast_to(total, [warps, LANES]), [warps * LANES])
                sums = tl.where(lane == index - first, total, sums)
        tl.store(pointer + first + lane, sums, live & (first + lane < len(values)))
