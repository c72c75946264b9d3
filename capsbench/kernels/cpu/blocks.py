"""Arithmetic on blocks of vectors, ordered so that independent instructions overlap."""

import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import LANES, Block, Vector

PARALLEL_CHAINS = 4
WIDTHS = [width for width in (1, 2, 4, 8) if width < LANES]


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


def _interleave(upper: Vector, lower: Vector, width: int) -> tuple[Vector, Vector]:
    """Deal out two vectors' blocks of `width` lanes, in the ways that take one instruction each.

    Narrow blocks alternate within each four lanes. Wide ones are parted into even and odd fours.
    """
    if width < 4:
        within = [0, LANES, 1, LANES + 1] if width == 1 else [0, 1, LANES, LANES + 1]
        firsts, apart = [start + lane for start in range(0, LANES, 4) for lane in within], 2
    else:
        firsts, apart = [lane for lane in range(2 * LANES) if not lane & 4], 4
    return upper.pick(firsts, lower), upper.pick([lane + apart for lane in firsts], lower)


def _square(vectors: Iterable[Block]) -> list[Vector]:
    rows = [Vector.of(vector) for vector in vectors]
    return rows + [Vector.of(0)] * (LANES - len(rows))


def transpose(vectors: Iterable[Block]) -> Block:
    """Swap vectors and lanes. Missing vectors count as zero."""
    rows = _square(vectors)
    for width in WIDTHS:
        for row in (row for row in range(LANES) if not row & width):
            rows[row], rows[row + width] = _interleave(rows[row], rows[row + width], width)
    return np.array(rows).reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()


def add_lane_sums(totals: Buffer, vectors: Block) -> None:
    """Add to each float of `totals` the sum over the lanes of its vector."""
    vectors, sums = np.ravel(vectors), []
    for start in range(0, len(vectors), LANES):
        rows = _square(vectors[start : start + LANES])
        for width in WIDTHS:
            pairs = (_interleave(rows[i], rows[i + 1], width) for i in range(0, len(rows), 2))
            rows = [first + second for first, second in pairs]
        sums.append(rows[0])
    totals.add_lanes(sums)


def load_joined(rows: Iterable[Buffer]) -> Vector:
    """Short rows of floats, one after the other in the lanes."""

    def join(first: Vector, second: Vector) -> Vector:
        return first.pick(range(2 * first.ir.type.count), second)

    return fold(join, (row.load_lanes()[0].pick(range(row.shape[0])) for row in rows))


def load_across(pixels: Sequence[Buffer], entries: Buffer) -> None:
    """Fill `entries`, which has a pixel in each lane, from each pixel's row of floats."""
    for start in range(0, pixels[0].shape[0], LANES):
        run = slice(start, start + LANES)
        columns = transpose(pixel[run].load_lanes()[0] for pixel in pixels)
        entries[run].store(columns[: entries[run].shape[0]])


def store_across(pixels: Sequence[Buffer], entries: Callable[[slice], Block]) -> None:
    """The inverse of `load_across`, of entries that are asked for a run at a time.

    A pixel that has several lanes gets their sum.
    """
    for start in range(0, pixels[0].shape[0], LANES):
        run = slice(start, start + LANES)
        rows = transpose(entries(run))
        for pixel in dict.fromkeys(pixels):
            pixel[run].store_lanes([rows[[each is pixel for each in pixels]].sum()])
