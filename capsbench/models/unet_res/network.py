"""U-Net Res: the convolutional baseline."""

from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsbench.kernels.backends import TORCH, Choice, fused_unet_backend
from capsbench.kernels.residual import BlockWeights
from capsbench.models.outputs import LogitNetwork, Outputs
from capsbench.models.unet_res.settings import UNetRes


def instance_norm(channels: int) -> nn.Module:
    """Instance norm with a scale and shift; as one group a channel, it runs as one operation."""
    return nn.GroupNorm(channels, channels)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
            instance_norm(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
            instance_norm(outputs),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.body(features) + self.shortcut(features))


class ResidualUNet(LogitNetwork):
    __jit_unused_properties__ = ("backend",)

    def __init__(self, settings: UNetRes, classes: int) -> None:
        super().__init__()
        steps = list(pairwise(settings.widths))
        self.stem = ResidualBlock(settings.channels, settings.widths[0])
        self.encoder = nn.ModuleList(ResidualBlock(narrow, wide, 2) for narrow, wide in steps)
        steps.reverse()
        self.ups = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in steps)
        self.decoder = nn.ModuleList(ResidualBlock(2 * narrow, narrow) for narrow, _ in steps)
        self.head = nn.Conv2d(settings.widths[0], classes, 1)

    def logits(self, images: Tensor) -> list[Tensor]:
        skips = [self.stem(images)]
        for block in self.encoder:
            skips.append(block(skips[-1]))
        features = skips.pop()
        for up, block in zip(self.ups, self.decoder, strict=True):
            skip = skips.pop()
            features = up(features)[..., : skip.shape[2], : skip.shape[3]]
            features = block(torch.cat([features, skip], 1))
        return [self.head(features)]

    @property
    def backend(self) -> Choice:
        weights = self.head.weight
        is_plain = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        fits = is_plain and weights.is_cpu and weights.dtype == torch.float32
        return fused_unet_backend() if fits else TORCH

    def outputs(self, images: Tensor) -> Outputs:
        """What capsbench trains and predicts with: the fused layers, where there are any.

        They read only the weights, so `forward` leaves them out: a user may have changed a layer.
        """
        layers = self if self.backend.name == TORCH.name else _fused_layers(self)
        return Outputs(ResidualUNet.logits(layers, images), are_logits=True)


def _fused_layers(network: Any) -> Any:
    """Stands in for the network in `logits`, with a fused function for each of its modules."""
    from capsbench.kernels.cpu.unet.layers import expand, residual_block

    def block(module: Any) -> partial[Tensor]:
        (first, early, _, second, late), shortcut = module.body, module.shortcut
        body = first.weight, early.weight, early.bias, second.weight, late.weight, late.bias
        weights = BlockWeights(*body, shortcut.weight, shortcut.bias)
        return partial(residual_block, weights=weights, stride=shortcut.stride[0])

    return SimpleNamespace(
        stem=block(network.stem),
        encoder=map(block, network.encoder),
        ups=[partial(expand, weights=up.weight, biases=up.bias) for up in network.ups],
        decoder=map(block, network.decoder),
        head=partial(expand, weights=network.head.weight.transpose(0, 1), biases=network.head.bias),
    )
