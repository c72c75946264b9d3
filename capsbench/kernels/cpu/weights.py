"""A layer's weights as its kernel reads them, and the totals of their gradients."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from capsbench.kernels.cpu.blocks import vector_count
from capsbench.kernels.cpu.memory import Buffer
from capsbench.kernels.cpu.simd import Block, Int, Vector, loop
from capsbench.kernels.cpu.tiles import Scratch
from capsbench.kernels.cpu.winograd import Transform
from capsbench.kernels.spec import LayerSpec, Weights


class PairWeights:
    """Each pair's window is turned into taps, and its gradients are added up in one row."""

    def __init__(
        self,
        spec: LayerSpec,
        taps: Transform,
        pairs: tuple[Int, Int],
        addresses: Sequence[Int],
        gradients: Sequence[Int],
        scratch: Scratch,
    ) -> None:
        """`gradients` has addresses only in the backward pass."""
        self._transform, self._pairs = taps, pairs
        self._given, self._gradients = (
            [Buffer.floats(at, *pairs, *s) for at, s in zip(each, spec.pair_shapes, strict=False)]
            for each in (addresses, gradients)
        )
        self._taps_shape = shape = (len(taps.matrix), spec.window)
        self.weights = Weights(scratch.floats(*pairs, *shape), *self._given[1:])
        stops = list(accumulate(map(math.prod, [*spec.pair_shapes[1:], shape])))
        *rest, last = map(slice, [0, *stops], stops)
        self.columns = Weights(last, *rest)
        """The places in a pair's row of `totals`. The taps' come last."""
        self.totals = scratch.floats(*pairs, stops[-1] if gradients else 0)

    def start(self) -> None:
        """Find the taps, and zero the totals."""
        for child in loop(self._pairs[0]):
            for parent in loop(self._pairs[1]):
                points = self._transform.to_points(_rows(self._given[0][child, parent]))
                for point, vectors in enumerate(points):
                    self.weights.window[child, parent, point].store_lanes(vectors)
                totals = self.totals[child, parent]
                totals.store_lanes([Vector.of(0)] * vector_count(totals.shape[0]))

    def finish(self) -> None:
        """Add the totals to the weights' gradients."""
        for child in loop(self._pairs[0]):
            for parent in loop(self._pairs[1]):
                taps, *totals = (self.totals[child, parent, place] for place in self.columns)
                window, *rest = (gradient[child, parent] for gradient in self._gradients)
                by_point = _rows(taps.reshape(*self._taps_shape))
                for row, vectors in enumerate(self._transform.from_points(by_point.__getitem__)):
                    window[row].add_lanes(vectors)
                for gradient, total in zip(rest, totals, strict=True):
                    gradient.add_lanes(total.load_lanes())


def _rows(matrix: Buffer) -> Block:
    """Each row as vectors, with its columns as their lanes."""
    return np.array([matrix[row].load_lanes() for row in range(matrix.shape[0])])
