"""SegCaps (LaLonde and Bagci 2018): vector capsules with locally constrained dynamic routing."""

import math
from collections import deque

import torch
from torch import Tensor, nn

from capsbench.kernels.reference import squash
from capsbench.models.capsules.layouts import Layer
from capsbench.models.capsules.wiring import run_layers
from capsbench.models.segcaps.settings import SegCaps

# Sums start this many times as long as their children; shorter ones are squashed to nothing.
INITIAL_GAIN = 2.5


class PrimaryVectors(nn.Conv2d):
    def forward(self, sources: list[Tensor]) -> Tensor:  # type: ignore[override]
        return super().forward(sources[0]).relu().movedim(1, 3)[..., None, :]


class VectorLayer(nn.Module):
    """All child types share one transformation, and the routed sum gets a bias."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        spec, self.iterations = layer.spec, layer.spec.iterations
        convolution = nn.ConvTranspose2d if spec.resample == "up" else nn.Conv2d
        outputs = layer.parents * layer.length
        self.votes = convolution(
            layer.child_length, outputs, spec.window, spec.stride, spec.padding, bias=False
        )
        terms = layer.children * spec.taps_per_output * layer.length
        nn.init.normal_(self.votes.weight, std=INITIAL_GAIN * layer.parents / math.sqrt(terms))
        self.bias = nn.Parameter(torch.full((layer.parents, layer.length), 0.1))

    def forward(self, sources: list[Tensor]) -> Tensor:
        children = torch.cat([source.movedim(3, 1) for source in sources], 1)
        votes = self.votes(children.flatten(0, 1).movedim(3, 1)).movedim(1, 3)
        # (batch, children, height, width, parents, length)
        votes = votes.unflatten(0, children.shape[:2]).unflatten(-1, self.bias.shape)
        parents = squash(votes.sum(1) / len(self.bias) + self.bias)
        logits: Tensor | float = 0.0
        for _ in range(self.iterations - 1):
            logits = (votes * parents[:, None]).sum(-1, keepdim=True) + logits
            parents = squash((logits.softmax(-2) * votes).sum(1) + self.bias)
        return parents


class SegCapsNet(nn.Module):
    """Maps images (batch, channels, height, width) to the lengths of the class capsules."""

    def __init__(self, settings: SegCaps, classes: int) -> None:
        super().__init__()
        first, *rest = self.layout = settings.layers(classes)
        primary = PrimaryVectors(
            settings.channels, first.length, first.spec.window, padding=first.spec.padding
        )
        self.layers = nn.ModuleList([primary, *map(VectorLayer, rest)])

    def forward(self, images: Tensor) -> Tensor:
        last = deque(run_layers(self.layout, self.layers, images), maxlen=1).pop()
        return last.norm(dim=-1).movedim(3, 1).contiguous()
