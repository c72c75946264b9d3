"""nnU-Net's network, from the library that nnU-Net itself builds it with."""

import torch.nn.functional as F
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from torch import Tensor, nn

from capsbench.models.nnunet.settings import NNUNet, planned_widths
from capsbench.models.outputs import LogitNetwork


class NNUNetNetwork(LogitNetwork):
    def __init__(self, settings: NNUNet, classes: int) -> None:
        super().__init__()
        widths = settings.widths or planned_widths(256)
        self.unet = PlainConvUNet(
            input_channels=settings.channels,
            n_stages=len(widths),
            features_per_stage=widths,
            conv_op=nn.Conv2d,
            kernel_sizes=3,
            strides=[1] + [2] * (len(widths) - 1),
            n_conv_per_stage=2,
            num_classes=classes,
            n_conv_per_stage_decoder=2,
            conv_bias=True,
            norm_op=nn.InstanceNorm2d,
            norm_op_kwargs={"affine": True},
            nonlin=nn.LeakyReLU,
            nonlin_kwargs={"inplace": True},
            deep_supervision=True,
        )
        self.unet.apply(self.unet.initialize)
        self._multiple = 2 ** (len(widths) - 1)
        # As in nnU-Net, the coarsest output is not supervised.
        self._heads = max(1, len(widths) - 2) if settings.deep_supervision else 1

    def logits(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        padded = F.pad(images, (0, -width % self._multiple, 0, -height % self._multiple))
        return [
            head[..., : -(-height // 2**level), : -(-width // 2**level)]
            for level, head in enumerate(self.unet(padded)[: self._heads])
        ]
