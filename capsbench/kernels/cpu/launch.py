"""Run a kernel over an image's rows of tiles, on as many threads as torch uses."""

import threading
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from capsbench.kernels.cpu.jit import Kernel, call, call_in_parallel
from capsbench.kernels.cpu.tiles import Image, tile_rows

CPU = torch.device("cpu")

_thread = threading.local()


def describe(tensor: Tensor) -> Image:
    _, height, width, types, _ = tensor.shape
    return Image(tensor.data_ptr(), height, width, types, *(4 * s for s in tensor.stride()[:3]))


def with_contiguous_pixels(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride()[3:] == (tensor.shape[4], 1) else tensor.contiguous()


def allocate(*shape: int, zeroed: bool = False) -> Tensor:
    """A new tensor. NumPy asks for huge pages, which saves most of the cost of touching it."""
    return torch.from_numpy((np.zeros if zeroed else np.empty)(shape, np.float32))


def launch(
    kernel: Kernel,
    output: Tensor,
    arguments: Sequence[int],
    totals: Sequence[Tensor],
    overlap: int = 0,
) -> None:
    """Call `kernel` with scratch memory, a range of rows, the `totals`, and then `arguments`.

    Rows of tiles up to `overlap` apart add to the same pixels, so they never run at the same
    time. Each band of rows has its own totals, summed in order: the result never depends on
    which thread is faster.
    """
    rows = len(output) * tile_rows(output.shape[1])
    waves = 2 if overlap else 1
    threads = max(1, min(torch.get_num_threads(), rows // (waves * max(overlap, 1))))
    size = call(kernel, np.array([0, 0, 0, *(0 for _ in totals), *arguments]))
    scratch = _scratch(threads * size)
    sums = [totals] + [[torch.zeros_like(t) for t in totals] for _ in range(threads - 1)]

    def listed(thread: int, first_row: int, stop_row: int) -> np.ndarray:
        addresses = (tensor.data_ptr() for tensor in sums[thread])
        return np.array([scratch + thread * size, first_row, stop_row, *addresses, *arguments])

    if threads == 1:
        call(kernel, listed(0, 0, rows))
        return
    bands = list(pairwise(rows * band // (waves * threads) for band in range(waves * threads + 1)))
    for wave in range(waves):
        call_in_parallel(kernel, [listed(i, *band) for i, band in enumerate(bands[wave::waves])])
    for own in sums[1:]:
        for total, part in zip(totals, own, strict=True):
            total += part


def _scratch(size: int) -> int:
    if not hasattr(_thread, "scratch") or len(_thread.scratch) < size:
        _thread.scratch = torch.empty(size, dtype=torch.uint8)
    return _thread.scratch.data_ptr()
