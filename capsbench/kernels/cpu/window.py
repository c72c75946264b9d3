"""The window stage: filter a child's entries over one tile, and send gradients back.

It works for a group of parents at once, which share the child while it is in the cache.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from capsbench.kernels.cpu.blocks import (
    add_lane_sums,
    transpose,
    vector_count,
)
from capsbench.kernels.cpu.lookahead import Lookahead
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import LANES, Block, Index, Int, Vector, fence, loop
from capsbench.kernels.cpu.tiles import (
    TILE_COLUMNS,
    TILE_ROWS,
    Image,
    Region,
    Scratch,
    Source,
    Tile,
    of_type,
)
from capsbench.kernels.cpu.winograd import Axis, Transform, winograd
from capsbench.kernels.spec import LayerSpec


class SlidingWindow:
    """Filters with entries as the lanes, which makes every stride and border an aligned load.

    The sums for a tile's pixels fill one square of registers, whose transpose has pixels as the
    lanes, as votes and routing need.

    A patch holds each column of inputs at Winograd's points. It is a ring of blocks of columns,
    and a tile gathers only the one block that the tile before it did not need.
    """

    adds_gradients = True
    """Rows of tiles share inputs, so the sources' gradients must start at zero."""

    def __init__(
        self, spec: LayerSpec, children: Int, group: Int, scratch: Scratch, backward: bool
    ) -> None:
        self._spec, self._scratch, self._backward = spec, scratch, backward
        self._rows, self._columns = Axis(spec, TILE_ROWS), Axis(spec, TILE_COLUMNS)
        self._winograd, self._runs = winograd(spec, TILE_ROWS), vector_count(spec.input_entries)
        self.fetches = self._runs
        """How often `filter` lets the lookahead fetch, for each parent."""
        self._points, step = len(self._winograd.taps.matrix), self._columns.step
        self.margin = (self._columns.inputs - 1) // step
        """The tiles before a row's first that fill the ring, and after its last that empty it."""
        self._unused = (self.margin + 1) * step - self._columns.inputs
        self._block = (self._points, self._runs, step)
        # An odd length spreads the blocks over the cache's sets.
        shape = (children, self.margin + 1, self._points * self._runs * step | 1)
        self._inputs = scratch.vectors(*shape)
        self._gradients = scratch.vectors(*shape) if backward else self._inputs
        self._outer = scratch.vectors(self._points, self._runs, TILE_COLUMNS)
        self._filtered = scratch.vectors(group, children, spec.entries)
        self._tap_sums = scratch.vectors(self._points, spec.window)

    @staticmethod
    def taps(spec: LayerSpec) -> Transform:
        """What turns a window into the taps that the stage reads."""
        return winograd(spec, TILE_ROWS).taps

    def start(self) -> None:
        """Zero the gradients. From then on, `scatter` leaves zeros behind."""
        for index in loop(math.prod(self._gradients.shape)) if self._backward else ():
            self._gradients.reshape(-1)[index].store(0)

    def _number(self, tile: Tile) -> Int:
        """Of the tile's newest block, counted from the row's start."""
        return (tile.left + self.margin * TILE_COLUMNS) // TILE_COLUMNS

    def _slot(self, patches: Buffer, child: Int, number: Int) -> Buffer:
        return patches[child, number % (self.margin + 1)].reshape(*self._block)

    def _patch(self, patches: Buffer, child: Int, tile: Tile) -> list[Buffer]:
        """The tile's blocks, from left to right."""
        newest = self._number(tile)
        return [self._slot(patches, child, newest + 1 + k) for k in range(self.margin + 1)]

    def _cells(self, patch: list[Buffer], point: Index, run: Index) -> list[Buffer]:
        columns = range(self._columns.step)
        return [block[point, run, x] for block in patch for x in columns][self._unused :]

    def _corner(self, tile: Tile, number: Int) -> tuple[Int, Int]:
        """The y and x in the input at which a block starts."""
        top = tile.top // TILE_ROWS * self._rows.step + self._rows.first
        return top, number * self._columns.step + (self._columns.first - self._unused)

    def regions(self, tile: Tile) -> tuple[Region, Region]:
        """What a tile gathers from, with the margin before a row's first, and scatters to."""
        number, rows, step = self._number(tile), self._rows.inputs, self._columns.step
        (top, left), starts_row = self._corner(tile, number), tile.left.within(1)
        start = starts_row.choose(0, left)
        inputs = Region(tile.sample, top, start, rows, left + step - start)
        return inputs, Region(tile.sample, *self._corner(tile, number - self.margin), rows, step)

    def _block_columns(self, tile: Tile, number: Int) -> Iterator[tuple[Int, Int]]:
        """Loop over a block's columns, each with its x in the input."""
        left = self._corner(tile, number)[1]
        for column in loop(number.within(1).choose(self._unused, 0), self._columns.step):
            yield column, left + column

    def _pixels(self, tile: Tile, image: Image, x: Int, outside: Int) -> list[Buffer]:
        top = self._corner(tile, Int.of(0))[0]
        rows, entries = range(self._rows.inputs), self._spec.input_entries
        return [image.pixel(tile.sample, top + y, x, outside, entries) for y in rows]

    def gather(self, tile: Tile, source: Source) -> None:
        for column, x in self._block_columns(tile, number := self._number(tile)):
            pixels = self._pixels(tile, source.image, x, self._scratch.zeros)
            for index in loop(source.image.types):
                capsules = of_type(pixels, index)
                inputs = self._slot(self._inputs, source.first_child + index, number)
                for run in range(self._runs):
                    values = [_run(capsule, run).load_lanes()[0] for capsule in capsules]
                    for point, value in enumerate(self._winograd.inputs.to_points(values)):
                        inputs[point, run, column].store(value)

    def scatter(self, tile: Tile, source: Source) -> None:
        """Move the oldest block's gradient, which no later tile changes, to the source's."""
        for column, x in self._block_columns(tile, number := self._number(tile) - self.margin):
            pixels = self._pixels(tile, source.gradient, x, self._scratch.discard)
            for index in loop(source.image.types):
                capsules = of_type(pixels, index)
                block = self._slot(self._gradients, source.first_child + index, number)
                for run in range(self._runs):
                    cells = [block[point, run, column] for point in range(self._points)]
                    values = [cell.load() for cell in cells]
                    rows = self._winograd.inputs.from_points(values.__getitem__)
                    for cell in cells:
                        cell.store(0)
                    for capsule, value in zip(capsules, rows, strict=True):
                        if value is not None:
                            _run(capsule, run).add_lanes([value])

    def _links(self) -> list[tuple[int, int, int]]:
        """Along x: an input, an output that reads it, and the tap between them."""
        return sorted((x, *key) for key, x in self._columns.reads.items())

    def _products(self, patch: list[Buffer], run: int, taps: Buffer, point: int) -> Block:
        fence()
        cells, weights = self._cells(patch, point, run), taps[point].load()
        sums = np.full(TILE_COLUMNS, Vector.of(0))
        for x, output, tap in sorted(self._links(), key=lambda link: link[2]):
            sums[output] += cells[x].load() * weights[tap]
        return sums

    def filter(self, tile: Tile, child: Int, parents: Int, taps: Buffer, ahead: Lookahead) -> None:
        """`taps` are the child's, by parent of the group."""
        patch = self._patch(self._inputs, child, tile)
        for run in range(self._runs):
            for parent in loop(parents):
                ahead.fetch()
                products = partial(self._products, patch, run, taps[parent])
                sums = np.ravel(self._winograd.outputs.from_points(products))
                entries = _run(self._windowed(parent, child), run)
                entries.store(transpose(sums)[: entries.shape[0]])

    def _windowed(self, parent: Int, child: Int) -> Buffer:
        """The filtered entries that the inputs have, which are the last ones."""
        spec = self._spec
        return self._filtered[parent, child, spec.entries - spec.input_entries : spec.entries]

    def filtered(self, child: Int, parent: Int, taps: Buffer) -> "_InMemory":
        return _InMemory(self._filtered[parent, child], self._spec)

    def backpropagate(
        self, tile: Tile, child: Int, parents: Int, taps: Buffer, totals: Buffer, place: slice
    ) -> None:
        """From the filtered entries' gradient, add to the child's, and to the taps' `place`."""
        inputs, gradients = (self._patch(p, child, tile) for p in (self._inputs, self._gradients))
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
                for index in range(self._runs):
                    cells, targets = (self._cells(p, at, index) for p in (inputs, gradients))
                    values = self._outer[at, index].load()
                    for x, (cell, target) in enumerate(zip(cells, targets, strict=True)):
                        value, gradient = cell.load(), target.load()
                        for _, output, tap in (link for link in self._links() if link[0] == x):
                            sums[tap] += value * values[output]
                            gradient += values[output] * weights[tap]
                        target.store(gradient)
                    fence()
                self._tap_sums[at].store(sums)
            add_lane_sums(totals[parent, place], self._tap_sums.load())


def _run(capsule: Buffer, run: int) -> Buffer:
    """The entries that share a vector."""
    return capsule[run * LANES : (run + 1) * LANES]


class _InMemory(NamedTuple):
    """Filtered entries, which their gradients replace."""

    entries: Buffer
    spec: LayerSpec
    factor: int = 1

    def _place(self, entry: Index) -> Index | None:
        """A scalar pose is stored as the diagonal's last entry, and is 0 off the diagonal."""
        if not self.spec.scalar_pose or isinstance(entry, Int) or entry >= self.spec.pose.stop:
            return entry
        return None if entry % (self.spec.pose_size + 1) else self.spec.pose.stop - 1

    def load(self, entry: Index) -> Block:
        return 0 if (place := self._place(entry)) is None else self.entries[place].load()

    def take_gradient(self, entry: Index, gradient: Vector) -> None:
        if self._place(entry) is not None:
            self.entries[entry].store(gradient)

    def tap_sums(self) -> list[Vector]:
        return []
