"""The settings of nnU-Net's own 2D network (Isensee et al. 2021)."""

import math
from dataclasses import dataclass, replace

from capsbench.models.base import MOST_LEVELS, MOST_WIDTH, Model, Shape, require_levels

FIRST_WIDTH, WIDEST, SMALLEST_SIDE = 32, 512, 4


@dataclass(frozen=True)
class NNUNet(Model):
    network = "NNUNetNetwork"
    is_per_image = True

    widths: tuple[int, ...] | None = None
    """By default, what nnU-Net plans for the training size."""
    deep_supervision: bool = True

    def __post_init__(self) -> None:
        if self.widths is not None:
            require_levels("widths", self.widths, MOST_WIDTH)

    @property
    def levels(self) -> int:
        return len(self.widths) if self.widths else 2

    def for_data(self, classes: int, shape: Shape) -> Model:
        return replace(self, widths=self.widths or planned_widths(min(shape)))


def planned_widths(side: int) -> tuple[int, ...]:
    levels = min(max(2, 1 + int(math.log2(side / SMALLEST_SIDE))), MOST_LEVELS)
    return tuple(min(FIRST_WIDTH * 2**level, WIDEST) for level in range(levels))
