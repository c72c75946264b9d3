"""Compile traced kernels with Numba, which keeps the machine code on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from capsbench.kernels.cpu.simd import BUILDER, LANES, Int

Kernel = Any
"""A Numba `cfunc` from the address of its arguments to an integer."""

_traces: dict[str, Callable[[Int], Int]] = {}


@cache
def _source_digest() -> bytes:
    folder = Path(__file__).parent
    sources = [*sorted(folder.rglob("*.py")), folder.parent / "spec.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


@intrinsic(prefer_literal=True)
def _emit(_: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        BUILDER.set(builder)
        return _traces[name.literal_value](Int(values[1])).ir

    return numba.int64(name, numba.int64), generate


@cache
def compiled(program: Callable[..., Int], *constants: Any) -> Kernel:
    """Compile `program(address, *constants)` into a function of the int64 array at `address`."""
    # Numba watches only this file, and its cache is not safe when two processes compile different
    # code under one name. So the name stands for everything that the code depends on.
    identity = _source_digest() + repr((program.__qualname__, constants)).encode()
    name = f"{program.__name__}_{hashlib.sha256(identity).hexdigest()[:16]}"
    _traces[name] = lambda address: program(address, *constants)

    def kernel(address: int) -> int:
        return _emit(name, address)

    kernel.__qualname__ = name
    return numba.cfunc("int64(int64)", cache=True)(kernel)


def native(function: Callable[..., Any]) -> Any:
    """Numba's `njit`, kept on disk until any kernel's source changes.

    It has no `fastmath`, under which freshly compiled and cached code round differently.
    """
    function.__qualname__ += f"_{_source_digest().hex()[:16]}_{LANES}"
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def call(kernel: Kernel, arguments: np.ndarray) -> int:
    return kernel.ctypes(arguments.ctypes.data)


@intrinsic
def call_address(_: Any, function: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.FunctionType(values[1].type, [values[1].type]).as_pointer()
        return builder.call(builder.inttoptr(values[0], pointer), [values[1]])

    return numba.int64(numba.int64, numba.int64), generate


@intrinsic
def float_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.FloatType().as_pointer())

    return numba.types.CPointer(numba.float32)(numba.int64), generate
