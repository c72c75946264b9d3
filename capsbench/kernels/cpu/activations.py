"""The two activations. Each scales a matrix by one factor, so only that factor is kept."""

import numpy as np

from capsbench.kernels.cpu.blocks import dot, fold
from capsbench.kernels.cpu.simd import Block, Vector, maximum, where
from capsbench.kernels.spec import SQUASH_EPSILON


class Squash:
    @staticmethod
    def factor(entries: Block) -> tuple[Vector, Vector]:
        """The factor, and twice its derivative by the squared norm."""
        squared = dot(entries, entries)
        damping, inverse = 1 / (1 + squared), 1 / (squared + SQUASH_EPSILON).sqrt()
        ratio = squared * inverse
        return ratio * damping, inverse * damping * (2 * damping - ratio * inverse)

    @staticmethod
    def gradient(outer: Block, entries: Block, factor: Vector, slope: Vector) -> Block:
        return outer * factor + entries * (slope * dot(outer, entries))


class Psquash:
    @staticmethod
    def factor(entries: Block) -> tuple[Vector, Vector]:
        """The factor, and the largest magnitude."""
        largest = fold(maximum, abs(entries))
        return 1 / (largest + SQUASH_EPSILON), largest

    @staticmethod
    def gradient(outer: Block, entries: Block, factor: Vector, largest: Vector) -> Block:
        one = Vector.of(1)
        signs = np.array([where(abs(e), ">=", largest, one.with_sign_of(e), 0) for e in entries])
        ties = maximum(dot(signs, signs), 1)
        return (outer - signs * (dot(outer, entries) * factor / ties)) * factor
