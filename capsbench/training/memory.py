"""Measure peak memory: of the GPU's tensors, or on a CPU of the whole process."""

import ctypes
import resource
import sys
from contextlib import suppress
from pathlib import Path

import torch

from capsbench.kernels.cpu.buffers import release_idle


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        release_idle()
        # glibc keeps what an earlier trial freed, which would count against this one.
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
        # Only Linux can forget a peak; elsewhere it covers the life of the process.
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def peak_memory_mb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    if sys.platform == "linux":
        # Not getrusage, which never falls below the peak of the process that started this one.
        kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return int(kibibytes) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
