"""Reuse memory, and measure a trial's peak: of the GPU's tensors, or on a CPU of the process."""

import ctypes
import gc
import resource
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch

from capsbench.kernels.cpu.buffers import release_idle

REUSED_BYTES = 2**25


class MemoryMeter:
    """Measures from its creation on, and leaves out what earlier trials left in the process."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        if device.type == "cuda":
            gc.collect()
            torch.cuda.reset_peak_memory_stats(device)
            self.start_mb = self._leftover_mb = torch.cuda.memory_allocated(device) / 1e6
            return
        self._leftover_mb = leftover_mb()
        # Only Linux can forget a peak; elsewhere it covers the life of the process.
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        self.start_mb = _process_mb("VmRSS")

    def peak_mb(self) -> float:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device) / 1e6 - self._leftover_mb
        return _process_mb("VmHWM") - self._leftover_mb

    def rise_mb(self) -> float:
        return self.peak_mb() + self._leftover_mb - self.start_mb


def reuse_freed_memory() -> None:
    """Spare each frame's temporary arrays the cost of fresh pages.

    glibc keeps freed memory up to twice the size of the largest block that it has seen freed.
    """
    np.empty(REUSED_BYTES // 2, np.uint8)


def leftover_mb() -> float:
    """How much more this process holds than when this was first asked."""
    release_idle()
    # glibc keeps what an earlier trial freed.
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return max(0, _process_mb("VmRSS") - _first_mb())


@cache
def _first_mb() -> float:
    return _process_mb("VmRSS")


def _process_mb(field: str) -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Not getrusage, which never falls below the peak of the process that started this one.
    kibibytes = Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6
