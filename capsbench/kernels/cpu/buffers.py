"""Recycle large tensors' memory. Fresh pages cost a fault each, and threads queue for those."""

import math
import weakref
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

SMALLEST_RECYCLED_BYTES = 2**20
MOST_IDLE_BYTES = 2**30

_idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)


def allocate(*shape: int) -> Tensor:
    size = 4 * math.prod(shape)
    if size < SMALLEST_RECYCLED_BYTES:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    try:
        block = _idle[size].pop()
    except IndexError:
        if sum(size * len(blocks) for size, blocks in list(_idle.items())) > MOST_IDLE_BYTES:
            release_idle()
        block = np.empty(size, np.uint8)
    # The array lives for as long as any tensor shares its memory.
    array = np.ndarray(shape, np.float32, block)
    weakref.finalize(array, _idle[size].append, block).atexit = False
    return torch.from_numpy(array)


def release_idle() -> None:
    for blocks in list(_idle.values()):
        blocks.clear()
