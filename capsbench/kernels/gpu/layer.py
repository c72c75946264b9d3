"""The fused layer as a differentiable torch function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels.gpu.stages import Stages
from capsbench.kernels.spec import LayerSpec, Weights


def capsule_layer(sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec) -> Tensor:
    """Equal to `reference.capsule_layer`, for float32 tensors on one CUDA device.

    The output and the sources' gradients are dense but not contiguous: x is their fastest axis.
    """
    _require_fit(sources, weights, spec)
    return _FusedLayer.apply(spec, *weights, *sources)


def _require_fit(sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec) -> None:
    """The kernels trust their sizes, so a misfit would read outside a tensor."""
    pixels = sources[0].shape[:3]
    if any(s.ndim != 5 or s.shape != (*pixels, s.shape[3], spec.entries) for s in sources):
        raise ValueError(f"capsules of shapes {[tuple(s.shape) for s in sources]} do not fit")
    pairs = (sum(source.shape[3] for source in sources), weights.bias.shape[-1])
    if any(w.shape != (*pairs, *shape) for w, shape in zip(weights, spec.pair_shapes, strict=True)):
        raise ValueError(f"weights of shapes {[tuple(w.shape) for w in weights]} do not fit")
    if {(t.dtype, t.device) for t in (*sources, *weights)} != {(torch.float32, sources[0].device)}:
        raise ValueError("capsules and weights must be float32 and on one device")


def _stages(tensors: Sequence[Tensor], spec: LayerSpec) -> Stages:
    return Stages(tensors[4:], Weights(*(weight.contiguous() for weight in tensors[:4])), spec)


class _FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: LayerSpec, *tensors: Tensor) -> Tensor:
        ctx.spec = spec
        ctx.save_for_backward(*tensors)
        with torch.cuda.device_of(tensors[0]):
            return _stages(tensors, spec).output()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        with torch.cuda.device_of(outer):
            stages = _stages(ctx.saved_tensors, ctx.spec)
            return None, *stages.gradients(outer, of_sources=any(ctx.needs_input_grad[5:]))
