"""Arithmetic on blocks of vectors, ordered so that independent instructions overlap."""

import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from capsbench.kernels.cpu.simd import LANES, Block, Buffer, Vector

PARALLEL_CHAINS = 4


def vector_count(floats: int) -> int:
    return -(-floats // LANES)


def fold(combine: Callable[[Block, Block], Block], values: Iterable[Block]) -> Block:
    """Reduce as a balanced tree."""
    values = list(values)
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(fold(combine, values[:half]), fold(combine, values[half:]))


def dot(left: Block, right: Block) -> Vector:
    chains = range(min(PARALLEL_CHAINS, len(left)))
    steps = (slice(chain, None, PARALLEL_CHAINS) for chain in chains)
    return fold(operator.add, (left[step] @ right[step] for step in steps))


def _swap_blocks(upper: Vector, lower: Vector, width: int) -> tuple[Vector, Vector]:
    """Exchange the odd blocks of `width` lanes in `upper` with the even ones in `lower`."""
    firsts = [lane + LANES - width if lane & width else lane for lane in range(LANES)]
    return upper.pick(firsts, lower), upper.pick([lane + width for lane in firsts], lower)


def _square(vectors: Iterable[Block]) -> list[Vector]:
    rows = [Vector.of(vector) for vector in vectors]
    return rows + [Vector.of(0)] * (LANES - len(rows))


def transpose(vectors: Iterable[Block]) -> Block:
    """Swap vectors and lanes. Missing vectors count as zero."""
    rows, width = _square(vectors), LANES
    while width := width // 2:
        for row in (row for row in range(LANES) if not row & width):
            rows[row], rows[row + width] = _swap_blocks(rows[row], rows[row + width], width)
    return np.array(rows)


def add_lane_sums(totals: Buffer, vectors: Block) -> None:
    """Add to each float of `totals` the sum over the lanes of its vector."""
    vectors, sums = np.ravel(vectors), []
    for start in range(0, len(vectors), LANES):
        rows = _square(vectors[start : start + LANES])
        while width := len(rows) // 2:
            pairs = (_swap_blocks(rows[row], rows[row + width], width) for row in range(width))
            rows = [first + second for first, second in pairs]
        sums.append(rows[0])
    totals.add_lanes(sums)


def load_across(pixels: Sequence[Buffer], entries: Buffer) -> None:
    """Fill `entries`, which has a pixel in each lane, from each pixel's row of floats."""
    for start in range(0, pixels[0].shape[0], LANES):
        run = slice(start, start + LANES)
        columns = transpose(pixel[run].load_lanes()[0] for pixel in pixels)
        entries[run].store(columns[: entries[run].shape[0]])


def store_across(pixels: Sequence[Buffer], entries: Buffer, add: bool = False) -> None:
    """The inverse of `load_across`."""
    for start in range(0, pixels[0].shape[0], LANES):
        run = slice(start, start + LANES)
        for pixel, row in zip(pixels, transpose(entries[run].load()), strict=True):
            (pixel[run].add_lanes if add else pixel[run].store_lanes)([row])
