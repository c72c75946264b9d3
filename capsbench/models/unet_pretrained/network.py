"""A U-Net whose encoder is one of timm's networks."""

import torch
from torch import Tensor, nn

from capsbench.errors import SettingError
from capsbench.models.outputs import LogitNetwork
from capsbench.models.unet_fast.network import Decoder, convolution
from capsbench.models.unet_pretrained.settings import UNetPretrained

FIRST_WIDTH, WIDEST = 32, 256


class PretrainedUNet(LogitNetwork):
    def __init__(self, settings: UNetPretrained, classes: int) -> None:
        super().__init__()
        try:
            import timm
        except (ImportError, RuntimeError) as error:
            remedy = "run: pip install 'capsbench[pretrained]'"
            raise SettingError("model", f"cannot import timm ({error}); {remedy}") from None
        self.encoder = timm.create_model(
            settings.encoder, settings.pretrained, features_only=True, in_chans=settings.channels
        )
        channels = self.encoder.feature_info.channels()
        widths = tuple(min(FIRST_WIDTH * 2**level, WIDEST) for level in range(len(channels)))
        self.skips = nn.ModuleList(map(convolution, channels, widths))
        self.decoder = Decoder(widths, classes)
        self.to(memory_format=torch.channels_last)

    def logits(self, images: Tensor) -> list[Tensor]:
        features = zip(self.skips, self.encoder(images), strict=True)
        return [self.decoder([skip(each) for skip, each in features], images.shape[2:])]
