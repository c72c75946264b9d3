"""Arrays in memory, as traced kernel code loads and stores them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from capsbench.kernels.cpu.simd import (
    BUILDER,
    FLOAT,
    INT32,
    LANES,
    VECTOR,
    Block,
    Index,
    Int,
    Vector,
    broadcast,
    intrinsic,
)

CACHE_LINE_BYTES = 64


class Buffer:
    """A row-major array in memory: of vectors, or of floats that load into every lane."""

    def __init__(self, pointer: ir.Value, shape: Sequence[Any]) -> None:
        self._pointer, self.shape = pointer, tuple(shape)

    @staticmethod
    def vectors(address: Index, *shape: Index) -> Buffer:
        return Buffer(BUILDER.get().inttoptr(Int.of(address).ir, VECTOR.as_pointer()), shape)

    @staticmethod
    def floats(address: Index, *shape: Index) -> Buffer:
        return Buffer(BUILDER.get().inttoptr(Int.of(address).ir, FLOAT.as_pointer()), shape)

    @staticmethod
    def registers(*shape: int) -> Buffer:
        """Zeroed vectors that stay in registers, given that all indices are constants."""
        storage = ir.ArrayType(VECTOR, math.prod(shape))
        pointer = cgutils.alloca_once(BUILDER.get(), storage)
        buffer = Buffer(BUILDER.get().bitcast(pointer, VECTOR.as_pointer()), shape)
        buffer.store(0)
        return buffer

    def __getitem__(self, index: Any) -> Buffer:
        """A view. Only the last index may be a slice, and its bounds are constants."""
        first, *rest = index if isinstance(index, tuple) else (index,)
        shape = self.shape[1:]
        offset = (first.start if isinstance(first, slice) else first) * math.prod(shape)
        if isinstance(first, slice):
            shape = (min(first.stop, self.shape[0]) - first.start, *shape)
        view = Buffer(BUILDER.get().gep(self._pointer, [Int.of(offset).ir]), shape)
        return view[tuple(rest)] if rest else view

    def after(self, skipped: Index) -> Buffer:
        """A view without its first items."""
        return self[skipped].reshape(self.shape[0] - skipped, *self.shape[1:])

    def reshape(self, *shape: Index) -> Buffer:
        return Buffer(self._pointer, shape)

    def load(self) -> Block:
        if self.shape:
            return np.array([self[index].load() for index in range(self.shape[0])])
        value = BUILDER.get().load(self._pointer, align=4)
        return Vector(value) if value.type == VECTOR else broadcast(value)

    def read(self, items: slice | Index) -> Block:
        return self[items].load()

    def store(self, values: Block) -> None:
        for item, value in self._items(values):
            BUILDER.get().store(Vector.of(value).ir, item._pointer, align=4)

    def add(self, values: Block) -> None:
        for item, value in self._items(values):
            item.store(item.load() + value)

    def _items(self, values: Block) -> Iterator[tuple[Buffer, Block]]:
        flat = self.reshape(-1)
        for index, value in enumerate(np.broadcast_to(values, self.shape).flat):
            yield flat[index], value

    def load_lanes(self) -> list[Vector]:
        """Read a row of floats into consecutive lanes, with zeros after its end."""
        return [_load_run(pointer, count) for pointer, count in self._runs()]

    def store_lanes(self, vectors: Sequence[Vector]) -> None:
        for (pointer, count), vector in zip(self._runs(), vectors, strict=True):
            if _is_masked(count):
                _masked("store", ir.VoidType(), count, vector.ir, pointer)
            else:
                BUILDER.get().store(vector.pick(range(count)).ir, pointer, align=4)

    def add_lanes(self, vectors: Sequence[Vector]) -> None:
        self.store_lanes([old + new for old, new in zip(self.load_lanes(), vectors, strict=True)])

    def prefetch(self) -> None:
        """Start to fetch these floats into the cache."""
        for offset in range(0, math.prod(self.shape), CACHE_LINE_BYTES // 4):
            line = self.reshape(-1)[offset]._pointer
            intrinsic("prefetch.p0", ir.VoidType(), line, INT32(0), INT32(3), INT32(1))

    def _runs(self) -> Iterator[tuple[ir.Value, int]]:
        flat, size = self.reshape(-1), math.prod(self.shape)
        for start in range(0, size, LANES):
            count = min(LANES, size - start)
            run = ir.VectorType(FLOAT, count).as_pointer()
            yield BUILDER.get().bitcast(flat[start]._pointer, run), count


def _is_masked(count: int) -> bool:
    """Only AVX-512 has quick masks, and a power of two needs none."""
    return LANES == 16 and count.bit_count() > 1


def _masked(name: str, result: ir.Type, count: int, *operands: ir.Value) -> ir.Value:
    builder = BUILDER.get()
    mask = ir.Constant(ir.VectorType(ir.IntType(1), LANES), [lane < count for lane in range(LANES)])
    values = [*operands, INT32(4), mask]
    if name == "load":
        values.append(Vector.of(0).ir)
    values = [builder.bitcast(v, VECTOR.as_pointer()) if v.type.is_pointer else v for v in values]
    return intrinsic(f"masked.{name}.v{LANES}f32.p0", result, *values)


def _load_run(pointer: ir.Value, count: int) -> Vector:
    if _is_masked(count):
        return Vector(_masked("load", VECTOR, count, pointer))
    return Vector(BUILDER.get().load(pointer, align=4)).pick([min(i, count) for i in range(LANES)])
