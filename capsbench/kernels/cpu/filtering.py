"""What the two sliding-window stages share: where a tile's inputs lie, and how they are filtered.

They filter with entries as the lanes, which makes every stride and border an aligned load. The
entries that share a vector are a run. A run's sums for a tile's pixels fill one square of
registers, whose transpose has pixels as the lanes, as votes and routing need.

A tile's inputs are a patch, which holds each column at Winograd's points. It is made of blocks of
columns, and a tile gathers only the one block that the tile before it did not need.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from capsbench.kernels.cpu.blocks import transpose
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import Block, Index, Int, Vector, fence
from capsbench.kernels.cpu.tiles import TILE_COLUMNS, TILE_ROWS, Image, Region, Tile
from capsbench.kernels.cpu.winograd import Axis, Transform, winograd
from capsbench.kernels.spec import LayerSpec


class Group(NamedTuple):
    """Parents that are filtered together, and so share each child while it is in the cache."""

    first: Int
    parents: Int

    def of(self, by_pair: Buffer, child: Int) -> Buffer:
        """A child's items for these parents."""
        return by_pair[child].after(self.first)


class Filtering:
    def __init__(self, spec: LayerSpec) -> None:
        self._spec, self._winograd = spec, winograd(spec, TILE_ROWS)
        self._rows, self._columns = Axis(spec, TILE_ROWS), Axis(spec, TILE_COLUMNS)
        self._points, self._step = len(self._winograd.taps.matrix), self._columns.step
        self.margin = (self._columns.inputs - 1) // self._step
        """The tiles before a row's first that fill the patch, and after its last that empty it."""
        self._unused = (self.margin + 1) * self._step - self._columns.inputs
        self._links = sorted((x, *key) for key, x in self._columns.reads.items())
        """Along x: an input, an output that reads it, and the tap between them."""

    @staticmethod
    def taps(spec: LayerSpec) -> Transform:
        """What turns a window into the taps that the stage reads."""
        return winograd(spec, TILE_ROWS).taps

    def _number(self, tile: Tile) -> Int:
        """Of the tile's newest block, counted from the row's start."""
        return (tile.left + self.margin * TILE_COLUMNS) // TILE_COLUMNS

    def _numbers(self, tile: Tile) -> list[Int]:
        """Of the tile's blocks, from left to right."""
        return [self._number(tile) - age for age in range(self.margin, -1, -1)]

    def _corner(self, tile: Tile, number: Int) -> tuple[Int, Int]:
        """The y and x in the input at which a block starts."""
        top = tile.top // TILE_ROWS * self._rows.step + self._rows.first
        return top, number * self._step + (self._columns.first - self._unused)

    def regions(self, tile: Tile) -> tuple[Region, Region]:
        """What a tile gathers from, with the margin before a row's first, and scatters to."""
        number, rows, step = self._number(tile), self._rows.inputs, self._step
        (top, left), starts_row = self._corner(tile, number), tile.left.within(1)
        start = starts_row.choose(0, left)
        inputs = Region(tile.sample, top, start, rows, left + step - start)
        return inputs, Region(tile.sample, *self._corner(tile, number - self.margin), rows, step)

    def _pixels(self, tile: Tile, image: Image, x: Int, outside: Int) -> list[Buffer]:
        """One column of a patch."""
        top = self._corner(tile, Int.of(0))[0]
        rows, entries = range(self._rows.inputs), self._spec.input_entries
        return [image.pixel(tile.sample, top + y, x, outside, entries) for y in rows]

    def _gather_column(self, runs: Sequence[Buffer], block: Buffer, column: Index) -> None:
        """From each row's run, fill a column of a block (points, columns)."""
        values = [run.load_lanes()[0] for run in runs]
        for point, value in enumerate(self._winograd.inputs.to_points(values)):
            block[point, column].store(value)

    def _cells(self, patch: Sequence[Buffer], point: Index) -> list[Buffer]:
        return [block[point, x] for block in patch for x in range(self._step)][self._unused :]

    def _filter_run(
        self, patch: Sequence[Buffer], taps_at: Callable[[int], Block], entries: Buffer
    ) -> None:
        def products(point: int) -> Block:
            fence()
            cells, taps = self._cells(patch, point), taps_at(point)
            sums = np.full(TILE_COLUMNS, Vector.of(0))
            for x, output, tap in sorted(self._links, key=lambda link: link[2]):
                sums[output] += cells[x].load() * taps[tap]
            return sums

        sums = np.ravel(self._winograd.outputs.from_points(products))
        entries.store(transpose(sums)[: entries.shape[0]])


class InMemory(NamedTuple):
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
