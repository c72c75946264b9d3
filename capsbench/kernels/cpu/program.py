"""The fused layer's kernel: window, votes and routing, tile by tile, forward or backward.

A tile's children are filtered for a group of parents. Then each parent takes its votes and routes
them, alone or under dynamic routing with all others, so that they stay in the first-level cache.
"""

from collections.abc import Iterator
from functools import partial

from capsbench.kernels.cpu.blocks import add_lane_sums, load_across, store_across
from capsbench.kernels.cpu.filtering import Group
from capsbench.kernels.cpu.lookahead import Lookahead
from capsbench.kernels.cpu.packed_window import PackedWindow
from capsbench.kernels.cpu.routing import Router
from capsbench.kernels.cpu.simd import LANES, Int, fence, loop, when
from capsbench.kernels.cpu.single_tap import SingleTap, is_single_tap
from capsbench.kernels.cpu.tiles import (
    TILE_COLUMNS,
    Arguments,
    Scratch,
    Source,
    Tile,
    of_type,
    tiles,
)
from capsbench.kernels.cpu.votes import Votes
from capsbench.kernels.cpu.weights import PairWeights
from capsbench.kernels.cpu.window import SlidingWindow
from capsbench.kernels.spec import LayerSpec, Weights


def layer_kernel(address: Int, spec: LayerSpec, backward: bool) -> Int:
    """Run a range of tile rows, and return the bytes of scratch memory that this takes."""
    return _Layer(Arguments(address), spec, backward).run()


class _Layer:
    def __init__(self, arguments: Arguments, spec: LayerSpec, backward: bool) -> None:
        self._arguments, self._spec, self._backward = arguments, spec, backward
        scratch_address, *self._rows = arguments.take(3)
        gradients, weights = arguments.take(4 if backward else 0), arguments.take(4)
        self._children, self._group, self._source_count = arguments.take(3)
        # The layer's output, or in the backward pass its gradient.
        self._output = arguments.image()
        pairs = (self._children, self._output.types)
        self._scratch = scratch = Scratch(scratch_address, sum(pairs) * spec.entries)
        self._window: SingleTap | SlidingWindow | PackedWindow
        self._window_back: SingleTap | SlidingWindow
        if is_single_tap(spec):
            self._window = self._window_back = SingleTap(spec, self._children, scratch, backward)
        elif backward or spec.input_entries < LANES:
            sliding = SlidingWindow(spec, self._children, self._group, scratch, backward)
            self._window = self._window_back = sliding
        else:
            self._window = PackedWindow(spec, *pairs, self._group, scratch)
        self._coupled = self._group if spec.routing == "dynamic" else Int.of(1)
        self._router = Router(spec, self._children, self._coupled, scratch, backward)
        self._column_scales = scratch.vectors(self._coupled, self._children, spec.pose_size)
        self._coordinates = scratch.vectors(spec.pose_size, 2)
        self._lookahead = Lookahead(scratch, 4 * sum(pairs) * spec.entries)
        self._pairs = PairWeights(spec, self._window.taps(spec), pairs, weights, gradients, scratch)
        self._lane_sums = scratch.vectors(self._pairs.columns.bias.stop)

    def run(self) -> Int:
        margin, width = self._window.margin, self._output.width
        beyond, after = margin * TILE_COLUMNS, margin if self._backward else 0
        with self._scratch.opened():
            self._window.start()
            self._pairs.start()
            # A pair for each of the pose's columns, of which only the last takes the coordinates.
            last = self._spec.pose_size - 1
            self._coordinates.store(0)
            for tile in tiles(self._output, *self._rows, before=margin, after=after):
                with when((tile.left + beyond).within(width + beyond)):
                    for source in self._sources():
                        self._window.gather(tile, source)
                with when(tile.left.within(width)):
                    self._coordinates[last].store(tile.coordinates(self._output))
                    self._look_ahead(tile)
                    for first in loop(0, self._output.types, self._group):
                        self._run_group(tile, first)
                if self._backward:
                    with when(tile.left.within(width + beyond)):
                        for source in self._sources():
                            self._window_back.scatter(tile, source)
            if self._backward:
                self._pairs.finish()
        return self._scratch.size

    def _sources(self) -> Iterator[Source]:
        return self._arguments.sources(self._source_count)

    def _look_ahead(self, tile: Tile) -> None:
        tile, ahead = tile.following(self._output), self._lookahead
        # For each parent: while filtering, in each pass over its votes, and at its output.
        fetches = self._window.fetches + self._children * (2 if self._backward else 1) + 1
        with ahead.aimed_at(tile, self._output.types * fetches):
            inputs, gradients = self._window.regions(tile)
            for source in self._sources():
                ahead.add(source.image, inputs)
                if self._backward:
                    ahead.add(source.gradient, gradients)
            ahead.add(self._output, tile.region())

    def _run_group(self, tile: Tile, first: Int) -> None:
        group = Group(first, parents := (self._output.types - first).at_most(self._group))
        windows = self._pairs.weights.window
        self._window.filter(tile, self._sources(), group, windows, self._lookahead)
        for start in loop(first, first + parents, self._coupled):
            self._router.route(self._coupled, partial(self._cast, first, start))
            if self._backward:
                self._backpropagate(tile, first, start)
            else:
                self._emit(tile, start)
        if self._backward:
            for child in loop(self._children):
                taps, totals = group.of(windows, child), group.of(self._pairs.totals, child)
                place = self._pairs.columns.window
                self._window_back.backpropagate(tile, child, parents, taps, totals, place)

    def _votes(self, child: Int, first: Int, start: Int, parent: Int) -> Votes:
        """Of a parent counted from `start`, in the group that begins at `first`."""
        weights = Weights(*(buffer[child, start + parent] for buffer in self._pairs.weights))
        filtered = self._window.filtered(child, start + parent - first, weights.window)
        scales = self._column_scales[parent, child]
        return Votes(self._spec, weights, filtered, scales, self._coordinates)

    def _cast(self, first: Int, start: Int, parent: Int, child: Int) -> None:
        self._lookahead.fetch()
        self._votes(child, first, start, parent).cast(self._router.votes[parent, child])

    def _emit(self, tile: Tile, start: Int) -> None:
        pixels = tile.pixels(self._output, self._scratch.discard, self._spec.output_entries)
        for parent in loop(self._coupled):
            self._lookahead.fetch()
            store_across(of_type(pixels, start + parent), partial(self._router.output, parent))

    def _backpropagate(self, tile: Tile, first: Int, start: Int) -> None:
        pixels = tile.pixels(self._output, self._scratch.zeros, self._spec.output_entries)
        for parent in loop(self._coupled):
            self._lookahead.fetch()
            outer = self._router.outer[parent, 0 : self._spec.output_entries]
            load_across(of_type(pixels, start + parent), outer)
        self._router.backpropagate(self._coupled)
        sums = Weights(*(self._lane_sums[place] for place in self._pairs.columns))
        for parent in loop(self._coupled):
            for child in loop(self._children):
                self._lookahead.fetch()
                votes = self._votes(child, first, start, parent)
                votes.backpropagate(partial(self._router.vote_gradient, parent, child), sums)
                fence()
                by_lane = [*self._lane_sums.load(), *votes.filtered.tap_sums()]
                add_lane_sums(self._pairs.totals[child, start + parent, 0 : len(by_lane)], by_lane)
