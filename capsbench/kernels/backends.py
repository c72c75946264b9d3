"""Choose the implementation of the capsule layers for a device."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from capsbench.kernels import reference
from capsbench.kernels.spec import LayerSpec, Weights


class Backend(NamedTuple):
    name: str
    primary_layer: Callable[..., Tensor]
    capsule_layer: Callable[[Sequence[Tensor], Weights[Tensor], LayerSpec], Tensor]


REFERENCE = Backend("reference", reference.primary_layer, reference.capsule_layer)


@cache
def choose_backend(kernel: str, device: torch.device, dtype: torch.dtype) -> Backend:
    if kernel == "fused" and dtype == torch.float32 and device.type == "cpu":
        from capsbench.kernels.cpu import layer, primary

        return Backend("fused-cpu", primary.primary_layer, layer.capsule_layer)
    return REFERENCE
