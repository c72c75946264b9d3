"""The votes stage: treat the pose and transform both matrices, for one pair over one tile."""

from collections.abc import Callable

import numpy as np

from capsbench.kernels.cpu.blocks import add_lane_sums
from capsbench.kernels.cpu.simd import Block, Buffer, Vector, fence
from capsbench.kernels.spec import COLUMN_EPSILON, LayerSpec, Weights


def multiply(left: Block, right: Buffer, product: Buffer) -> None:
    """Store left @ right, holding `left` in registers and reading `right` a column at a time."""
    for column in range(right.shape[1]):
        factors = np.array([right[row, column].load() for row in range(right.shape[0])])
        for row, value in enumerate(left @ factors):
            product[row, column].store(value)


class Votes:
    """Works on a pair's filtered entries, which the backward pass replaces by their gradients."""

    def __init__(
        self,
        spec: LayerSpec,
        weights: Weights[Buffer],
        filtered: Buffer,
        column_scales: Buffer,
        coordinates: Buffer,
    ) -> None:
        self._spec, self._weights = spec, weights
        self._column_scales, self._coordinates = column_scales, coordinates
        self._pose, self._appearance = self._matrices(filtered)

    def _matrices(self, entries: Buffer) -> tuple[Buffer, Buffer]:
        spec = self._spec
        pose = entries[spec.pose].reshape(*spec.pair_shapes.pose)
        return pose, entries[spec.appearance].reshape(*spec.pair_shapes.appearance)

    def _with_coordinates(self, entries: Block, index: int, treatment: str) -> Block:
        """Add x and y to the start of a matrix's last column or row, under that treatment."""
        if self._spec.pose_treatment != treatment or index != self._spec.pose_size - 1:
            return entries
        return np.array([*(entries[:2] + self._coordinates.load()), *entries[2:]])

    def _pose_weights(self, row: int) -> Block:
        return self._with_coordinates(self._weights.pose[row].load(), row, "original")

    def cast(self, votes: Buffer, keep: bool) -> None:
        """Store the votes, and with `keep` what the backward pass needs."""
        pose_votes, appearance_votes = self._matrices(votes)
        columns = self._pose.load().T
        if self._spec.scales_pose:
            scales = np.array([1 / (COLUMN_EPSILON + c @ c).sqrt() for c in columns])
            columns = columns * scales[:, None]
        appearance_weights, bias = self._weights.appearance, self._weights.bias.load()
        if self._spec.scales_pose and keep:
            self._column_scales.store(scales)
            self._pose.store(columns.T)
        columns = [self._with_coordinates(c, k, "scale_coordinates") for k, c in enumerate(columns)]
        transformation = np.array([self._pose_weights(row) for row in range(len(columns))])
        for row, entries in enumerate(np.transpose(columns)):
            pose_votes[row].store(entries @ transformation)
        multiply(self._appearance.load() + bias, appearance_weights, appearance_votes)

    def backpropagate(self, outer: Callable[[slice], Block], totals: Weights[Buffer]) -> None:
        """`outer` gives the gradient of a range of the vote's entries."""
        spec = self._spec
        self._pose_back(outer(spec.pose).reshape(self._pose.shape), totals.pose)
        fence()
        self._appearance_back(outer(spec.appearance).reshape(self._appearance.shape), totals)

    def _pose_back(self, outer: Block, totals: Buffer) -> None:
        sums = []
        for index in range(self._spec.pose_size):
            cells = [self._pose[row, index] for row in range(self._spec.pose_size)]
            column = np.array([cell.load() for cell in cells])
            sums.append(self._with_coordinates(column, index, "scale_coordinates") @ outer)
            gradient = outer @ self._pose_weights(index)
            if self._spec.scales_pose:
                gradient = gradient - column * (column @ gradient)
                gradient = gradient * self._column_scales[index].load()
            for cell, value in zip(cells, gradient, strict=True):
                cell.store(value)
        add_lane_sums(totals, sums)

    def _appearance_back(self, outer: Block, totals: Weights[Buffer]) -> None:
        sums, bias_sum = [], Vector.of(0)
        for index in range(self._spec.appearance_size):
            cells = [self._appearance[row, index] for row in range(self._spec.appearance_size)]
            column = np.array([cell.load() for cell in cells]) + self._weights.bias.load()
            sums.append(column @ outer)
            gradient = outer @ self._weights.appearance[index].load()
            bias_sum += gradient.sum()
            for cell, value in zip(cells, gradient, strict=True):
                cell.store(value)
        add_lane_sums(totals.appearance, sums)
        add_lane_sums(totals.bias, [bias_sum])
