"""Vectors and matrices as lists of values, which keeps each pixel's in one thread's registers."""

import triton
import triton.language as tl

from capsbench.kernels.gpu.tiles import LANES


@triton.jit
def zeros(count: tl.constexpr, warps: tl.constexpr) -> tl.tuple:
    zero = tl.full([warps * LANES], 0.0, tl.float32)
    values = []
    for _ in tl.static_range(count):
        values += [zero]
    return values


@triton.jit
def load_entries(pointer: tl.tensor, count: tl.constexpr, step: tl.constexpr = LANES) -> tl.tuple:
    values = []
    for index in tl.static_range(count):
        values += [tl.load(pointer + index * step)]
    return values


@triton.jit
def load_strided(
    pointer: tl.tensor, stride: tl.tensor, count: tl.constexpr, mask: tl.tensor
) -> tl.tuple:
    values = []
    for index in tl.static_range(count):
        values += [tl.load(pointer + index * stride, mask, 0.0)]
    return values


@triton.jit
def store_entries(pointer: tl.tensor, values: tl.tuple, mask: tl.tensor) -> None:
    for index in tl.static_range(len(values)):
        tl.store(pointer + index * LANES, values[index], mask)


@triton.jit
def load_capsule(pointer: tl.tensor, capsule: tl.constexpr) -> tl.tuple:
    pose = load_entries(pointer, capsule.pose_entries)
    return pose, load_entries(pointer + capsule.pose_entries * LANES, capsule.appearance_entries)


@triton.jit
def scaled(values: tl.tuple, factor: tl.tensor) -> tl.tuple:
    return [value * factor for value in values]


@triton.jit
def add_scaled(totals: tl.tuple, values: tl.tuple, factor: tl.tensor) -> tl.tuple:
    sums = []
    for index in tl.static_range(len(values)):
        sums += [totals[index] + values[index] * factor]
    return sums


@triton.jit
def dot(left: tl.tuple, right: tl.tuple) -> tl.tensor:
    total = left[0] * right[0]
    for index in tl.static_range(1, len(left)):
        total += left[index] * right[index]
    return total


@triton.jit
def transpose(matrix: tl.tuple, size: tl.constexpr) -> tl.tuple:
    values = []
    for index in tl.static_range(size * size):
        values += [matrix[index % size * size + index // size]]
    return values


@triton.jit
def multiply(left: tl.tuple, right: tl.tuple, size: tl.constexpr) -> tl.tuple:
    product = []
    for row in tl.static_range(size):
        for column in tl.static_range(size):
            product += [dot(left[row * size : (row + 1) * size], right[column::size])]
    return product
