"""The window stage and its two gradients. A thread takes one column of a strip.

It loads the patch around that column once, for all the column's rows and a group of parents.
"""

import triton
import triton.language as tl

from capsbench.kernels.gpu.entries import zeros
from capsbench.kernels.gpu.launch import kernel
from capsbench.kernels.gpu.tiles import (
    LANES,
    ROWS,
    locate,
    store_warp_sums,
    tile_offset,
    work_item,
)


@triton.jit
def _column_link(x: tl.tensor, column: tl.constexpr, stencil: tl.constexpr) -> tl.tuple:
    """The x of one column of the patch, and the column of the window that weights it."""
    if stencil.transposed:
        read_x = (x + stencil.padding) // stencil.stride - column
        tap = (x + stencil.padding) % stencil.stride + column * stencil.stride
    else:
        read_x = x * stencil.stride + column - stencil.padding
        tap = tl.full(x.shape, column, tl.int32)
    return read_x, tap


@triton.jit
def _patch_places(
    strip: tl.tensor, x: tl.tensor, strips: tl.tensor, read_width: tl.tensor, stencil: tl.constexpr
) -> tl.tuple:
    """For each cell of the patch, its column's offset in a type's tiles and whether it exists."""
    offsets = []
    masks = []
    for column in tl.static_range(tl.constexpr(stencil.patch_columns)):
        read_x = _column_link(x, column, stencil)[0]
        for row in tl.static_range(tl.constexpr(stencil.patch_rows)):
            shift = (stencil.first_patch_row + row) // stencil.read_rows
            read = (strip + shift) * read_width + read_x
            block = (read >> 5).to(tl.int64)
            offsets += [block * (stencil.read_rows * stencil.entries * LANES) + (read & 31)]
            in_image = strip % strips + shift
            masks += [(in_image >= 0) & (in_image < strips) & (read_x >= 0) & (read_x < read_width)]
    return offsets, masks


@triton.jit
def _load_patch(
    pointer: tl.tensor, places: tl.tuple, entry: tl.constexpr, stencil: tl.constexpr
) -> tl.tuple:
    """The patch of one entry, column by column."""
    offsets, masks = places
    patch = []
    for cell in tl.static_range(len(offsets)):
        row = (stencil.first_patch_row + cell % stencil.patch_rows) % stencil.read_rows
        within_block = (row * stencil.entries + entry) * LANES
        patch += [tl.load(pointer + offsets[cell] + within_block, masks[cell], 0.0)]
    return patch


@triton.jit
def _load_taps(window: tl.tensor, pair: tl.tensor, x: tl.tensor, stencil: tl.constexpr) -> tl.tuple:
    """The window's weights for each column of the patch, column by column."""
    window += pair.to(tl.int64) * (stencil.window * stencil.window)
    taps = []
    for column in tl.static_range(tl.constexpr(stencil.patch_columns)):
        tap = _column_link(x, column, stencil)[1]
        for row in tl.static_range(tl.constexpr(stencil.window)):
            taps += [tl.load(window + tap + row * stencil.window, tap < stencil.window, 0.0)]
    return taps


@triton.jit
def _add_filtered(
    totals: tl.tuple, patch: tl.tuple, taps: tl.tuple, stencil: tl.constexpr
) -> tl.tuple:
    sums = []
    for row in tl.static_range(tl.constexpr(stencil.rows)):
        total = totals[row]
        for tap in tl.static_range(tl.constexpr(stencil.window)):
            if stencil.links[row][tap] >= 0:
                for column in tl.static_range(tl.constexpr(stencil.patch_columns)):
                    value = patch[column * stencil.patch_rows + stencil.links[row][tap]]
                    total += value * taps[column * stencil.window + tap]
        sums += [total]
    return sums


@triton.jit
def _add_tap_gradients(
    totals: tl.tuple, patch: tl.tuple, gradients: tl.tensor, stencil: tl.constexpr
) -> tl.tuple:
    outer = []
    for row in tl.static_range(tl.constexpr(stencil.rows)):
        outer += [tl.load(gradients + row * stencil.entries * LANES)]
    sums = []
    for column in tl.static_range(tl.constexpr(stencil.patch_columns)):
        for tap in tl.static_range(tl.constexpr(stencil.window)):
            total = totals[column * stencil.window + tap]
            for row in tl.static_range(tl.constexpr(stencil.rows)):
                if stencil.links[row][tap] >= 0:
                    value = patch[column * stencil.patch_rows + stencil.links[row][tap]]
                    total += value * outer[row]
            sums += [total]
    return sums


@triton.jit
def _in_window_order(totals: tl.tuple, x: tl.tensor, stencil: tl.constexpr) -> tl.tuple:
    """Arrange a lane's tap gradients as the window is stored, with zeros for taps it skips."""
    phase = _column_link(x, 0, stencil)[1]
    values = []
    for row in tl.static_range(tl.constexpr(stencil.window)):
        for tap in tl.static_range(tl.constexpr(stencil.window)):
            if stencil.transposed:
                total = totals[tap // stencil.stride * stencil.window + row]
                values += [tl.where(phase == tap % stencil.stride, total, 0.0)]
            else:
                values += [totals[tap * stencil.window + row]]
    return values


@kernel
def filter_windows(
    packed: tl.tensor,
    filtered: tl.tensor,
    window: tl.tensor,
    children: tl.int32,
    parents: tl.int32,
    tiles: tl.int32,
    columns: tl.int32,
    strips: tl.int32,
    width: tl.int32,
    input_tiles: tl.int32,
    input_width: tl.int32,
    items: tl.int32,
    stencil: tl.constexpr,
    backward: tl.constexpr,
    warps: tl.constexpr,
) -> None:
    """Write `filtered`, or read its gradient and write partial sums of the window's to `window`.

    An item is (child, block, group of parents). The grid's parts share out the entries.
    """
    item, lane, live = work_item(items, warps)
    groups = (parents + stencil.group - 1) // stencil.group
    blocks = tiles // ROWS
    first_parent = item % groups * stencil.group
    block = item // groups % blocks
    child = item // groups // blocks
    strip, x, _ = locate(block, lane, columns, width)
    places = _patch_places(strip, x, strips, input_width, stencil)
    packed += tile_offset(child, input_tiles, 0, stencil.entries)

    pairs = []
    pointers = []
    stores = []
    taps = []
    for member in tl.static_range(tl.constexpr(stencil.group)):
        pair = child * parents + tl.minimum(first_parent + member, parents - 1)
        pairs += [pair]
        pointers += [filtered + tile_offset(pair, tiles, block * ROWS, stencil.entries) + lane]
        stores += [live & (first_parent + member < parents)]
        if backward:
            taps += [zeros(stencil.patch_columns * stencil.window, warps)]
        else:
            taps += [_load_taps(window, pair, x, stencil)]

    for entry in range(tl.program_id(1), stencil.entries, tl.num_programs(1)):
        patch = _load_patch(packed + entry * LANES, places, 0, stencil)
        updated = []
        for member in tl.static_range(tl.constexpr(stencil.group)):
            pointer = pointers[member] + entry * LANES
            if backward:
                updated += [_add_tap_gradients(taps[member], patch, pointer, stencil)]
            else:
                sums = _add_filtered(zeros(ROWS, warps), patch, taps[member], stencil)
                for row in tl.static_range(ROWS):
                    tl.store(pointer + row * stencil.entries * LANES, sums[row], stores[member])
        if backward:
            taps = updated

    if backward:
        partial = (tl.program_id(1) * blocks + block).to(tl.int64) * children * parents
        for member in tl.static_range(tl.constexpr(stencil.group)):
            values = _in_window_order(taps[member], x, stencil)
            place = (partial + pairs[member]) * len(values)
            store_warp_sums(window + place, values, stores[member], warps)


@kernel
def gather_child_gradients(
    filtered: tl.tensor,
    window: tl.tensor,
    planes: tl.tensor,
    children: tl.int32,
    parents: tl.int32,
    tiles: tl.int32,
    strips: tl.int32,
    width: tl.int32,
    input_tiles: tl.int32,
    input_columns: tl.int32,
    input_height: tl.int32,
    input_width: tl.int32,
    items: tl.int32,
    stencil: tl.constexpr,
    warps: tl.constexpr,
) -> None:
    """From the gradient in `filtered`, write `planes` (batch, child, entry, y, x).

    An item is (child, group of entries, block of the input).
    """
    item, lane, live = work_item(items, warps)
    groups: tl.constexpr = (stencil.entries + stencil.group - 1) // stencil.group
    blocks = input_tiles // stencil.rows
    child = item // blocks // groups
    # The last group moves back to stay whole, and stores only the entries that no other group has.
    first_stored = item // blocks % groups * stencil.group
    first_entry = tl.minimum(first_stored, stencil.entries - stencil.group)
    strip, x, exists = locate(item % blocks, lane, input_columns, input_width)
    places = _patch_places(strip, x, strips, width, stencil)

    totals = []
    for _ in tl.static_range(tl.constexpr(stencil.group)):
        totals += [zeros(stencil.rows, warps)]
    for parent in range(parents):
        pair = child * parents + parent
        taps = _load_taps(window, pair, x, stencil)
        pointer = filtered + tile_offset(pair, tiles, 0, stencil.entries) + first_entry * LANES
        updated = []
        for member in tl.static_range(tl.constexpr(stencil.group)):
            patch = _load_patch(pointer, places, member, stencil)
            updated += [_add_filtered(totals[member], patch, taps, stencil)]
        totals = updated

    plane = ((strip // strips).to(tl.int64) * children + child) * stencil.entries + first_entry
    for member in tl.static_range(tl.constexpr(stencil.group)):
        store = live & exists & (first_entry + member >= first_stored)
        for row in tl.static_range(tl.constexpr(stencil.rows)):
            y = strip % strips * stencil.rows + row
            place = ((plane + member) * input_height + y) * input_width + x
            tl.store(planes + place, totals[member][row], store & (y < input_height))
