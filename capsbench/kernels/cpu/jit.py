"""Compile traced kernels with Numba, which keeps the machine code on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from capsbench.kernels.cpu.simd import BUILDER, Int

Kernel = Callable[[np.ndarray], int]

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

    def kernel(arguments: np.ndarray) -> int:
        return _emit(name, np.int64(arguments.ctypes.data))

    kernel.__qualname__ = name
    return numba.njit("int64(int64[::1])", cache=True, nogil=True, no_cfunc_wrapper=True)(kernel)
