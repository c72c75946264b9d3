"""The settings of nnU-Net's own network (Isensee et al. 2021)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from capsbench.errors import require
from capsbench.models.base import (
    MOST_LEVELS,
    MOST_WIDTH,
    Model,
    Shape,
    Strides,
    halving_strides,
    planned_strides,
    require_levels,
    require_strides,
    strides_for,
)

FIRST_WIDTH, WIDEST, WIDEST_IN_3D, SMALLEST_SIDE = 32, 512, 320, 4


@dataclass(frozen=True)
class NNUNet(Model):
    network = "NNUNetNetwork"
    is_per_image, has_3d = True, True

    widths: tuple[int, ...] | None = None
    """By default, what nnU-Net plans for the training size."""
    deep_supervision: bool = True
    strides: Strides | None = None

    def __post_init__(self) -> None:
        if self.widths is not None:
            require_levels("widths", self.widths, MOST_WIDTH)
        require_strides(self.strides, len(self.widths) if self.widths else None)
        require(not self.strides or 2 not in self.strides[0], "strides", "must start with ones")

    @property
    def levels(self) -> int:
        return len(self.widths) if self.widths else 2

    def for_patch(self, shape: Shape, spacing: Sequence[float]) -> Model:
        levels = len(self.widths or planned_strides(shape, spacing, MOST_LEVELS))
        return replace(self, strides=self.strides or strides_for(shape, spacing, max(2, levels)))

    def for_data(self, classes: int, shape: Shape) -> "NNUNet":
        most = max(2, 1 + int(math.log2(min(shape) / SMALLEST_SIDE)))
        levels = len(self.widths or self.strides or ()) or min(most, MOST_LEVELS)
        widest = WIDEST_IN_3D if self.is_3d else WIDEST
        widths = tuple(min(FIRST_WIDTH * 2**level, widest) for level in range(levels))
        strides = halving_strides(levels, 3 if self.is_3d else 2)
        return replace(self, widths=self.widths or widths, strides=self.strides or strides)
