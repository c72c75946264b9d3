"""The settings of a U-Net on one of timm's pretrained encoders."""

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from capsbench.errors import SettingError, first_line
from capsbench.models.base import Model, Shape

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class UNetPretrained(Model):
    encoder: str = "resnet18.a1_in1k"
    pretrained: bool = True

    @property
    def levels(self) -> int:
        return 6

    @property
    def without_weights(self) -> Model:
        return replace(self, pretrained=False)

    def for_data(self, classes: int, shape: Shape) -> Model:
        _try_once(self, classes, shape)
        return self

    def build(self, classes: int) -> "nn.Module":
        try:
            from capsbench.models.unet_pretrained.network import PretrainedUNet
        except (ImportError, RuntimeError) as error:
            remedy = "run: pip install 'capsbench[pretrained]'"
            raise SettingError("model", f"cannot import timm ({error}); {remedy}") from None
        return PretrainedUNet(self, classes)


@cache
def _try_once(model: UNetPretrained, classes: int, shape: Shape) -> None:
    """This also downloads the weights, before several workers would at once."""
    import torch

    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            model.build(classes).eval()(torch.zeros(1, model.channels, *shape))
    except SettingError:
        raise
    except Exception as error:
        cause = first_line(error)
        raise SettingError("encoder", f"'{model.encoder}' cannot be used: {cause}") from None
