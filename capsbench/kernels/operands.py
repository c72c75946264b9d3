"""Fused kernels get bare addresses, so an operand that does not fit would corrupt memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capsbench.kernels.spec import LayerSpec, Weights

CPU = torch.device("cpu")


def require_shapes(
    tensors: Sequence[Tensor], shapes: Sequence[tuple[int, ...]], device: torch.device
) -> None:
    for tensor, shape in zip(tensors, shapes, strict=True):
        if tensor.shape != shape or tensor.dtype != torch.float32 or tensor.device != device:
            got = f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"
            raise ValueError(f"operands do not fit: got {got}, wanted float32 {shape} on {device}")


def require_layer_operands(
    sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec, device: torch.device
) -> None:
    pairs = (sum(source.shape[3] for source in sources), weights.bias.shape[-1])
    shapes = [(*sources[0].shape[:3], source.shape[3], spec.entries) for source in sources]
    shapes += [pairs + shape for shape in spec.pair_shapes]
    require_shapes([*sources, *weights], shapes, device)
