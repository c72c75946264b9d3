"""nnU-Net's network, from the library that nnU-Net itself builds it with."""

import numpy as np
import torch.nn.functional as F
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from torch import Tensor, nn

from capsbench.models.layers import LAYERS
from capsbench.models.nnunet.settings import NNUNet
from capsbench.models.outputs import LogitNetwork


class NNUNetNetwork(LogitNetwork):
    def __init__(self, settings: NNUNet, classes: int) -> None:
        super().__init__()
        settings = settings.for_data(classes, (256, 256))
        widths, strides = settings.widths or (), settings.strides or ()
        layers = LAYERS[len(strides[0])]
        self.unet = PlainConvUNet(
            input_channels=settings.channels,
            n_stages=len(widths),
            features_per_stage=widths,
            conv_op=layers.convolution,
            kernel_sizes=3,
            strides=strides,
            n_conv_per_stage=2,
            num_classes=classes,
            n_conv_per_stage_decoder=2,
            conv_bias=True,
            norm_op=layers.instance_norm,
            norm_op_kwargs={"affine": True},
            nonlin=nn.LeakyReLU,
            nonlin_kwargs={"inplace": True},
            deep_supervision=True,
        )
        self.unet.apply(self.unet.initialize)
        self._factors = np.cumprod(strides, 0).tolist()
        # As in nnU-Net, the coarsest output is not supervised.
        self._heads = max(1, len(widths) - 2) if settings.deep_supervision else 1

    def logits(self, images: Tensor) -> list[Tensor]:
        shape = images.shape[2:]
        missing = [-side % factor for side, factor in zip(shape, self._factors[-1], strict=True)]
        padded = F.pad(images, [amount for after in missing[::-1] for amount in (0, after)])
        heads = []
        for head, factors in zip(self.unet(padded)[: self._heads], self._factors, strict=False):
            sides = (-(-side // factor) for side, factor in zip(shape, factors, strict=True))
            heads.append(head[(..., *map(slice, sides))])
        return heads
