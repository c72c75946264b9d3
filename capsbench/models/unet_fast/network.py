"""A U-Net that does little at the image's full size, where narrow convolutions are slowest."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capsbench.models.layers import LAYERS
from capsbench.models.outputs import LogitNetwork
from capsbench.models.unet_fast.settings import UNetFast


def convolution(
    inputs: int, outputs: int, stride: tuple[int, ...] = (1, 1), window: int | list[int] = 3
) -> nn.Module:
    layers = LAYERS[len(stride)]
    return nn.Sequential(
        layers.convolution(inputs, outputs, window, stride, padding=1, bias=False),
        layers.batch_norm(outputs),
        nn.ReLU(inplace=True),
    )


class Decoder(nn.Module):
    """From an encoder's features, finest first, to logits. Skips are added, which is cheaper."""

    def __init__(self, widths: tuple[int, ...], classes: int, dims: int = 2) -> None:
        super().__init__()
        steps, mixing = list(pairwise(widths[::-1])), LAYERS[dims].convolution
        self.narrowing = nn.ModuleList(mixing(*step, 1, bias=False) for step in steps)
        self.blocks = nn.ModuleList(convolution(narrow, narrow, (1,) * dims) for _, narrow in steps)
        self.head = mixing(widths[0], classes, 1)

    def forward(self, skips: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        *skips, features = skips
        for narrow, block, skip in zip(self.narrowing, self.blocks, skips[::-1], strict=True):
            features = block(F.interpolate(narrow(features), skip.shape[2:]) + skip)
        return upsampled(self.head(features).contiguous(), shape)


def upsampled(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Linear, by matrix products: unlike `interpolate`'s, their gradients repeat on CUDA."""
    if planes.shape[2:] == shape:
        return planes
    kind = torch.promote_types(planes.dtype, torch.float32)
    *across, down, along = (
        F.interpolate(torch.eye(old, device=planes.device, dtype=kind)[None], new, mode="linear")[0]
        for old, new in zip(planes.shape[2:], shape, strict=True)
    )
    if across:
        planes = (across[0].T @ planes.flatten(3)).unflatten(3, planes.shape[3:])
    return down.T @ (planes @ along)


def _level(inputs: int, outputs: int, stride: tuple[int, ...], is_first: bool) -> nn.Module:
    if is_first and 2 not in stride:
        return nn.Sequential(convolution(inputs, outputs, stride))
    # A first window that halves is even, so that its outputs are centred on two pixels.
    window = [2 + step for step in stride] if is_first else 3
    return nn.Sequential(
        convolution(inputs, outputs, stride, window),
        convolution(outputs, outputs, (1,) * len(stride)),
    )


class FastUNet(LogitNetwork):
    def __init__(self, settings: UNetFast, classes: int) -> None:
        super().__init__()
        widths, strides = settings.completed.widths or (), settings.completed.strides or ()
        steps = zip(pairwise((settings.channels, *widths)), strides, strict=True)
        self.encoder = nn.ModuleList(
            _level(*channels, stride, level == 0) for level, (channels, stride) in enumerate(steps)
        )
        self.decoder = Decoder(widths, classes, len(strides[0]))
        self._layout = LAYERS[len(strides[0])].channels_last
        self.to(memory_format=self._layout)

    def logits(self, images: Tensor) -> list[Tensor]:
        features = [images.contiguous(memory_format=self._layout)]
        for block in self.encoder:
            features.append(block(features[-1]))
        return [self.decoder(features[1:], images.shape[2:])]
