"""A recorded series of launches, which can be run again on other tensors of the same shapes.

A kernel pushes Python's own code and data out of the caches, so Python is several times slower
between two launches than elsewhere. Here it has almost nothing to do between them.
"""

import ctypes
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from capsbench.kernels.cpu.buffers import allocate
from capsbench.kernels.cpu.launch import ADDRESS_STEP, Launch, Place, Shape, launch


class Pass:
    """Launches on some `given` tensors, and on buffers of its own that are numbered after them."""

    def __init__(self, given: int) -> None:
        self._given = given
        self._buffers: list[Place] = []
        self._free: list[Place] = []
        self._arguments: list[int] = []
        self._launches: list[tuple[Launch, slice, Sequence[Place]]] = []

    def new(self, shape: Shape) -> Place:
        self._buffers.append(Place(self._given + len(self._buffers), shape))
        return self._buffers[-1]

    def reuse(self, shape: Shape) -> Place:
        """The smallest released buffer that fits, or else a new one."""
        for buffer in self._free:
            if math.prod(buffer.shape) >= math.prod(shape):
                self._free.remove(buffer)
                return Place(buffer.number, shape)
        return self.new(shape)

    def release(self, place: Place) -> None:
        if place.number >= self._given:
            self._free.append(self._buffers[place.number - self._given])
            self._free.sort(key=lambda buffer: math.prod(buffer.shape))

    def add(self, work: Launch, arguments: Sequence[int], zeroed: Sequence[Place] = ()) -> None:
        """Record a launch, and what to set to zero just before it."""
        start = len(self._arguments)
        self._arguments += arguments
        self._launches.append((work, slice(start, len(self._arguments)), zeroed))

    @cached_property
    def _split_arguments(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(self._arguments, ADDRESS_STEP)

    def run(self, given: Sequence[Tensor]) -> list[Tensor]:
        """Return the given tensors, made contiguous, and then the buffers."""
        tensors = [tensor.contiguous() for tensor in given]
        tensors += [allocate(*buffer.shape) for buffer in self._buffers]
        addresses = [tensor.data_ptr() for tensor in tensors]
        numbers, offsets = self._split_arguments
        arguments = np.array([0, *addresses])[numbers] + offsets
        ready = [
            (work, arguments[span], [(addresses[z.number], 4 * math.prod(z.shape)) for z in zeroed])
            for work, span, zeroed in self._launches
        ]
        for work, values, blocks in ready:
            for address, size in blocks:
                ctypes.memset(address, 0, size)
            launch(work, values)
        return tensors
