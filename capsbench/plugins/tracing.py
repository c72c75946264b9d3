"""Follow how each tensor is computed: by which operations, constants and parameters.

Computed values differ between processors, so they are never hashed. Only values that come from
outside torch are, such as a file's or a Python number.
"""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry
from torch.utils.weak import WeakIdKeyDictionary

from capsbench.hashing import digest

aten = torch.ops.aten


class Origin(NamedTuple):
    """Of the values in one piece of memory, which a tensor shares with its views."""

    hash: str = ""
    parameters: frozenset[int] = frozenset()
    """The ids of the marked parameters that they were computed from."""


# It outlasts a trace, since a library may cache a tensor that the next trace uses.
_origins = WeakIdKeyDictionary()


class Trace(TorchDispatchMode):
    supports_higher_order_operators = True
    flop = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping torch's compiler would import it, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        kind = getattr(func, "overloadpacket", None)
        if kind is aten.set_:
            # Loading a file points a tensor at memory whose values are not read yet.
            return func(*args, **kwargs)
        if kind is aten.copy_:
            _origins.setdefault(_memory(args[0]), Origin())
        operands = tree_leaves((args, kwargs))
        inputs = [_origin(each) for each in operands if isinstance(each, Tensor)]
        parameters = frozenset().union(*(each.parameters for each in inputs))
        origin = Origin(digest(str(kind), list(map(_description, operands))), parameters)
        result = func(*args, **kwargs)
        if kind is aten._to_copy and result.dtype == args[0].dtype:
            # A move to another device changes nothing.
            origin = inputs[0]
        is_in_place = kind is not None and func._schema.is_mutable
        for number, output in enumerate(
            tree_leaves(args[0] if result is None and args else result)
        ):
            if isinstance(output, Tensor) and (is_in_place or _memory(output) not in _origins):
                suffix = str(number) if number else ""
                _origins[_memory(output)] = origin._replace(hash=origin.hash + suffix)
        if kind is not None and kind in flop_registry:
            self.flop += flop_registry[kind](*args, **kwargs, out_val=result)
        if isinstance(result, float) and not result.is_integer():
            # A computed number may come back as a constant, and its last digits vary.
            return float(f"{result:.4g}")
        return result


def fingerprint(tensors: Iterable[Tensor]) -> str:
    """A hash of the operations and constants that made these tensors."""
    return digest(list(map(_description, tensors)))


def mark(parameters: Iterable[Tensor]) -> None:
    """Start to follow where these parameters flow."""
    marked: dict[Any, frozenset[int]] = {}
    for each in parameters:
        marked[_memory(each)] = ids = marked.get(_memory(each), frozenset()) | {id(each)}
        _origins[_memory(each)] = _origin(each)._replace(parameters=ids)


def marked_sources(tensor: Tensor) -> frozenset[int]:
    """The ids of the marked parameters that the tensor was computed from."""
    return _origin(tensor).parameters


def _memory(tensor: Tensor) -> Any:
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _origin(tensor: Tensor) -> Origin:
    if (memory := _memory(tensor)) not in _origins:
        checksum = 0
        if tensor.layout == torch.strided and not tensor.is_meta:
            with _disable_current_modes():
                content = torch.empty(0, dtype=torch.uint8).set_(memory.cpu()).numpy()
            checksum = zlib.crc32(content.data)
        _origins[memory] = Origin(str(checksum))
    return _origins[memory]


def _description(value: Any) -> str:
    if isinstance(value, Tensor):
        view = (value.stride(), value.storage_offset()) if value.layout == torch.strided else ()
        return repr((_origin(value).hash, value.shape, view, value.dtype, value.requires_grad))
    is_constant = isinstance(value, int | float | complex | str | torch.dtype)
    return repr(value) if is_constant else ""
