"""SIMD values and loops for kernels.

Kernel code runs once, while Numba compiles it: arithmetic on these values emits instructions.
Python loops and NumPy arrays of values therefore unroll into registers, and `loop` and `when`
are the loops and branches that remain at run time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, config

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
# Eight lanes are one AVX2 register, or two of NEON's 32.
LANES = 16 if "+avx512f" in _FEATURES else 8

BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")
FLOAT, _INT, INT32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR, _INT32_VECTOR = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)

Block = Any
"""A `Vector`, a number, or a NumPy array of either."""


def _operator(instruction: str, swap: bool = False, **options: Any) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        left, right = (self.of(other), self) if swap else (self, self.of(other))
        return type(self)(getattr(BUILDER.get(), instruction)(left.ir, right.ir, **options))

    return apply


class Int:
    """A run-time integer."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    @staticmethod
    def of(value: Index) -> Int:
        return value if isinstance(value, Int) else Int(_INT(int(value)))

    __add__ = __radd__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = __rmul__ = _operator("mul")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and_")

    def within(self, stop: Index) -> Int:
        """The condition 0 <= self < stop."""
        return Int(BUILDER.get().icmp_unsigned("<", self.ir, Int.of(stop).ir))

    def choose(self, if_true: Index, if_false: Index) -> Int:
        return Int(BUILDER.get().select(self.ir, Int.of(if_true).ir, Int.of(if_false).ir))

    def at_most(self, limit: Index) -> Int:
        return self.within(limit).choose(self, limit)

    def read(self, index: Index) -> Int:
        """An item of the int64 array at this address."""
        return Int(BUILDER.get().load(self._item(index)))

    def write(self, index: Index, value: Int) -> None:
        BUILDER.get().store(value.ir, self._item(index))

    def _item(self, index: Index) -> ir.Value:
        return BUILDER.get().inttoptr((self + 8 * index).ir, _INT.as_pointer())


Index = Int | int


class Counter:
    """A run-time integer that keeps its value across loops."""

    def __init__(self) -> None:
        self._pointer = cgutils.alloca_once(BUILDER.get(), _INT, zfill=True)

    def load(self) -> Int:
        return Int(BUILDER.get().load(self._pointer))

    def store(self, value: Index) -> None:
        BUILDER.get().store(Int.of(value).ir, self._pointer)


class Vector:
    """A run-time float32 in each lane."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    @staticmethod
    def of(value: Vector | Int | float | Sequence[float]) -> Vector:
        if isinstance(value, Vector):
            return value
        if isinstance(value, Int):
            return broadcast(BUILDER.get().sitofp(value.ir, FLOAT))
        return Vector(ir.Constant(VECTOR, np.broadcast_to(value, LANES).astype(float).tolist()))

    __add__ = __radd__ = _operator("fadd", flags=["contract", "nsz"])
    __sub__ = _operator("fsub", flags=["contract"])
    __rsub__ = _operator("fsub", swap=True, flags=["contract"])
    __truediv__ = _operator("fdiv")
    __rtruediv__ = _operator("fdiv", swap=True)
    _times = _operator("fmul", flags=["contract"])

    def __mul__(self, other: Block) -> Block:
        """The compiler may not drop a product with 0, so that is done here."""
        return 0 if isinstance(other, int) and not other else self._times(other)

    __rmul__ = __mul__

    def __abs__(self) -> Vector:
        return self._call("fabs")

    def sqrt(self) -> Vector:
        return self._call("sqrt")

    def inverse(self) -> Vector:
        """Of a finite number other than 0. AVX-512's estimate and a Newton step beat a division."""
        if LANES < 16:
            return 1 / self
        estimate = self._estimate("rcp14")
        return estimate + estimate * (1 - self * estimate)

    def inverse_sqrt(self) -> Vector:
        """Of a finite, positive number, in the same way."""
        if LANES < 16:
            return 1 / self.sqrt()
        estimate = self._estimate("rsqrt14")
        return estimate + estimate * 0.5 * (1 - self * estimate * estimate)

    def _estimate(self, name: str) -> Vector:
        every_lane = ir.IntType(LANES)(-1)
        return Vector(intrinsic(f"x86.avx512.{name}.ps.512", VECTOR, self.ir, self.ir, every_lane))

    def exp(self) -> Vector:
        """e to this power, within 3e-7, with the power clamped to +-60."""
        builder = BUILDER.get()
        power = where(self, ">", 60, 60, where(self, "<", -60, -60, self)) * math.log2(math.e)
        whole = power._call("rint")
        # Estrin's scheme pairs the series' terms, which routing then waits less long for.
        rest = power - whole
        terms: list[Block] = [math.log(2) ** order / math.factorial(order) for order in range(7)]
        while len(terms) > 1:
            pairs = (low + rest * high for low, high in zip(terms[::2], terms[1::2], strict=False))
            terms, rest = [*pairs, *terms[len(terms) // 2 * 2 :]], rest * rest
        exponent = builder.fptosi((whole + 127).ir, _INT32_VECTOR)
        bits = builder.shl(exponent, ir.Constant(_INT32_VECTOR, [23] * LANES))
        return terms[0] * Vector(builder.bitcast(bits, VECTOR))

    def pick(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """The given lanes of this vector; those of `other` are numbered after them."""
        mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        second = ir.Constant(self.ir.type, None) if other is None else other.ir
        return Vector(BUILDER.get().shuffle_vector(self.ir, second, mask))

    def _call(self, name: str) -> Vector:
        return Vector(intrinsic(f"{name}.v{LANES}f32", VECTOR, self.ir))


def intrinsic(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    builder, signature = BUILDER.get(), ir.FunctionType(result, [each.type for each in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, operands)


def broadcast(scalar: ir.Value) -> Vector:
    vector = BUILDER.get().insert_element(ir.Constant(VECTOR, None), scalar, INT32(0))
    return Vector(vector).pick([0] * LANES)


def where(left: Block, comparison: str, right: Block, if_true: Block, if_false: Block) -> Vector:
    builder = BUILDER.get()
    condition = builder.fcmp_ordered(comparison, Vector.of(left).ir, Vector.of(right).ir)
    return Vector(builder.select(condition, Vector.of(if_true).ir, Vector.of(if_false).ir))


def maximum(left: Block, right: Block) -> Vector:
    return where(left, ">", right, left, right)


def loop(start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Int]:
    """A run-time `range`. Its body is traced once, so carry values across it in a `Buffer`."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    with cgutils.for_range_slice(BUILDER.get(), *(Int.of(b).ir for b in bounds)) as (index, _):
        yield Int(index)
        fence()


def rolled(count: int) -> Iterator[Int]:
    """A loop that the compiler cannot unroll, so that the core's instruction cache holds it."""
    signature = ir.FunctionType(_INT, [_INT])
    return loop(Int(BUILDER.get().asm(signature, "", "=r,0", [_INT(count)], side_effect=False)))


def when(condition: Int) -> AbstractContextManager[None]:
    return BUILDER.get().if_then(condition.ir, likely=True)


def branches(condition: Int) -> Iterator[bool]:
    """A run-time `if` and `else`. The body is traced twice: for True, and then for False."""
    with BUILDER.get().if_else(condition.ir) as blocks:
        for holds, block in zip((True, False), blocks, strict=True):
            with block:
                yield holds


def fence() -> None:
    """Stop the compiler from keeping memory in registers across this point, which would spill."""
    BUILDER.get().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
