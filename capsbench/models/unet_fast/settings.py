"""The settings of a U-Net that is built to train quickly."""

from dataclasses import dataclass

from capsbench.models.base import MOST_WIDTH, Model, require_levels


@dataclass(frozen=True)
class UNetFast(Model):
    """`widths` holds the channels at each level, from half the image's size down."""

    network = "FastUNet"
    standard_lr = 5e-3

    widths: tuple[int, ...] = (16, 32, 48, 64)

    def __post_init__(self) -> None:
        require_levels("widths", self.widths, MOST_WIDTH)

    @property
    def levels(self) -> int:
        return len(self.widths) + 1
