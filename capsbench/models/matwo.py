"""Matwo-CapsNet (Bonheur et al. 2019), in the layouts of `settings.Matwo`."""

import math

import torch
from torch import Tensor, nn

from capsbench.kernels.backends import REFERENCE, Backend, fused_backend
from capsbench.kernels.reference import unit_columns
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, Weights
from capsbench.models.settings import Matwo


class CapsuleLayer(nn.Module):
    def __init__(self, children: int, parents: int, spec: LayerSpec) -> None:
        super().__init__()
        self.spec = spec
        shapes = Weights(*((children, parents, *shape) for shape in spec.pair_shapes))
        bound = math.sqrt(3 / spec.taps_per_output)
        appearance_scale = 2 / math.sqrt(spec.appearance_size * children)
        self.window = nn.Parameter(torch.empty(shapes.window).uniform_(-bound, bound))
        self.pose = nn.Parameter(torch.randn(shapes.pose) * 0.15)
        self.appearance = nn.Parameter(torch.randn(shapes.appearance) * appearance_scale)
        self.bias = nn.Parameter(torch.randn(shapes.bias) * 0.01)

    def forward(self, sources: list[Tensor], backend: Backend) -> Tensor:
        original = self.spec.pose_treatment == "original"
        pose = unit_columns(self.pose) if original else self.pose
        weights = Weights[Tensor](self.window, pose, self.appearance, self.bias)
        return backend.capsule_layer(sources, weights, self.spec)


class MatwoCapsNet(nn.Module):
    """Maps images (batch, 1, height, width) to class scores (batch, classes, height, width)."""

    def __init__(self, settings: Matwo, classes: int) -> None:
        super().__init__()
        self.settings, self.capsule = settings, settings.capsule
        self.layout = settings.layout(classes)
        self._specs = tuple(dict.fromkeys(layer.spec for layer in self.layout))
        types, size = settings.shape[0], self.capsule.appearance_size
        self.primary = nn.Conv2d(1, types * size**2, PRIMARY_WINDOW, padding="same")
        self.primary_matrices = nn.Parameter(torch.randn(types, size, size) * 0.5)
        self.layers = nn.ModuleList(
            CapsuleLayer(layer.children, layer.parents, layer.spec) for layer in self.layout
        )

    @property
    def backend(self) -> Backend:
        if self.settings.kernel == "reference":
            return REFERENCE
        weights = self.primary_matrices
        return fused_backend(self._specs, weights.device, weights.dtype)

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != 1:
            raise ValueError(
                f"expected images (batch, 1, height, width), not {tuple(images.shape)}"
            )
        backend, matrices = self.backend, self.primary_matrices
        capsules = backend.primary_layer(
            images.to(matrices), self.primary.weight, self.primary.bias, matrices, self.capsule
        )
        skips: list[Tensor] = []
        for layer, module in zip(self.layout, self.layers, strict=True):
            sources = [capsules]
            if layer.joins:
                skip = skips.pop()
                sources = [crop_to(capsules, skip), skip]
            capsules = module(sources, backend)
            if layer.skip:
                skips.append(capsules)
        return capsules.squeeze(-1).permute(0, 3, 1, 2).contiguous()


def crop_to(capsules: Tensor, skip: Tensor) -> Tensor:
    """Drop the row or column that upsampling adds to an odd size."""
    if capsules.shape[1:3] == skip.shape[1:3]:
        return capsules
    return capsules[:, : skip.shape[1], : skip.shape[2]]
