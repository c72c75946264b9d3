"""Tiles of pixels, and the tensors and scratch memory that a kernel reaches them through."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import LANES, Index, Int, Vector, loop, when

TILE_ROWS = 4
TILE_COLUMNS = LANES // TILE_ROWS
TILE_PIXELS = list(np.ndindex(TILE_ROWS, TILE_COLUMNS))
VECTOR_BYTES = 4 * LANES


class Image(NamedTuple):
    """A tensor (batch, height, width, types, entries) whose pixels are each contiguous."""

    address: Any
    height: Any
    width: Any
    types: Any
    batch_bytes: Any
    row_bytes: Any
    pixel_bytes: Any

    def pixel(self, sample: Int, y: Int, x: Int, outside: Int, entries: int) -> Buffer:
        """The pixel's capsules, or the memory at `outside` when it lies beyond the border."""
        offset = sample * self.batch_bytes + y * self.row_bytes + x * self.pixel_bytes
        inside = y.within(self.height) & x.within(self.width)
        return Buffer.floats(inside.choose(self.address + offset, outside), self.types, entries)


def of_type(pixels: list[Buffer], kind: Int) -> list[Buffer]:
    """One capsule of each pixel. Lanes that share a pixel share its capsule."""
    capsules = {pixel: pixel[kind] for pixel in dict.fromkeys(pixels)}
    return [capsules[pixel] for pixel in pixels]


class Region(NamedTuple):
    """A rectangle of pixels. It may reach beyond its image."""

    sample: Int
    top: Int
    left: Int
    rows: int
    columns: Index


class Source(NamedTuple):
    """One of the tensors whose types, joined, are a layer's children."""

    image: Image
    gradient: Image
    first_child: Int


class Arguments:
    """Reads a kernel's arguments in the order in which the launcher lists them."""

    def __init__(self, address: Int) -> None:
        self._address, self._taken = address, 0

    def take(self, count: int) -> list[Int]:
        self._taken += count
        return [self._address.read(index) for index in range(self._taken - count, self._taken)]

    def image(self) -> Image:
        return Image(*self.take(len(Image._fields)))

    def sources(self, count: Int) -> Iterator[Source]:
        """Loop over the sources that end the list."""
        start, size = self._address + 8 * self._taken, 8 * (2 * len(Image._fields) + 1)
        for index in loop(count):
            row = Arguments(start + size * index)
            yield Source(row.image(), row.image(), *row.take(1))


class Scratch:
    """Hands out consecutive buffers of a thread's working memory."""

    def __init__(self, address: Int, widest_pixel: Index) -> None:
        self._start = self._end = address
        self._pixel_vectors = (widest_pixel + (LANES - 1)) // LANES
        # Pixels beyond the border are read from `zeros` and written to `discard`.
        self.zeros, self.discard = (self.reserve(self._pixel_vectors) for _ in range(2))

    def reserve(self, vectors: Index) -> Int:
        address, self._end = self._end, self._end + vectors * VECTOR_BYTES
        return address

    def vectors(self, *shape: Any) -> Buffer:
        return Buffer.vectors(self.reserve(math.prod(shape)), *shape)

    def floats(self, *shape: Any) -> Buffer:
        return Buffer.floats(self.reserve(math.prod(shape) // LANES + 1), *shape)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """The block that uses the buffers. It is skipped at address 0, which asks for `size`."""
        with when(Int.of(0).within(self._start)):
            for index in loop(self._pixel_vectors):
                Buffer.vectors(self.zeros, self._pixel_vectors)[index].store(0)
            yield

    @property
    def size(self) -> Int:
        return self._end - self._start


@dataclass(frozen=True)
class Tile:
    sample: Int
    top: Int
    left: Int

    def pixels(self, image: Image, outside: Int, entries: int, shrink: int = 1) -> list[Buffer]:
        """For each lane, its pixel in an image that is `shrink` times smaller than the output."""
        places = [(y // shrink, x // shrink) for y, x in TILE_PIXELS]
        top, left = self.top // shrink, self.left // shrink
        found = {
            (y, x): image.pixel(self.sample, top + y, left + x, outside, entries)
            for y, x in dict.fromkeys(places)
        }
        return [found[place] for place in places]

    def following(self, image: Image) -> "Tile":
        """The next in its row, or else the first of the next row."""
        in_row = (left := self.left + TILE_COLUMNS).within(image.width)
        top = in_row.choose(self.top, self.top + TILE_ROWS)
        return Tile(self.sample, top, in_row.choose(left, 0))

    def region(self, shrink: int = 1) -> Region:
        """Its pixels, in an image that is `shrink` times smaller than the output."""
        top, left = self.top // shrink, self.left // shrink
        return Region(self.sample, top, left, TILE_ROWS // shrink, TILE_COLUMNS // shrink)

    def coordinates(self, image: Image) -> tuple[Vector, Vector]:
        """Each lane's x / width and y / height."""
        rows, columns = zip(*TILE_PIXELS, strict=True)
        x, y = Vector.of(self.left) + columns, Vector.of(self.top) + rows
        return x / Vector.of(image.width), y / Vector.of(image.height)


def tile_rows(height: Any) -> Any:
    return (height + (TILE_ROWS - 1)) // TILE_ROWS


def tiles(
    image: Image, first_row: Int, stop_row: Int, *, before: int = 0, after: int = 0
) -> Iterator[Tile]:
    """Loop over a range of rows of tiles, which are numbered through the whole batch.

    Each row has `before` and `after` further tiles, beyond the image's borders.
    """
    per_sample = tile_rows(image.height)
    for row in loop(first_row, stop_row):
        for left in loop(-before * TILE_COLUMNS, image.width + after * TILE_COLUMNS, TILE_COLUMNS):
            yield Tile(row // per_sample, row % per_sample * TILE_ROWS, left)
