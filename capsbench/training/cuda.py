"""What training does differently on a CUDA device."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch
from torch import Tensor

WARM_UP_CALLS = 3

T = TypeVar("T")


@contextmanager
def repeatable_float32() -> Iterator[None]:
    """By default cuDNN rounds convolutions to TF32, and sums gradients in a changing order."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


class Replayed(Generic[T]):
    """Calls a function of tensors. On CUDA it records the launches as a graph, and replays that.

    There is a graph for each set of shapes. A result is only valid until the next call.
    """

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._calls: Counter[tuple] = Counter()
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor], T]] = {}
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, function: Callable[..., T], *inputs: Tensor) -> T:
        if not (self._enabled and inputs[0].is_cuda):
            return function(*inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        self._calls[shapes] += 1
        if self._calls[shapes] <= WARM_UP_CALLS:
            return self._warm_up(function, *inputs)
        if self._calls[shapes] == WARM_UP_CALLS + 1:
            self._record(shapes, function, [tensor.clone() for tensor in inputs])
        if shapes not in self._graphs:
            return function(*inputs)
        graph, places, result = self._graphs[shapes]
        for place, tensor in zip(places, inputs, strict=True):
            place.copy_(tensor)
        graph.replay()
        return result

    def _warm_up(self, function: Callable[..., T], *inputs: Tensor) -> T:
        """Kernels compile, and state is allocated, on the stream that will record."""
        self._stream = self._stream or torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = function(*inputs)
        torch.cuda.synchronize()
        return result

    def _record(self, shapes: tuple, function: Callable[..., T], places: list[Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                result = function(*places)
            self._graphs[shapes] = graph, places, result
        except RuntimeError as error:
            warnings.warn(f"running without a CUDA graph: {error}", stacklevel=2)
