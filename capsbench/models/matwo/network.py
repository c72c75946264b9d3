"""Matwo-CapsNet (Bonheur et al. 2019), in the layouts of `models.matwo.Matwo`."""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsbench.kernels.backends import REFERENCE, CapsuleBackend, fused_backend
from capsbench.kernels.reference import class_scores, unit_columns
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, Link, Weights
from capsbench.models.capsules.layouts import lowest_layer, sources
from capsbench.models.capsules.wiring import run_layers
from capsbench.models.matwo.settings import Matwo
from capsbench.models.outputs import Outputs
from capsbench.models.unet_fast.network import upsampled

LOGIT_GAIN = 8.0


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

    def weights(self) -> Weights[Tensor]:
        original = self.spec.pose_treatment == "original"
        pose = unit_columns(self.pose) if original else self.pose
        return Weights(self.window, pose, self.appearance, self.bias)

    def forward(self, sources: list[Tensor], backend: CapsuleBackend) -> Tensor:
        return backend.capsule_layer(sources, self.weights(), self.spec)


_FORWARD = CapsuleLayer.forward


def _is_plain(layer: nn.Module) -> TypeGuard[CapsuleLayer]:
    """Whether calling the layer would only run the `forward` above, with no hook around it."""
    return type(layer) is CapsuleLayer and not (
        getattr(layer.forward, "__func__", None) is not _FORWARD
        or layer._forward_pre_hooks
        or layer._forward_hooks
        or layer._backward_pre_hooks
        or layer._backward_hooks
        or nn.modules.module._has_any_global_hook()
    )


class MatwoCapsNet(nn.Module):
    """Maps images (batch, channels, height, width) to scores (batch, classes, height, width)."""

    def __init__(self, settings: Matwo, classes: int) -> None:
        super().__init__()
        self.settings, self.capsule = settings, settings.capsule
        self.layout = settings.layers(classes)
        self._specs = tuple(dict.fromkeys(layer.spec for layer in self.layout))
        types, size = settings.types[0], settings.appearance_size
        self.primary = nn.Conv2d(settings.channels, types * size**2, PRIMARY_WINDOW, padding="same")
        self.primary_matrices = nn.Parameter(torch.randn(types, size, size) * 0.5)
        self.layers = nn.ModuleList(
            CapsuleLayer(layer.children, layer.parents, layer.spec) for layer in self.layout
        )
        widths = settings.decoder_widths(classes)
        self.decoder = Decoder(widths) if widths else None

    @property
    def backend(self) -> CapsuleBackend:
        if self.settings.kernel == "reference":
            return REFERENCE
        weights = self.primary_matrices
        return fused_backend(self._specs, weights.device, weights.dtype)

    def _primary_operands(self, images: Tensor) -> tuple[Any, ...]:
        if images.ndim != 4 or images.shape[1] != self.settings.channels:
            wanted = f"(batch, {self.settings.channels}, height, width)"
            raise ValueError(f"expected images {wanted}, not {[*images.shape]}")
        matrices = self.primary_matrices
        return images.to(matrices), self.primary.weight, self.primary.bias, matrices

    def _capsules(self, images: Tensor) -> Iterator[Tensor]:
        """Each layer's output, from calling its module."""
        backend = self.backend
        primary = backend.primary_layer(*self._primary_operands(images), self.capsule)
        return run_layers(self.layout, (partial(m, backend=backend) for m in self.layers), primary)

    def _last_capsules(self, images: Tensor) -> Tensor:
        """In one call of the backend, unless that would pass over a user's change to a layer."""
        network, modules = self.backend.network, list(filter(_is_plain, self.layers))
        if network is None or images.requires_grad or len(modules) < len(self.layers):
            return deque(self._capsules(images), maxlen=1).pop()
        (images, *weights), links = self._primary_operands(images), list[Link]()
        for numbers, module in zip(sources(self.layout), modules, strict=True):
            weights += (layer_weights := module.weights())
            links.append(Link(module.spec, layer_weights.bias.shape[-1], numbers))
        return network(images, weights, self.capsule, tuple(links))

    def _scores(self, last: Tensor) -> Tensor:
        if not self.layout[-1].spec.scores:
            last = class_scores(*last.tensor_split([self.capsule.pose.stop], -1))
        return last.squeeze(-1).permute(0, 3, 1, 2).contiguous()

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(self._last_capsules(images))

    def outputs(self, images: Tensor) -> Outputs:
        """The scores, and the weighted reconstruction error that training adds to its loss."""
        if self.decoder is None:
            return Outputs([self(images)], False, gain=LOGIT_GAIN)
        if self.settings.reconstruction == "lowest_level":
            outputs = list(self._capsules(images))
            fed, last = outputs[lowest_layer(self.layout)], outputs[-1]
        else:
            last = self._last_capsules(images)
            fed = last if self.settings.reconstruction == "all_classes" else last[..., 1:, :]
        error = F.mse_loss(self.decoder(fed, images.shape[2:]), images)
        penalty = self.settings.reconstruction_weight * error
        return Outputs([self._scores(last)], False, penalty, LOGIT_GAIN)


class Decoder(nn.Module):
    """Rebuilds the image from capsules, with 1x1 convolutions."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*step) for step in pairwise(widths))

    def forward(self, capsules: Tensor, size: tuple[int, ...]) -> Tensor:
        first, *rest = self.layers
        features = first(capsules.flatten(3))
        if features.shape[1:3] != size:
            # Upsampling commutes with the first layer, and costs far less after it.
            features = upsampled(features.movedim(3, 1), size).movedim(1, 3)
        for layer in rest:
            features = layer(features.relu())
        return features.movedim(3, 1)
