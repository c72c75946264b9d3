"""Run a kernel over an image's rows of tiles, on as many threads as the kernels are given."""

import ctypes
import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
import torch

from capsbench.kernels.cpu.jit import Kernel, call_address, float_pointer
from capsbench.kernels.cpu.tiles import Image, tile_rows
from capsbench.kernels.numerics import kernel_threads

# In a wave, and so the most threads that one layer uses.
MOST_BANDS = 32
HUGE_PAGE_BYTES = 2**21
# Larger than any argument but an address.
ADDRESS_STEP = 2**48
# Where `plan_launch` puts the number of rows, and the totals' addresses, among the arguments.
ROWS, TOTALS = 2, 3

Shape = tuple[int, ...]

_LIBC = ctypes.CDLL(None)
_pool_lock = threading.Lock()


class _Scratch(threading.local):
    address, size = 0, 0

    def grow(self, size: int) -> None:
        """NumPy puts large arrays on huge pages, where no lines compete for a cache's sets."""
        block = np.empty(size + 2 * HUGE_PAGE_BYTES, np.uint8)
        self._memory = block[-block.ctypes.data % HUGE_PAGE_BYTES :]
        self.address, self.size = self._memory.ctypes.data, size


_scratch = _Scratch()


class Place(NamedTuple):
    """A contiguous tensor, by its number among those of a `Pass`."""

    number: int
    shape: Shape

    @property
    def address(self) -> int:
        """A stand-in among a kernel's arguments, which the pass replaces when it runs."""
        return (self.number + 1) * ADDRESS_STEP


def describe(place: Place) -> Image:
    address, (_, height, width, types, entries) = place.address, place.shape
    pixel = 4 * types * entries
    return Image(address, height, width, types, height * width * pixel, width * pixel, pixel)


class Launch(NamedTuple):
    kernel: int
    totals: np.ndarray
    """Their sizes, in floats."""
    waves: int
    bands: int


def plan_launch(
    kernel: Kernel,
    output: Place,
    totals: Sequence[Place],
    arguments: Sequence[int],
    overlap: int = 0,
) -> tuple[Launch, list[int]]:
    """What `launch` needs to run `kernel` over the rows of `output`.

    The kernel gets scratch memory, a range of rows, the addresses of `totals`, then `arguments`.
    It adds to the totals, which start at zero.

    Rows of tiles up to `overlap` apart add to the same pixels, so bands of rows take turns in two
    waves. Each band has its own totals, summed in order. The bands follow from the image alone,
    so the result depends neither on the number of threads nor on which is faster.
    """
    rows = output.shape[0] * tile_rows(output.shape[1])
    waves = 2 if 0 < 2 * overlap < rows else 1
    bands = max(1, min(rows // (2 * overlap) if overlap else rows, MOST_BANDS))
    sizes = np.array([math.prod(total.shape) for total in totals], np.int64)
    values = [0, 0, rows, *(total.address for total in totals), *arguments]
    return Launch(kernel.address, sizes, waves, bands), values


def launch(work: Launch, values: np.ndarray) -> None:
    kernel, sizes, waves, bands = work
    run = _run_on_threads
    if min(kernel_threads(), bands) == 1:
        # Without totals, the bands make no difference to the result.
        run, bands = _run_in_turn, bands if len(sizes) else 1
    while wanted := run(kernel, values, sizes, waves, bands, _scratch.address, _scratch.size):
        _scratch.grow(wanted)


@numba.njit(cache=True)
def _calls(
    values: np.ndarray, sizes: np.ndarray, waves: int, bands: int, scratch: int, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """The arguments by wave and band, and each band's totals."""
    calls = np.empty((waves, bands, len(values)), np.int64)
    sums = np.zeros((bands, sizes.sum()), np.float32)
    for wave, band in np.ndindex(waves, bands):
        call, place = calls[wave, band], band * waves + wave
        for index, value in enumerate(values):
            call[index] = value
        call[0] = scratch + band * stride
        call[1] = values[ROWS] * place // (waves * bands)
        call[2] = values[ROWS] * (place + 1) // (waves * bands)
        for index in range(len(sizes)):
            call[TOTALS + index] = sums[band, sizes[:index].sum() :].ctypes.data
    return calls, sums


@numba.njit(cache=True)
def _add_up(sums: np.ndarray, values: np.ndarray, sizes: np.ndarray) -> None:
    for index, size in enumerate(sizes):
        total = numba.carray(float_pointer(values[TOTALS + index]), size)
        start, total[:] = sizes[:index].sum(), 0
        for band in range(len(sums)):
            partial = sums[band, start:]
            for item in range(size):
                total[item] += partial[item]


@numba.njit(nogil=True, cache=True)
def _run_in_turn(
    kernel: int,
    values: np.ndarray,
    sizes: np.ndarray,
    waves: int,
    bands: int,
    scratch: int,
    capacity: int,
) -> int:
    """Returns 0, or the bytes of scratch memory that it needs if `capacity` is too small."""
    size = call_address(kernel, np.int64(values.ctypes.data))
    if size > capacity:
        return size
    calls, sums = _calls(values, sizes, waves, bands, scratch, 0)
    for call in calls.reshape(waves * bands, -1):
        call_address(kernel, np.int64(call.ctypes.data))
    _add_up(sums, values, sizes)
    return 0


def _run_on_threads(
    kernel: int,
    values: np.ndarray,
    sizes: np.ndarray,
    waves: int,
    bands: int,
    scratch: int,
    capacity: int,
) -> int:
    """Numba's OpenMP threads are torch's own. A separate pool would fight them as they spin."""
    if (size := _run_in_turn(kernel, values, sizes, waves, bands, 0, 0)) * bands > capacity:
        return size * bands
    calls, sums = _calls(values, sizes, waves, bands, scratch, size)
    threads, torch_threads = kernel_threads(), torch.get_num_threads()
    numba.set_num_threads(min(threads, bands, numba.config.NUMBA_NUM_THREADS))
    # Starting Numba's threads resets the count that it shares with torch.
    if torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    # Whether denormal numbers count as zero is set by thread, and all must agree with this one.
    _LIBC.fegetenv(mode := ctypes.create_string_buffer(256))
    set_mode = ctypes.cast(_LIBC.fesetenv, ctypes.c_void_p).value or 0
    # Without OpenMP, Numba's stand-in pool serves one caller at a time.
    with _pool_lock, numba.parallel_chunksize(1):
        for wave in calls:
            _call_in_parallel(kernel, wave, set_mode, ctypes.addressof(mode))
    _add_up(sums, values, sizes)
    return 0


@numba.njit(parallel=True, nogil=True, cache=True)
def _call_in_parallel(kernel: int, calls: np.ndarray, set_mode: int, mode: int) -> None:
    for band in numba.prange(len(calls)):
        call_address(set_mode, mode)
        call_address(kernel, np.int64(calls[band].ctypes.data))
