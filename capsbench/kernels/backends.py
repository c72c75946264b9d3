"""Choose what computes a network's layers on a device. A fused kernel must first prove itself."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

from capsbench.errors import first_line
from capsbench.kernels import reference
from capsbench.kernels.selfcheck import TOLERANCE, layer_error, network_error, primary_error
from capsbench.kernels.spec import LayerSpec, Weights


@dataclass(frozen=True)
class Backend:
    name: str
    _: KW_ONLY
    error: float = 0.0
    """The largest relative error that its check found."""
    fault: str | None = None
    """Why the reference stands in for a fused kernel."""


@dataclass(frozen=True)
class CapsuleBackend(Backend):
    primary_layer: Callable[..., Tensor]
    capsule_layer: Callable[[Sequence[Tensor], Weights[Tensor], LayerSpec], Tensor]
    network: Callable[..., Tensor] | None = None
    """Runs the primary layer and all others in one call, where that is faster."""


TORCH = Backend("torch")
REFERENCE = CapsuleBackend("reference", reference.primary_layer, reference.capsule_layer)

B = TypeVar("B", bound=Backend)


@cache
def fused_backend(
    specs: tuple[LayerSpec, ...], device: torch.device, dtype: torch.dtype
) -> CapsuleBackend:
    """The fused kernels for a network's layers, if there are any and they match the reference."""
    if dtype != torch.float32 or device.type not in ("cpu", "cuda"):
        return REFERENCE

    def check() -> CapsuleBackend:
        backend = load_backend(device)
        errors = [layer_error(backend.capsule_layer, spec, device) for spec in specs]
        if backend.network:
            # This covers the primary layer's kernel too.
            errors.append(network_error(backend.network, specs[0], device))
        else:
            errors.append(primary_error(backend.primary_layer, specs[0], device))
        # Unlike Python's maximum, torch's keeps a NaN.
        return replace(backend, error=torch.tensor(errors).max().item())

    return checked_backend(check, REFERENCE, device.type)


def checked_backend(check: Callable[[], B], fallback: B, device: str) -> B:
    """The backend that `check` returns if its error is small, and otherwise `fallback`."""
    try:
        backend = check()
        if backend.error <= TOLERANCE:
            return backend
        cause = f"its error is {backend.error:.1e}, above {TOLERANCE:.0e}"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
    fault = f"the fused {device} kernel failed its check ({cause}), so the reference is used"
    warnings.warn(fault, stacklevel=3)
    return replace(fallback, fault=fault)


def load_backend(device: torch.device) -> CapsuleBackend:
    if device.type == "cuda":
        from capsbench.kernels.gpu.layer import capsule_layer
        from capsbench.kernels.gpu.primary import primary_layer

        return CapsuleBackend("fused-cuda", primary_layer, capsule_layer)
    from capsbench.kernels.cpu import layer

    return CapsuleBackend("fused-cpu", layer.primary_layer, layer.capsule_layer, layer.network)
