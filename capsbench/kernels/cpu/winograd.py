"""Winograd's filtering along one axis of a tile: four outputs of five taps take 8 products, not 20.

Inputs and taps are mapped to the values of two polynomials at a few points, multiplied there, and
the products are mapped to the outputs (Lavin and Gray 2016).
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from capsbench.kernels.cpu.simd import Block
from capsbench.kernels.spec import LayerSpec

# More points would cost precision, so longer windows are filtered in parts.
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
MOST_TAPS = 5


class Axis:
    """Along one axis of a tile, which input each output reads through each tap."""

    def __init__(self, spec: LayerSpec, outputs: int) -> None:
        self.step = outputs // 2 if spec.resample == "up" else outputs * spec.stride
        """The inputs from one tile to the next."""
        reads = {}
        for output, tap in np.ndindex(outputs, spec.window):
            if spec.resample != "up":
                reads[output, tap] = output * spec.stride + tap - spec.padding
            elif (output + spec.padding - tap) % 2 == 0:
                reads[output, tap] = (output + spec.padding - tap) // 2
        self.first = min(reads.values())
        self.reads = {key: read - self.first for key, read in reads.items()}
        self.inputs = max(self.reads.values()) + 1


class Transform:
    """A constant matrix with a row for each point. Opposite points share their arithmetic."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    def _groups(self) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
        """One point or two. Their rows are the sum and the difference of two sparser ones."""
        point = 0
        while point < len(self.matrix):
            row, other = self.matrix[point], self.matrix[min(point + 1, len(self.matrix) - 1)]
            if np.array_equal(abs(row), abs(other)) and 0 < sum(row != other) < sum(row != 0):
                yield range(point, point := point + 2), (row + other) / 2, (row - other) / 2
            else:
                yield range(point, point := point + 1), row, 0 * row

    def to_points(self, values: Block) -> Iterator[Block]:
        for points, even, odd in self._groups():
            shared = _combined(even, values)
            if len(points) == 1:
                yield shared
            else:
                yield shared + (apart := _combined(odd, values))
                yield shared - apart

    def from_points(self, value_at: Callable[[int], Block]) -> list[Block]:
        """The transpose. Each value is used at once, so that few are held in registers."""
        totals: list[Block] = [None] * self.matrix.shape[1]
        for points, even, odd in self._groups():
            first, *rest = map(value_at, points)
            terms = [(even, first + rest[0]), (odd, first - rest[0])] if rest else [(even, first)]
            for row, value in terms:
                for index in np.flatnonzero(row):
                    totals[index] = _added(totals[index], row[index], value)
        return totals


def _added(total: Block, factor: float, value: Block) -> Block:
    term = value if factor == 1 else value * float(factor)
    return term if total is None else total + term


def _combined(row: np.ndarray, values: Block) -> Block:
    total = None
    for index in sorted(np.flatnonzero(row), key=lambda index: row[index] != 1):
        total = _added(total, row[index], values[index])
    return total


class Winograd(NamedTuple):
    """outputs.T @ ((taps @ window) * (inputs @ patch)) filters a patch."""

    inputs: Transform
    taps: Transform
    outputs: Transform


@cache
def winograd(spec: LayerSpec, size: int) -> Winograd:
    axis, parts = Axis(spec, size), []
    for outputs, taps in _plain_filters(spec, size):
        inputs = [axis.reads[outputs[0], tap] for tap in taps]
        inputs += [axis.reads[output, taps[-1]] for output in outputs[1:]]
        places = np.eye(axis.inputs)[inputs], np.eye(spec.window)[taps], np.eye(size)[outputs]
        matrices = _toom_cook(len(outputs), len(taps))
        parts.append([matrix @ place for matrix, place in zip(matrices, places, strict=True)])
    return Winograd(*(Transform(np.vstack(each)) for each in zip(*parts, strict=True)))


def _plain_filters(spec: LayerSpec, size: int) -> Iterator[tuple[list[int], list[int]]]:
    """Split a strided or long window into outputs and taps that each move one input at a time."""
    for phase in range(spec.stride):
        outputs, taps = list(range(size)), list(range(phase, spec.window, spec.stride))
        if spec.resample == "up":
            outputs, taps = outputs[(phase - spec.padding) % 2 :: 2], taps[::-1]
        for start in range(0, len(taps), MOST_TAPS):
            yield outputs, taps[start : start + MOST_TAPS]


def _toom_cook(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three matrices of one plain filter. The last point is infinity."""
    if taps == 1:
        return np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs)
    points = POINTS[: outputs + taps - 2]
    others = [[other for other in points if other != point] for point in points]
    inputs = [[*np.poly(roots)[::-1], 0] for roots in others] + [[*np.poly(points)[::-1]]]
    scales = [
        math.prod(p - root for root in roots) for p, roots in zip(points, others, strict=True)
    ]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return np.array(inputs), powers(taps) / np.array([*scales, 1])[:, None], powers(outputs)
