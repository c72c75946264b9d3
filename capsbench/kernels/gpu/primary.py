"""The fused primary layer: convolution, ReLU, matrix and squash, for any number of channels.

A thread takes one capsule type at one pixel. The pixels of a batch are numbered in one sequence,
and 32 of them are a tile.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels import reference
from capsbench.kernels.gpu import launch
from capsbench.kernels.gpu.activations import squash_factor, squash_gradient
from capsbench.kernels.gpu.entries import (
    add_scaled,
    load_entries,
    load_strided,
    multiply,
    scaled,
    store_entries,
    transpose,
    zeros,
)
from capsbench.kernels.gpu.forms import capsule_form
from capsbench.kernels.gpu.tiles import LANES, locate, tile_offset, work_item
from capsbench.kernels.operands import require_shapes
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec

WINDOW = tl.constexpr(PRIMARY_WINDOW)
TILES_PER_WARP = tl.constexpr(16)
"""In the filters' gradient, where each lane writes its own partial sums."""


@triton.jit
def _load_tap(
    images: tl.tensor, sample: tl.tensor, pixel: tl.tensor, tap: tl.tensor, sizes: tl.tuple
) -> tl.tensor:
    """What a tap, numbered through all channels, reads for a pixel; outside the image, zero."""
    channels, height, width = sizes
    # In Triton's interpreter a loop counts in Python's integers.
    tap = tl.cast(tap, tl.int32)
    plane = sample * channels + tap // (WINDOW * WINDOW)
    y = pixel // width + tap // WINDOW % WINDOW - WINDOW // 2
    x = pixel % width + tap % WINDOW - WINDOW // 2
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return tl.load(images + (plane.to(tl.int64) * height + y) * width + x, inside, 0.0)


@launch.kernel
def primary_capsules(
    images: tl.tensor,
    filters: tl.tensor,
    biases: tl.tensor,
    matrices: tl.tensor,
    planes: tl.tensor,
    feature_gradients: tl.tensor,
    partials: tl.tensor,
    types: tl.int32,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    pixels: tl.int32,
    tiles: tl.int32,
    items: tl.int32,
    capsule: tl.constexpr,
    backward: tl.constexpr,
    warps: tl.constexpr,
) -> None:
    """Write `planes` (batch, type, entry, y, x), or read their gradient there.

    An item is (tile, type). The gradients of its features, and in `partials` of its matrix, are
    tiles by type.
    """
    size: tl.constexpr = capsule.appearance_size
    count: tl.constexpr = capsule.appearance_entries
    item, lane, live = work_item(items, warps)
    kind = item % types
    tile = item // types
    sample, pixel, exists = locate(tile, lane, pixels, height * width)
    area = height.to(tl.int64) * width
    planes += (sample * types + kind).to(tl.int64) * capsule.entries * area + pixel

    responses = load_entries(biases + kind * count, count, 1)
    taps = channels * (WINDOW * WINDOW)
    filters += kind * count * taps
    for tap in range(taps):
        value = _load_tap(images, sample, pixel, tap, (channels, height, width))
        responses = add_scaled(responses, load_strided(filters + tap, taps, count, exists), value)
    features = [tl.where(response < 0, 0.0, response) for response in responses]
    matrix = load_entries(matrices + kind * count, count, 1)
    product = multiply(features, matrix, size)

    if backward:
        outer = load_strided(planes + capsule.pose_entries * area, area, count, exists)
        outer = squash_gradient(outer, product)
        through = multiply(outer, transpose(matrix, size), size)
        gradients = []
        for index in tl.static_range(count):
            gradients += [tl.where(features[index] > 0, through[index], 0.0)]
        place = tile_offset(kind, tiles, tile, count) + lane
        store_entries(feature_gradients + place, gradients, live)
        sums = multiply(transpose(features, size), outer, size)
        store_entries(partials + place, sums, live)
    else:
        appearance = scaled(product, squash_factor(product)[0])
        for index in tl.static_range(tl.constexpr(capsule.entries)):
            if index < capsule.pose_entries:
                value = 1.0 if index % (capsule.pose_size + 1) == 0 else 0.0
            else:
                value = appearance[index - capsule.pose_entries]
            tl.store(planes + index * area, value, live & exists)


@launch.kernel
def primary_filter_gradients(
    images: tl.tensor,
    feature_gradients: tl.tensor,
    partials: tl.tensor,
    types: tl.int32,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    pixels: tl.int32,
    tiles: tl.int32,
    items: tl.int32,
    capsule: tl.constexpr,
    warps: tl.constexpr,
) -> None:
    """An item is (run of tiles, type, channel, row of the window). It sums (tap, feature)."""
    count: tl.constexpr = capsule.appearance_entries
    item, lane, live = work_item(items, warps)
    rows = channels * WINDOW
    row = item % rows
    kind = item // rows % types
    totals = []
    for _ in tl.static_range(WINDOW):
        totals += [zeros(count, warps)]
    for step in range(TILES_PER_WARP):
        tile = item // rows // types * TILES_PER_WARP + step
        sample, pixel, exists = locate(tile, lane, pixels, height * width)
        place = tile_offset(kind, tiles, tile, count) + lane
        gradients = load_strided(feature_gradients + place, LANES, count, exists)
        updated = []
        for tap in tl.static_range(WINDOW):
            value = _load_tap(images, sample, pixel, row * WINDOW + tap, (channels, height, width))
            updated += [add_scaled(totals[tap], gradients, value)]
        totals = updated
    for tap in tl.static_range(WINDOW):
        store_entries(partials + tile_offset(WINDOW, item, tap, count) + lane, totals[tap], live)


def primary_layer(
    images: Tensor, filters: Tensor, biases: Tensor, matrices: Tensor, spec: LayerSpec
) -> Tensor:
    """Equal to `reference.primary_layer`, which also serves when images need a gradient."""
    if images.requires_grad:
        return reference.primary_layer(images, filters, biases, matrices, spec)
    batch, channels, height, width = images.shape
    wanted = [(batch, channels, height, width), *spec.primary_shapes(len(matrices), channels)]
    require_shapes(operands := [images, filters, biases, matrices], wanted, images.device)
    return _FusedPrimary.apply(spec, *(operand.contiguous() for operand in operands))


def _named(spec: LayerSpec, operands: tuple[Tensor, ...]) -> dict[str, Any]:
    named: dict[str, Any] = dict(
        zip(("images", "filters", "biases", "matrices"), operands, strict=True)
    )
    batch, channels, height, width = operands[0].shape
    pixels = batch * height * width
    named.update(channels=channels, height=height, width=width, pixels=pixels)
    named.update(types=len(operands[3]), tiles=triton.cdiv(pixels, LANES.value))
    return named | {"capsule": capsule_form(spec)}


class _FusedPrimary(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: LayerSpec, *operands: Tensor) -> Tensor:
        ctx.spec, images, named = spec, operands[0], _named(spec, operands)
        ctx.save_for_backward(*operands)
        shape = (len(images), named["types"], spec.entries, *images.shape[2:])
        planes = launch.allocate(images, *shape)
        named.update(planes=planes, feature_gradients=planes, partials=planes, backward=False)
        with torch.cuda.device_of(images):
            launch.launch(primary_capsules, named["tiles"] * named["types"], 1, named)
        return planes.permute(0, 3, 4, 1, 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        named, count = _named(ctx.spec, ctx.saved_tensors), ctx.spec.appearance_size**2
        tiles, types, channels = named["tiles"], named["types"], named["channels"]
        runs, rows = triton.cdiv(tiles, TILES_PER_WARP.value), channels * PRIMARY_WINDOW
        by_tile = launch.allocate(outer, 2, types, tiles, count, LANES.value)
        taps = launch.allocate(outer, runs, types, rows * PRIMARY_WINDOW, count, LANES.value)
        named["feature_gradients"] = by_tile[0]
        named.update(planes=outer.permute(0, 3, 4, 1, 2).contiguous(), backward=True)
        with torch.cuda.device_of(outer):
            launch.launch(primary_capsules, tiles * types, 1, named | {"partials": by_tile[1]})
            items = runs * types * rows
            launch.launch(primary_filter_gradients, items, 1, named | {"partials": taps})
        biases, matrices = by_tile.sum(2).sum(-1)
        filters = taps.sum(0).sum(-1).mT.reshape_as(named["filters"])
        return None, None, filters, biases.flatten(), matrices.reshape_as(named["matrices"])
