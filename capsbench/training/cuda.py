"""What keeps training repeatable, and what it does differently on a CUDA device."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch import Tensor

from capsbench.errors import first_line
from capsbench.kernels.numerics import full_float32, one_torch_thread
from capsbench.training.host_state import host_state

WARM_UP_CALLS = 3
MOST_SPREADS = 10
"""A replay may differ from an eager call by this many times as much as two eager calls do."""

T = TypeVar("T")
State = Callable[[], list[Tensor]]
"""Lists the tensors that a call changes."""

_report_fault: ContextVar[Callable[[str], object]] = ContextVar(
    "report_fault", default=warnings.warn
)


@contextmanager
def repeatable_float32() -> Iterator[None]:
    """The same bits in every run, on any number of threads."""
    with full_float32(), one_torch_thread():
        yield


@contextmanager
def graph_faults(warn: Callable[[str], object]) -> Iterator[list[str]]:
    """Collect, and pass to `warn`, the reasons why calls in the block run without a CUDA graph."""
    faults: list[str] = []

    def report(fault: str) -> None:
        if fault not in faults:
            faults.append(fault)
            warn(fault)

    token = _report_fault.set(report)
    try:
        yield faults
    finally:
        _report_fault.reset(token)


class Replayed(Generic[T]):
    """Calls a function of tensors. On CUDA it records the launches as a graph, and replays that.

    There is a graph for each set of shapes. They are kept only if each does what an eager call
    does. A result is valid until the next call.

    It holds neither the function nor its `state`. In a reference cycle with their owner, the
    garbage collector could destroy one graph while another is being recorded.
    """

    def __init__(self, *owners: object, enabled: bool = True) -> None:
        """The `owners` are the networks and losses that the function calls."""
        self._owners, self._enabled = owners, enabled
        self._calls: Counter[tuple] = Counter()
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensor], T]] = {}
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, function: Callable[..., T], *inputs: Tensor, state: State = list) -> T:
        if not (self._enabled and has_graphs(inputs[0].device)):
            return function(*inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        self._calls[shapes] += 1
        if self._calls[shapes] < WARM_UP_CALLS:
            return self._warm_up(function, *inputs)
        if self._calls[shapes] == WARM_UP_CALLS:
            return self._warm_up(partial(self._examine, function, state), *inputs)
        if self._calls[shapes] == WARM_UP_CALLS + 1:
            self._record(shapes, function, [tensor.clone() for tensor in inputs], state)
        if shapes not in self._graphs:
            return function(*inputs)
        graph, static_inputs, result = self._graphs[shapes]
        _copy(static_inputs, inputs)
        graph.replay()
        return result

    def _examine(self, function: Callable[..., T], state: State, *inputs: Tensor) -> T:
        """An eager call, which turns graphs off if the function needs the host every time."""
        before = host_state(self._owners, state())
        with _waits_for_device() as waits:
            result = function(*inputs)
        if host_state(self._owners, state()) != before:
            cause = "would freeze the Python variables or random numbers that each call changes"
        elif waits:
            cause = f"cannot hold the copy between the GPU and the host in {waits[0]}"
        else:
            return result
        self._give_up(cause)
        return result

    def _warm_up(self, function: Callable[..., T], *inputs: Tensor) -> T:
        """Kernels compile, and state is allocated, on the stream that will record."""
        self._stream = self._stream or torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = function(*inputs)
        torch.cuda.synchronize()
        return result

    def _record(
        self, shapes: tuple, function: Callable[..., T], static_inputs: list[Tensor], state: State
    ) -> None:
        call = partial(self._warm_up, function, *static_inputs)
        eager, again = _effect(call, state), _effect(call, state)
        graph = torch.cuda.CUDAGraph()
        try:
            # A capture that fails does not put the current stream back by itself.
            with (
                _undone(state()),
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                result = function(*static_inputs)
        except RuntimeError as error:
            cause = f"could not be recorded ({first_line(error)})"
        else:

            def replay() -> T:
                graph.replay()
                return result

            if _distance(_effect(replay, state), eager) <= MOST_SPREADS * _distance(again, eager):
                self._graphs[shapes] = graph, static_inputs, result
                return
            cause = "gave other numbers than an eager call"
        self._give_up(cause)

    def _give_up(self, cause: str) -> None:
        """On all shapes: a discarded graph frees its stream's cuBLAS workspace (pytorch 193402)."""
        self._enabled = False
        self._graphs.clear()
        _report_fault.get()(f"a CUDA graph {cause}, so the slower eager calls are used")


@contextmanager
def _waits_for_device() -> Iterator[list[str]]:
    """After the block, the list has the file and line of each."""
    waits: list[str] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")
    found = (each for each in caught if "called a synchronizing" in str(each.message))
    waits += [f"{Path(each.filename).name}:{each.lineno}" for each in found]


def _effect(call: Callable[[], object], state: State) -> list[Tensor]:
    """What a call returns and makes of the state."""
    with _undone(state()):
        tensors = [call(), *state()]
        return [tensor.detach().clone() for tensor in tensors if isinstance(tensor, Tensor)]


@contextmanager
def _undone(tensors: list[Tensor]) -> Iterator[None]:
    before, random = [tensor.detach().clone() for tensor in tensors], torch.cuda.get_rng_state()
    try:
        yield
    finally:
        _copy(tensors, before)
        torch.cuda.set_rng_state(random)


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor] | tuple[Tensor, ...]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _distance(first: list[Tensor], second: list[Tensor]) -> float:
    """Over all the tensors, since a small one may by chance round alike in two eager calls.

    NaN counts as 0: a training that has diverged does so with and without a graph.
    """
    pairs = zip(first, second, strict=True)
    return float(sum(a.nan_to_num().double().dist(b.nan_to_num().double()) for a, b in pairs))
