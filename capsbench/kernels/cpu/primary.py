"""The fused primary layer's kernel: convolution, ReLU, matrix and squash in one pass.

Its capsules have a scalar pose, which is always 1.
"""

import numpy as np

from capsbench.kernels.cpu.activations import Squash
from capsbench.kernels.cpu.blocks import add_lane_sums, dot, load_across, load_joined, store_across
from capsbench.kernels.cpu.lookahead import Lookahead
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import Index, Int, fence, loop, maximum, where
from capsbench.kernels.cpu.tiles import (
    TILE_COLUMNS,
    TILE_ROWS,
    Arguments,
    Scratch,
    Tile,
    of_type,
    tiles,
)
from capsbench.kernels.cpu.votes import multiply
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec

TAPS = PRIMARY_WINDOW**2


def primary_kernel(address: Int, spec: LayerSpec, backward: bool, channels: int) -> Int:
    arguments = Arguments(address)
    scratch_address, *rows = arguments.take(3)
    totals = arguments.take(3 if backward else 0)
    weights, output, (pixels_at, *shape) = arguments.take(3), arguments.image(), arguments.take(3)
    images = Buffer.floats(pixels_at, -1, channels, *shape)
    scratch = Scratch(scratch_address, output.types * spec.input_entries)
    stage = _Primary(spec, scratch, channels)
    ahead = Lookahead(scratch, output.types * spec.input_entries)
    with scratch.opened():
        for tile in tiles(output, *rows):
            for channel in loop(channels):
                stage.gather(tile, images[tile.sample, channel], channel)
            outside = scratch.zeros if backward else scratch.discard
            pixels = tile.pixels(output, outside, spec.input_entries)
            with ahead.aimed_at(following := tile.following(output), output.types):
                ahead.add(output, following.region())
            for kind in loop(output.types):
                ahead.fetch()
                capsules = of_type(pixels, kind)
                filters, biases, matrix = stage.of_type(weights, kind)
                stage.compute(filters, biases, matrix)
                if backward:
                    stage.backpropagate(capsules, matrix, *stage.of_type(totals, kind))
                else:
                    stage.emit(capsules)
    return scratch.size


class _Primary:
    """One capsule type over one tile."""

    def __init__(self, spec: LayerSpec, scratch: Scratch, channels: int) -> None:
        self._square = spec.pair_shapes.appearance
        self._size = spec.appearance_size**2
        self._channels, self.patch = channels, scratch.vectors(channels, TAPS)
        self._features, self._product = scratch.vectors(self._size), scratch.vectors(self._size)
        self._outer = scratch.vectors(self._size)

    def of_type(self, addresses: list[Int], kind: Index) -> list[Buffer]:
        shapes = (self._size, self._channels, TAPS), (self._size,), self._square
        return [Buffer.floats(at, -1, *s)[kind] for at, s in zip(addresses, shapes, strict=True)]

    def gather(self, tile: Tile, plane: Buffer, channel: Int) -> None:
        """For each tap, the tile's pixels shifted by it."""
        rows = [plane[tile.top + y].after(tile.left) for y in range(TILE_ROWS + PRIMARY_WINDOW - 1)]
        for tap, (y, x) in enumerate(np.ndindex(PRIMARY_WINDOW, PRIMARY_WINDOW)):
            runs = (row.after(x).reshape(TILE_COLUMNS) for row in rows[y : y + TILE_ROWS])
            self.patch[channel, tap].store(load_joined(runs))

    def compute(self, filters: Buffer, biases: Buffer, matrix: Buffer) -> None:
        patch = self.patch.load().ravel()
        for feature in loop(self._size):
            response = dot(patch, filters[feature].load().ravel()) + biases[feature].load()
            self._features[feature].store(maximum(0, response))
        features = self._features.reshape(*self._square)
        multiply(lambda row: features[row].load(), matrix, self._product.reshape(*self._square))

    def emit(self, capsules: list[Buffer]) -> None:
        product = self._product.load()
        entries = [1, *product * Squash.factor(product)[0]]
        store_across(capsules, entries.__getitem__)

    def backpropagate(
        self,
        capsules: list[Buffer],
        matrix: Buffer,
        filter_totals: Buffer,
        bias_totals: Buffer,
        matrix_totals: Buffer,
    ) -> None:
        outer = self._outer
        load_across([capsule.after(1) for capsule in capsules], outer)
        factors = Squash.factor(self._product.load())
        fence()
        gradient = Squash.gradient(outer.load(), self._product, *factors).reshape(self._square)
        features = self._features.load()
        add_lane_sums(matrix_totals, features.reshape(self._square).T @ gradient)
        through = zip(features, (gradient @ matrix.load().T).flat, strict=True)
        outer.store([where(feature, ">", 0, value, 0) for feature, value in through])
        fence()
        add_lane_sums(bias_totals, outer.load())
        for feature in loop(self._size):
            for channel in range(self._channels):
                products = self.patch[channel].load() * outer[feature].load()
                add_lane_sums(filter_totals[feature, channel], products)
