"""The votes stage: treat the pose and transform both matrices, for one pair over one tile."""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import Block, Index, Vector, fence, rolled
from capsbench.kernels.spec import COLUMN_EPSILON, LayerSpec, Weights

ROWS_AT_ONCE = 3


def multiply(left_row: Callable[[int], Block], right: Buffer, product: Buffer) -> None:
    """Store left @ right, with as few rows of `left` at a time as leave registers to spare."""
    size = right.shape[0]
    for first in range(0, size, ROWS_AT_ONCE):
        left = np.array([left_row(row) for row in range(size)[first : first + ROWS_AT_ONCE]])
        for column in range(size):
            factors = (right[row, column].load() for row in range(size))
            for row, value in enumerate(_weighted_sum(left.T, factors), first):
                product[row, column].store(value)
        fence()


def _weighted_sum(rows: Block, factors: Iterable[Vector]) -> Block:
    """One factor at a time, which leaves the most registers to `rows`."""
    return sum(row * factor for row, factor in zip(rows, factors, strict=True))


class Filtered(Protocol):
    """A pair's filtered entries."""

    @property
    def factor(self) -> Block:
        """What `load` leaves to be multiplied, since a pose's column is scaled anyway."""

    def load(self, entry: Index) -> Block: ...

    def take_gradient(self, entry: Index, gradient: Vector) -> None:
        """The entry is not loaded after this."""

    def tap_sums(self) -> list[Vector]:
        """In the end, the taps' gradients by lane, unless the window stage finds them itself."""


class Votes:
    def __init__(
        self,
        spec: LayerSpec,
        weights: Weights[Buffer],
        filtered: Filtered,
        column_scales: Buffer,
        coordinates: Buffer,
    ) -> None:
        self._spec, self._weights, self.filtered = spec, weights, filtered
        self._column_scales, self._coordinates = column_scales, coordinates
        entries = np.arange(spec.entries)
        self._pose = entries[spec.pose].reshape(spec.pair_shapes.pose)
        self._appearance = entries[spec.appearance].reshape(spec.pair_shapes.appearance)

    def _load(self, entries: np.ndarray) -> Block:
        return np.array([self.filtered.load(e) for e in entries.flat]).reshape(entries.shape)

    def _give(self, entries: np.ndarray, gradients: Block) -> None:
        for entry, gradient in zip(entries, gradients, strict=True):
            self.filtered.take_gradient(entry, gradient)

    def _with_coordinates(self, entries: Block, index: Index, treatment: str) -> Block:
        """Add x and y to the start of a matrix's last column or row, under that treatment."""
        if self._spec.pose_treatment != treatment:
            return entries
        return np.array([*(entries[:2] + self._coordinates[index].load()), *entries[2:]])

    def _pose_weights(self, row: Index) -> Block:
        return self._with_coordinates(self._weights.pose[row].load(), row, "original")

    def cast(self, votes: Buffer) -> None:
        """Store the votes, and the scales of the pose's columns."""
        spec, factor = self._spec, self.filtered.factor
        if spec.scales_pose:
            # The roots take long, so the appearance is transformed meanwhile.
            squares: Block = sum(row * row for row in self._load(self._pose))
            squares = squares * (factor * factor) + COLUMN_EPSILON
            self._column_scales.store([each.inverse_sqrt() for each in squares])
        fence()
        bias, product = self._weights.bias.load(), votes[spec.appearance]
        multiply(
            lambda row: self._load(self._appearance[row]) * factor + bias,
            self._weights.appearance,
            product.reshape(*self._appearance.shape),
        )
        columns = [self._pose_column(index)[1] for index in range(spec.pose_size)]
        transformation = np.array([self._pose_weights(row) for row in range(len(columns))])
        for index, factors in enumerate(transformation.T):
            for entry, value in zip(
                self._pose.T[index], _weighted_sum(columns, factors), strict=True
            ):
                votes[entry].store(value)

    def _pose_column(self, index: Index) -> tuple[Block, Block]:
        """As scaled, and also with the coordinates."""
        scale = self._column_scales[index].load() if self._spec.scales_pose else 1
        column = self._load(self._pose[:, 0] + index) * (scale * self.filtered.factor)
        return column, self._with_coordinates(column, index, "scale_coordinates")

    def backpropagate(self, outer: Callable[[slice], Block], sums: Weights[Buffer]) -> None:
        """`outer` gives the gradient of some of the vote's entries. `sums` gets the weights'."""
        spec = self._spec
        self._pose_back(outer(spec.pose).reshape(self._pose.shape), sums.pose)
        fence()
        self._appearance_back(outer(spec.appearance).reshape(self._appearance.shape), sums)

    def _pose_back(self, outer: Block, sums: Buffer) -> None:
        # A scalar pose's zeros drop out only where the index is a constant.
        for index in (range if self._spec.scalar_pose else rolled)(len(outer)):
            column, treated = self._pose_column(index)
            sums.reshape(*outer.shape)[index].store(_weighted_sum(outer, treated))
            gradient = _weighted_sum(outer.T, self._pose_weights(index))
            if self._spec.scales_pose:
                gradient = gradient - column * (column @ gradient)
                gradient = gradient * self._column_scales[index].load()
            self._give(self._pose[:, 0] + index, gradient)

    def _appearance_back(self, outer: Block, sums: Weights[Buffer]) -> None:
        weights, bias = self._weights.appearance, self._weights.bias
        for index in rolled(len(outer)):
            entries = map(self.filtered.load, self._appearance[:, 0] + index)
            column = (entry * self.filtered.factor + bias.load() for entry in entries)
            sums.appearance.reshape(*outer.shape)[index].store(_weighted_sum(outer, column))
        sums.bias.store(0)
        for index in rolled(len(outer)):
            factors = (weights[index, column].load() for column in range(len(outer)))
            self._give(self._appearance[:, 0] + index, gradient := _weighted_sum(outer.T, factors))
            sums.bias.add(gradient.sum())
