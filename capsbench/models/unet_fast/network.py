"""A U-Net that never works at the image's full size, where narrow convolutions are slowest."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsbench.models.outputs import LogitNetwork
from capsbench.models.unet_fast.settings import UNetFast


def convolution(inputs: int, outputs: int, stride: int = 1, window: int = 3) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, window, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Decoder(nn.Module):
    """From an encoder's features, finest first, to logits. Skips are added, which is cheaper."""

    def __init__(self, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        steps = list(pairwise(widths[::-1]))
        self.narrowing = nn.ModuleList(nn.Conv2d(*step, 1, bias=False) for step in steps)
        self.blocks = nn.ModuleList(convolution(narrow, narrow) for _, narrow in steps)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, skips: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        *skips, features = skips
        for narrow, block, skip in zip(self.narrowing, self.blocks, skips[::-1], strict=True):
            features = block(F.interpolate(narrow(features), skip.shape[2:]) + skip)
        return upsampled(self.head(features).contiguous(), shape)


def upsampled(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bilinear, as two products: unlike `interpolate`'s, their gradients repeat on CUDA."""
    kind = torch.promote_types(planes.dtype, torch.float32)
    down, along = (
        F.interpolate(torch.eye(old, device=planes.device, dtype=kind)[None], new, mode="linear")[0]
        for old, new in zip(planes.shape[2:], shape, strict=True)
    )
    return down.T @ (planes @ along)


class FastUNet(LogitNetwork):
    def __init__(self, settings: UNetFast, classes: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(
                # The first window is even, so that its outputs are centred on 2 x 2 pixels.
                convolution(narrow, wide, stride=2, window=3 if level else 4),
                convolution(wide, wide),
            )
            for level, (narrow, wide) in enumerate(pairwise((settings.channels, *settings.widths)))
        )
        self.decoder = Decoder(settings.widths, classes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def logits(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for block in self.encoder:
            features.append(block(features[-1]))
        return [self.decoder(features[1:], images.shape[2:])]
