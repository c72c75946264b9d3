"""Torch's layers for two or three dimensions, so that a network is written once for both."""

from typing import Any, NamedTuple

import torch
from torch import nn


class Layers(NamedTuple):
    convolution: Any
    transposed: Any
    batch_norm: Any
    instance_norm: Any
    channels_last: torch.memory_format


_2D = Layers(nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.InstanceNorm2d, torch.channels_last)
_3D = Layers(
    nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d, nn.InstanceNorm3d, torch.channels_last_3d
)
LAYERS = {2: _2D, 3: _3D}
