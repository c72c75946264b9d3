"""Choose what computes a network's layers on a device. A fused kernel must first prove itself."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from capsbench.errors import first_line
from capsbench.kernels import reference
from capsbench.kernels.selfcheck import (
    TOLERANCE,
    layer_error,
    network_error,
    primary_error,
    unet_errors,
)
from capsbench.kernels.spec import LayerSpec, Weights


class Backend(NamedTuple):
    name: str
    primary_layer: Callable[..., Tensor]
    capsule_layer: Callable[[Sequence[Tensor], Weights[Tensor], LayerSpec], Tensor]
    network: Callable[..., Tensor] | None = None
    """Runs the primary layer and all others in one call, where that is faster."""
    error: float = 0.0
    """The largest relative error that its check found."""
    fault: str | None = None
    """Why the reference stands in for a fused kernel."""


class Choice(NamedTuple):
    """A backend without functions, for callers that have torch's own way beside the fused one."""

    name: str
    error: float = 0.0
    fault: str | None = None


REFERENCE = Backend("reference", reference.primary_layer, reference.capsule_layer)
TORCH = Choice("torch")

B = TypeVar("B", Backend, Choice)


@cache
def fused_backend(
    specs: tuple[LayerSpec, ...], device: torch.device, dtype: torch.dtype
) -> Backend:
    """The fused kernels for a network's layers, if there are any and they match the reference."""
    if dtype != torch.float32 or device.type not in ("cpu", "cuda"):
        return REFERENCE

    def tried() -> tuple[Backend, list[float]]:
        backend = load_backend(device)
        errors = [layer_error(backend.capsule_layer, spec, device) for spec in specs]
        if backend.network:
            # This covers the primary layer's kernel too.
            return backend, [*errors, network_error(backend.network, specs[0], device)]
        return backend, [*errors, primary_error(backend.primary_layer, specs[0], device)]

    return _proven(tried, REFERENCE, device.type)


@cache
def fused_unet_backend() -> Choice:
    """Chooses the residual U-Net's fused CPU layers, if they match the reference."""

    def tried() -> tuple[Choice, list[float]]:
        from capsbench.kernels.cpu.unet.layers import expand, residual_block

        return Choice("fused-cpu"), unet_errors(residual_block, expand)

    return _proven(tried, TORCH, "cpu")


def _proven(tried: Callable[[], tuple[B, list[float]]], stand_in: B, device: str) -> B:
    try:
        backend, errors = tried()
        if all(error <= TOLERANCE for error in errors):
            return backend._replace(error=max(errors))
        cause = f"its error is {torch.tensor(errors).max():.1e}, above {TOLERANCE:.0e}"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
    fault = f"the fused {device} kernel failed its check ({cause}), so the reference is used"
    warnings.warn(fault, stacklevel=3)
    return stand_in._replace(fault=fault)


def load_backend(device: torch.device) -> Backend:
    if device.type == "cuda":
        from capsbench.kernels.gpu.layer import capsule_layer
        from capsbench.kernels.gpu.primary import primary_layer

        return Backend("fused-cuda", primary_layer, capsule_layer)
    from capsbench.kernels.cpu import layer

    return Backend("fused-cpu", layer.primary_layer, layer.capsule_layer, layer.network)
