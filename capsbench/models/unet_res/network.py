"""U-Net Res: the convolutional baseline."""

from functools import cache, partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsbench.kernels.backends import TORCH, Backend, checked_backend
from capsbench.kernels.selfcheck import module_error
from capsbench.models.layers import LAYERS
from capsbench.models.outputs import LogitNetwork, Outputs
from capsbench.models.unet_res.settings import UNetRes


def instance_norm(channels: int) -> nn.Module:
    """Instance norm with a scale and shift; as one group a channel, it runs as one operation."""
    return nn.GroupNorm(channels, channels)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: tuple[int, ...] = (1, 1)) -> None:
        super().__init__()
        convolution = LAYERS[len(stride)].convolution
        self.body = nn.Sequential(
            convolution(inputs, outputs, 3, stride, padding=1, bias=False),
            instance_norm(outputs),
            nn.ReLU(),
            convolution(outputs, outputs, 3, padding=1, bias=False),
            instance_norm(outputs),
        )
        self.shortcut = convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.body(features) + self.shortcut(features))


class ResidualUNet(LogitNetwork):
    __jit_unused_properties__ = ("backend",)

    def __init__(self, settings: UNetRes, classes: int) -> None:
        super().__init__()
        same, *strides = settings.level_strides
        steps = list(zip(pairwise(settings.widths), strides, strict=True))
        layers = LAYERS[len(same)]
        self._can_fuse, self._is_3d = settings.has_fused_layers, len(same) == 3
        self.stem = ResidualBlock(settings.channels, settings.widths[0], same)
        self.encoder = nn.ModuleList(ResidualBlock(*widths, stride) for widths, stride in steps)
        steps.reverse()
        self.ups = nn.ModuleList(layers.transposed(wide, w, by, by) for (w, wide), by in steps)
        self.decoder = nn.ModuleList(ResidualBlock(2 * w, w, same) for (w, _), _ in steps)
        self.head = layers.convolution(settings.widths[0], classes, 1)

    def logits(self, images: Tensor) -> list[Tensor]:
        skips = [self.stem(images)]
        for block in self.encoder:
            skips.append(block(skips[-1]))
        features = skips.pop()
        for up, block in zip(self.ups, self.decoder, strict=True):
            skip = skips.pop()
            # Upsampling adds one to an odd side.
            features = up(features)[..., : skip.shape[-2], : skip.shape[-1]]
            if self._is_3d:
                features = features[:, :, : skip.shape[2]]
            features = block(torch.cat([features, skip], 1))
        return [self.head(features)]

    @property
    def backend(self) -> Backend:
        weights = self.head.weight
        is_plain = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        fits = is_plain and self._can_fuse and weights.is_cpu and weights.dtype == torch.float32
        return _fused_backend() if fits else TORCH

    def outputs(self, images: Tensor) -> Outputs:
        """What capsbench trains and predicts with: the fused layers, where there are any.

        They read only the weights, so `forward` leaves them out: a user may have changed a layer.
        """
        is_fused = self.backend.name != TORCH.name
        heads = _fused_logits(self, images) if is_fused else self.logits(images)
        return Outputs(heads, are_logits=True)


def _fused_logits(network: ResidualUNet, images: Tensor) -> list[Tensor]:
    """Run `logits` on a stand-in for the network, with a fused function for each module."""
    from capsbench.kernels.cpu.unet.layers import expand, residual_block

    stand_in: Any = SimpleNamespace(
        _is_3d=False,
        stem=partial(residual_block, network.stem),
        encoder=[partial(residual_block, block) for block in network.encoder],
        ups=[partial(expand, up) for up in network.ups],
        decoder=[partial(residual_block, block) for block in network.decoder],
        head=partial(expand, network.head),
    )
    return ResidualUNet.logits(stand_in, images)


@cache
def _fused_backend() -> Backend:
    """The fused layers' reference is a small network of torch's layers."""

    def check() -> Backend:
        with torch.device("meta"):
            network = ResidualUNet(UNetRes((3, 5)), classes=2)
        return Backend("fused-cpu", error=module_error(_fused_logits, ResidualUNet.logits, network))

    return checked_backend(check, TORCH, "cpu")
