"""The fused layer's kernel: window, votes and routing, tile by tile, forward or backward."""

from functools import partial

from capsbench.kernels.cpu.blocks import load_across, store_across, vector_count
from capsbench.kernels.cpu.routing import Router
from capsbench.kernels.cpu.simd import LANES, Buffer, Int, fence, loop
from capsbench.kernels.cpu.tiles import Arguments, Scratch, Tile, tiles
from capsbench.kernels.cpu.votes import Votes
from capsbench.kernels.cpu.window import window_stage
from capsbench.kernels.spec import LayerSpec, Weights


def layer_kernel(address: Int, spec: LayerSpec, backward: bool) -> Int:
    """Run a range of tile rows, and return the bytes of scratch memory that this takes."""
    return _Layer(Arguments(address), spec, backward).run()


class _Layer:
    def __init__(self, arguments: Arguments, spec: LayerSpec, backward: bool) -> None:
        self._arguments, self._spec, self._backward = arguments, spec, backward
        scratch_address, *self._rows = arguments.take(3)
        totals = arguments.take(4) if backward else [Int.of(0)] * 4
        weights = arguments.take(4)
        self._children, self._group, self._source_count = arguments.take(3)
        # The layer's output, or in the backward pass its gradient.
        self._output = arguments.image()
        pairs = (self._children, self._output.types)
        self._weights, self._totals = (
            [
                Buffer.floats(at, *pairs, *shape)
                for at, shape in zip(a, spec.pair_shapes, strict=True)
            ]
            for a in (weights, totals)
        )

        self._scratch = scratch = Scratch(scratch_address, sum(pairs) * spec.entries)
        self._window = window_stage(spec)(spec, self._children, scratch, backward)
        self._router = Router(spec, self._children, self._group, scratch)
        kept = (self._group, self._children) if backward else (1, 1)
        self._filtered = scratch.vectors(*kept, vector_count(spec.entries) * LANES)
        self._column_scales = scratch.vectors(*kept, spec.pose_size)
        self._capsules = scratch.vectors(self._group, spec.output_entries)
        self._coordinates = scratch.vectors(2)

    def run(self) -> Int:
        with self._scratch.opened():
            for tile in tiles(self._output, *self._rows):
                self._run_tile(tile)
        return self._scratch.size

    def _run_tile(self, tile: Tile) -> None:
        self._coordinates.store(tile.coordinates(self._output))
        for source in self._arguments.sources(self._source_count):
            self._window.gather(tile, source)
        for first in loop(0, self._output.types, self._group):
            for child in loop(self._children):
                for parent in loop(self._group):
                    self._cast_votes(child, first, parent)
            self._router.route(self._group)
            (self._backpropagate if self._backward else self._emit)(tile, first)
        if self._backward:
            for source in self._arguments.sources(self._source_count):
                self._window.scatter(tile, source)

    def _pair(self, child: Int, first: Int, parent: Int) -> tuple[Buffer, Buffer, Votes]:
        """A pair's window, its filtered entries and its votes stage."""
        weights = Weights(*(buffer[child, first + parent] for buffer in self._weights))
        slot = (parent, child) if self._backward else (0, 0)
        filtered, scales = self._filtered[slot], self._column_scales[slot]
        votes = Votes(self._spec, weights, filtered, scales, self._coordinates)
        return weights.window, filtered, votes

    def _cast_votes(self, child: Int, first: Int, parent: Int) -> None:
        taps, filtered, votes = self._pair(child, first, parent)
        self._window.filter(child, taps, filtered)
        votes.cast(self._router.votes[parent, child], keep=self._backward)

    def _emit(self, tile: Tile, first: Int) -> None:
        pixels = tile.pixels(self._output, self._scratch.discard, self._spec.output_entries)
        for parent in loop(self._group):
            self._router.output(parent, self._capsules[0])
            store_across(self._output.capsules(pixels, first + parent), self._capsules[0])

    def _backpropagate(self, tile: Tile, first: Int) -> None:
        pixels = tile.pixels(self._output, self._scratch.zeros, self._spec.output_entries)
        for parent in loop(self._group):
            load_across(self._output.capsules(pixels, first + parent), self._capsules[parent])
        self._router.backpropagate(self._group, self._capsules)
        for child in loop(self._children):
            for parent in loop(self._group):
                taps, filtered, votes = self._pair(child, first, parent)
                totals = Weights(*(buffer[child, first + parent] for buffer in self._totals))
                votes.backpropagate(partial(self._router.vote_gradient, parent, child), totals)
                fence()
                self._window.backpropagate(child, taps, filtered, totals.window)
