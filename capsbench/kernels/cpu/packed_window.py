"""The forward pass's window stage, which leaves no lane empty.

A capsule's entries fill only 41 of three vectors' 48 lanes. Here all the capsules of a pixel are
cut into runs as one row, so a run may hold the end of one child and the start of the next.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from capsbench.kernels.cpu.blocks import vector_count
from capsbench.kernels.cpu.filtering import Filtering, Group, InMemory
from capsbench.kernels.cpu.lookahead import Lookahead
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import LANES, Block, Int, branches, loop, when, where
from capsbench.kernels.cpu.tiles import Scratch, Source, Tile
from capsbench.kernels.spec import LayerSpec


class Run(NamedTuple):
    number: Int
    first_entry: Int
    """Counted through all children."""


class PackedWindow(Filtering):
    """For capsules that fill a vector or more, so that no run holds parts of three."""

    def __init__(
        self, spec: LayerSpec, children: Int, parents: Int, group: Int, scratch: Scratch
    ) -> None:
        super().__init__(spec)
        self._zeros = scratch.zeros
        self.fetches = children * spec.input_entries // LANES
        """How often `filter` lets the lookahead fetch, for each parent."""
        self._most_runs = children * vector_count(spec.input_entries)
        # All runs share one ring of blocks. A run's newest block replaces the oldest of the run
        # before it, which is still in the first-level cache, unless a further group needs that one.
        self._spacing = group.within(parents).choose(self.margin + 1, self.margin)
        slots = self._most_runs * self._spacing + 1
        self._ring = scratch.vectors(slots, self._points * self._step | 1)
        self._filtered = scratch.vectors(group, children * spec.input_entries)

    def start(self) -> None:
        """There are no gradients to zero."""

    def _block(self, run: Int, number: Int) -> Buffer:
        slot = (number + (self._most_runs - run) * self._spacing) % self._ring.shape[0]
        return self._ring[slot].reshape(self._points, self._step)

    def _runs(self, tile: Tile, source: Source, gathers: Int) -> Iterator[Run]:
        """Loop over a source's runs. If it `gathers`, each gets its newest block just in time."""
        size, newest = self._spec.input_entries, self._number(tile)
        left, floats = self._corner(tile, newest)[1], source.image.types * size
        columns = [
            self._pixels(tile, source.image, left + x, self._zeros) for x in range(self._step)
        ]
        for start in loop(0, floats, LANES):
            number = source.first_child * vector_count(size) + start // LANES
            # The last run overlaps the one before it, and so reads nothing beyond the pixel.
            start = start.at_most(floats - LANES)
            with when(gathers):
                block = self._block(number, newest)
                for column, pixels in enumerate(columns):
                    self._gather_column([_run_at(pixel, start) for pixel in pixels], block, column)
            yield Run(number, source.first_child * size + start)

    def gather(self, tile: Tile, source: Source) -> None:
        """Only in the margin. For other tiles, `filter` gathers."""
        with when(in_margin := self._number(tile).within(self.margin)):
            for _ in self._runs(tile, source, in_margin):
                pass

    def filter(
        self, tile: Tile, sources: Iterable[Source], group: Group, taps: Buffer, ahead: Lookahead
    ) -> None:
        size = self._spec.input_entries
        for source in sources:
            for run in self._runs(tile, source, group.first.within(1)):
                patch = [self._block(run.number, number) for number in self._numbers(tile)]
                child = run.first_entry // size
                child_lanes = (child + 1) * size - run.first_entry
                for is_shared in branches(child_lanes.within(LANES)):
                    children = [child, child + 1] if is_shared else [child]
                    for parent in loop(group.parents):
                        ahead.fetch()
                        windows = [group.of(taps, each)[parent] for each in children]
                        entries = _run_at(self._filtered[parent], run.first_entry)
                        self._filter_run(patch, partial(_taps_at, windows, child_lanes), entries)

    def filtered(self, child: Int, parent: Int, taps: Buffer) -> InMemory:
        """With a scalar pose, the view starts early. The pose's other entries are never read."""
        spec = self._spec
        start = (child + 1) * spec.input_entries - spec.entries
        return InMemory(self._filtered[parent, start].reshape(spec.entries), spec)


def _run_at(entries: Buffer, start: Int) -> Buffer:
    return entries.reshape(-1)[start].reshape(LANES)


def _taps_at(windows: list[Buffer], child_lanes: Int, point: int) -> Block:
    """One child's taps, or after the first `child_lanes` those of the next child."""
    taps, *following = (window[point].load() for window in windows)
    if not following:
        return taps
    return [
        where(range(LANES), "<", child_lanes, *pair) for pair in zip(taps, *following, strict=True)
    ]
