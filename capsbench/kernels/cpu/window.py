"""The window stage that keeps each child in runs of its own, as the backward pass needs."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from capsbench.kernels.cpu.blocks import add_lane_sums, transpose, vector_count
from capsbench.kernels.cpu.filtering import Filtering, Group, InMemory
from capsbench.kernels.cpu.lookahead import Lookahead
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import LANES, Int, Vector, fence, loop
from capsbench.kernels.cpu.tiles import TILE_COLUMNS, TILE_ROWS, Scratch, Source, Tile, of_type
from capsbench.kernels.spec import LayerSpec


class SlidingWindow(Filtering):
    """Each child has a ring of blocks of its inputs, and one of their gradients."""

    def __init__(
        self, spec: LayerSpec, children: Int, group: Int, scratch: Scratch, backward: bool
    ) -> None:
        super().__init__(spec)
        self._children, self._scratch, self._backward = children, scratch, backward
        self._runs = vector_count(spec.input_entries)
        self.fetches = children * self._runs
        """How often `filter` lets the lookahead fetch, for each parent."""
        # An odd length spreads the blocks over the cache's sets.
        shape = (children, self.margin + 1, self._runs * self._points * self._step | 1)
        self._inputs = scratch.vectors(*shape)
        self._gradients = scratch.vectors(*shape) if backward else self._inputs
        self._outer = scratch.vectors(self._points, self._runs, TILE_COLUMNS)
        self._filtered = scratch.vectors(group, children, spec.entries)
        self._tap_sums = scratch.vectors(self._points, spec.window)

    def start(self) -> None:
        """Zero the gradients. From then on, `scatter` leaves zeros behind."""
        if self._backward:
            for index in loop(math.prod(self._gradients.shape)):
                self._gradients.reshape(-1)[index].store(0)

    def _blocks(self, rings: Buffer, child: Int, number: Int) -> list[Buffer]:
        """A child's blocks with this number, by run. They are interleaved, point by point."""
        slot = rings[child, number % (self.margin + 1)]
        row = self._runs * self._step
        return [slot[start].reshape(self._points, row) for start in range(0, row, self._step)]

    def _patches(self, rings: Buffer, child: Int, tile: Tile) -> list[list[Buffer]]:
        """A child's patches, by run."""
        blocks = [self._blocks(rings, child, number) for number in self._numbers(tile)]
        return [[each[run] for each in blocks] for run in range(self._runs)]

    def _block_columns(self, tile: Tile, number: Int) -> Iterator[tuple[Int, Int]]:
        """Loop over a block's columns, each with its x in the input."""
        left = self._corner(tile, number)[1]
        for column in loop(number.within(1).choose(self._unused, 0), self._step):
            yield column, left + column

    def gather(self, tile: Tile, source: Source) -> None:
        for column, x in self._block_columns(tile, number := self._number(tile)):
            pixels = self._pixels(tile, source.image, x, self._scratch.zeros)
            for index in loop(source.image.types):
                capsules = of_type(pixels, index)
                blocks = self._blocks(self._inputs, source.first_child + index, number)
                for run in range(self._runs):
                    self._gather_column([_run(each, run) for each in capsules], blocks[run], column)

    def scatter(self, tile: Tile, source: Source) -> None:
        """Move the oldest block's gradient, which no later tile changes, to the source's."""
        for column, x in self._block_columns(tile, number := self._number(tile) - self.margin):
            pixels = self._pixels(tile, source.gradient, x, self._scratch.discard)
            for index in loop(source.image.types):
                capsules = of_type(pixels, index)
                blocks = self._blocks(self._gradients, source.first_child + index, number)
                for run in range(self._runs):
                    cells = [blocks[run][point, column] for point in range(self._points)]
                    values = [cell.load() for cell in cells]
                    rows = self._winograd.inputs.from_points(values.__getitem__)
                    for cell in cells:
                        cell.store(0)
                    for capsule, value in zip(capsules, rows, strict=True):
                        if value is not None:
                            _run(capsule, run).add_lanes([value])

    def filter(
        self, tile: Tile, sources: Iterable[Source], group: Group, taps: Buffer, ahead: Lookahead
    ) -> None:
        for child in loop(self._children):
            for run, patch in enumerate(self._patches(self._inputs, child, tile)):
                for parent in loop(group.parents):
                    ahead.fetch()
                    entries = _run(self._windowed(parent, child), run)
                    self._filter_run(patch, group.of(taps, child)[parent].read, entries)

    def _windowed(self, parent: Int, child: Int) -> Buffer:
        """The filtered entries that the inputs have, which are the last ones."""
        spec = self._spec
        return self._filtered[parent, child, spec.entries - spec.input_entries : spec.entries]

    def filtered(self, child: Int, parent: Int, taps: Buffer) -> InMemory:
        return InMemory(self._filtered[parent, child], self._spec)

    def backpropagate(
        self, tile: Tile, child: Int, parents: Int, taps: Buffer, totals: Buffer, place: slice
    ) -> None:
        """From the filtered entries' gradient, add to the child's, and to the taps' `place`."""
        inputs, gradients = (self._patches(r, child, tile) for r in (self._inputs, self._gradients))
        for parent in loop(parents):
            for run in range(self._runs):
                by_entry = _run(self._windowed(parent, child), run).load()
                if self._spec.scalar_pose and not run:
                    pose = self._filtered[parent, child].reshape(*self._spec.pair_shapes.pose)
                    by_entry[0] = pose.load().trace()
                by_pixel = transpose(by_entry)
                rows = by_pixel.reshape(TILE_ROWS, TILE_COLUMNS)
                for point, values in enumerate(self._winograd.outputs.to_points(rows)):
                    self._outer[point, run].store(values)
                fence()
            for at in loop(self._points):
                weights = taps[parent, at].load()
                sums = np.full(len(weights), Vector.of(0))
                for run in range(self._runs):
                    cells, targets = (self._cells(each[run], at) for each in (inputs, gradients))
                    values = self._outer[at, run].load()
                    for x, (cell, target) in enumerate(zip(cells, targets, strict=True)):
                        value, gradient = cell.load(), target.load()
                        for _, output, tap in (link for link in self._links if link[0] == x):
                            sums[tap] += value * values[output]
                            gradient += values[output] * weights[tap]
                        target.store(gradient)
                    fence()
                self._tap_sums[at].store(sums)
            add_lane_sums(totals[parent, place], self._tap_sums.load())


def _run(capsule: Buffer, run: int) -> Buffer:
    return capsule[run * LANES : (run + 1) * LANES]
