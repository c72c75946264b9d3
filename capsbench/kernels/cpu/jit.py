"""Compile traced kernels with Numba, which keeps the machine code on disk."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic

from capsbench.kernels.cpu.simd import BUILDER, Int

Kernel = Any
"""A Numba `cfunc` from the address of its arguments to an integer."""

_pool_lock = threading.Lock()
_traces: dict[str, Callable[[Int], Int]] = {}


@cache
def _source_digest() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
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


def call(kernel: Kernel, arguments: np.ndarray) -> int:
    return kernel.ctypes(arguments.ctypes.data)


@intrinsic
def _call_address(_: Any, function: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.FunctionType(values[1].type, [values[1].type]).as_pointer()
        return builder.call(builder.inttoptr(values[0], pointer), [values[1]])

    return numba.int64(numba.int64, numba.int64), generate


@numba.njit(parallel=True, nogil=True, cache=True)
def _call_each(function: int, addresses: np.ndarray) -> None:
    for index in numba.prange(len(addresses)):
        _call_address(function, addresses[index])


def call_in_parallel(kernel: Kernel, calls: np.ndarray) -> None:
    """Make one call for each row of arguments.

    Numba's OpenMP threads are torch's own. A separate pool would fight them as they spin.
    """
    threads, calls = torch.get_num_threads(), np.ascontiguousarray(calls)
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # Starting Numba's threads resets the count that it shares with torch.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    # Without OpenMP, Numba's stand-in pool serves one caller at a time.
    with _pool_lock, numba.parallel_chunksize(1):
        _call_each(kernel.address, calls.ctypes.data + calls.strides[0] * np.arange(len(calls)))
