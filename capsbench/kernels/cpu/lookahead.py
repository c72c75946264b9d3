"""Fetch the next tile's pixels from main memory, a few at a time, while this tile is computed.

Fetching them all at once would stall the core, which can wait for only so many cache lines.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from capsbench.kernels.cpu.memory import CACHE_LINE_BYTES, Buffer
from capsbench.kernels.cpu.simd import LANES, Counter, Index, loop, when
from capsbench.kernels.cpu.tiles import TILE_COLUMNS, Image, Region, Scratch, Tile

CHUNK_BYTES = 4 * CACHE_LINE_BYTES


class Lookahead:
    """A queue of chunks of memory. Each is an address, and the bytes from one tile to the next."""

    def __init__(self, scratch: Scratch, most_chunks: Index) -> None:
        self._queue, self._capacity = scratch.reserve(4 * most_chunks // LANES + 1), most_chunks
        self._added, self._fetched, self._share, self._moves = (Counter() for _ in range(4))

    @contextmanager
    def aimed_at(self, tile: Tile, calls: Index) -> Iterator[None]:
        """Let this many `calls` of `fetch` empty the queue, to which the block adds the regions.

        The block runs only for a row's first two tiles. After those, the same chunks move along.
        """
        self._moves.store(self._moves.load() + 1)
        self._fetched.store(0)
        with when(tile.left.within(2 * TILE_COLUMNS)):
            self._moves.store(0)
            self._added.store(0)
            yield
            self._share.store((self._added.load() + calls - 1) // calls)

    def add(self, image: Image, region: Region) -> None:
        corner = image.address + region.sample * image.batch_bytes + region.left * image.pixel_bytes
        for offset in loop(0, width := region.columns * image.pixel_bytes, CHUNK_BYTES):
            for row in loop(region.rows):
                place = self._added.load().at_most(self._capacity - 1)
                self._queue.write(2 * place, corner + (region.top + row) * image.row_bytes + offset)
                self._queue.write(2 * place + 1, width)
                self._added.store(place + 1)

    def fetch(self) -> None:
        start = self._fetched.load()
        self._fetched.store(stop := (start + self._share.load()).at_most(self._added.load()))
        for place in loop(start, stop):
            address, step = self._queue.read(2 * place), self._queue.read(2 * place + 1)
            Buffer.floats(address + self._moves.load() * step, CHUNK_BYTES // 4).prefetch()
