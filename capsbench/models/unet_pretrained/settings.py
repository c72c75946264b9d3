"""The settings of a U-Net on one of timm's pretrained encoders."""

from dataclasses import dataclass, replace
from functools import cache

from capsbench.errors import SettingError, first_line
from capsbench.models.base import Model, Shape


@dataclass(frozen=True)
class UNetPretrained(Model):
    network = "PretrainedUNet"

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
