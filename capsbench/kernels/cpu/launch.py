"""Run a kernel over an image's rows of tiles, on as many threads as torch uses."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from capsbench.kernels.cpu.jit import Kernel, call, call_in_parallel
from capsbench.kernels.cpu.tiles import Image, tile_rows

# More bands than threads, so that a slower core takes fewer of them.
BANDS_PER_THREAD = 4
CPU = torch.device("cpu")

_thread = threading.local()


def describe(tensor: Tensor) -> Image:
    _, height, width, types, _ = tensor.shape
    return Image(tensor.data_ptr(), height, width, types, *(4 * s for s in tensor.stride()[:3]))


def with_contiguous_pixels(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride()[3:] == (tensor.shape[4], 1) else tensor.contiguous()


def launch(
    kernel: Kernel,
    output: Tensor,
    arguments: Sequence[int],
    totals: Sequence[Tensor],
    overlap: int = 0,
) -> None:
    """Call `kernel` with scratch memory, a range of rows, zeroed `totals`, then `arguments`.

    Rows of tiles up to `overlap` apart add to the same pixels, so they never run at the same
    time. Each band of rows has its own totals, summed in order: the result never depends on
    which thread is faster.
    """
    rows = len(output) * tile_rows(output.shape[1])
    waves, threads = 2 if overlap else 1, torch.get_num_threads()
    most = rows // (waves * max(overlap, 1))
    count = min(most, threads * max(1, min(BANDS_PER_THREAD, most // (2 * threads))))
    size = call(kernel, np.array([0, 0, 0, *(0 for _ in totals), *arguments]))
    if threads == 1 or count <= 1:
        call(
            kernel, np.array([_scratch(size), 0, rows, *(t.data_ptr() for t in totals), *arguments])
        )
        return

    scratch, sums = _scratch(count * size), [t.new_zeros(count, t.numel()) for t in totals]
    slots, edges = np.arange(count), rows * np.arange(waves * count + 1) // (waves * count)
    addresses = [own.data_ptr() + slots * own.stride(0) * 4 for own in sums]
    shared = np.tile(arguments, (count, 1))
    for wave in range(waves):
        bands = edges[wave:-1:waves], edges[wave + 1 :: waves]
        call_in_parallel(
            kernel, np.column_stack([scratch + slots * size, *bands, *addresses, shared])
        )
    for total, own in zip(totals, sums, strict=True):
        torch.sum(own, 0, out=total.view(-1))


def _scratch(size: int) -> int:
    if not hasattr(_thread, "scratch") or len(_thread.scratch) < size:
        _thread.scratch = torch.empty(size, dtype=torch.uint8)
    return _thread.scratch.data_ptr()
