"""The fused layer as a differentiable torch function."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsbench.kernels.gpu.stages import Stages
from capsbench.kernels.operands import require_layer_operands
from capsbench.kernels.spec import LayerSpec, Weights


def capsule_layer(sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec) -> Tensor:
    """Equal to `reference.capsule_layer`, for float32 tensors on one CUDA device.

    The output and the sources' gradients are dense but not contiguous: x is their fastest axis.
    """
    require_layer_operands(sources, weights, spec, sources[0].device)
    return _FusedLayer.apply(spec, torch.is_grad_enabled(), *weights, *sources)


def _stages(tensors: Sequence[Tensor], spec: LayerSpec) -> Stages:
    return Stages(tensors[4:], Weights(*(weight.contiguous() for weight in tensors[:4])), spec)


class _FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: LayerSpec, trains: bool, *tensors: Tensor) -> Tensor:
        ctx.spec = spec
        ctx.save_for_backward(*tensors)
        with torch.cuda.device_of(tensors[0]):
            stages = _stages(tensors, spec)
            ctx.stages = stages if trains and stages.is_worth_keeping else None
            return stages.output(keep=ctx.stages is not None)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        with torch.cuda.device_of(outer):
            # The gradients overwrite what was kept, so a second backward pass starts afresh.
            saved = ctx.saved_tensors
            stages, ctx.stages = ctx.stages, None
            if stages is None:
                stages = _stages(saved, ctx.spec)
            return None, None, *stages.gradients(outer, of_sources=any(ctx.needs_input_grad[6:]))
