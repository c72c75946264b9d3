"""The settings of a U-Net that is built to train quickly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from capsbench.models.base import (
    MOST_WIDTH,
    Model,
    Shape,
    Strides,
    planned_strides,
    require_levels,
    require_strides,
    strides_for,
)

WIDTHS = (16, 32, 64, 96, 128)
WHOLE_FRAME_WIDTHS = (16, 32, 48, 64)


@dataclass(frozen=True)
class UNetFast(Model):
    """On whole frames, its first level already halves the image."""

    network = "FastUNet"
    standard_lr, has_3d, gains_from_bfloat16 = 5e-3, True, True

    widths: tuple[int, ...] | None = None
    """The channels at each level."""
    strides: Strides | None = None

    def __post_init__(self) -> None:
        if self.widths is not None:
            require_levels("widths", self.widths, MOST_WIDTH)
        require_strides(self.strides, len(self.widths) if self.widths else None)

    @property
    def levels(self) -> int:
        halves_first = not self.strides or 2 in self.strides[0]
        return len(self.completed.widths or ()) + int(halves_first)

    @property
    def completed(self) -> "UNetFast":
        if not self.strides:
            widths = self.widths or WHOLE_FRAME_WIDTHS
            return replace(
                self, widths=widths, strides=((2,) * (3 if self.is_3d else 2),) * len(widths)
            )
        usual = (*WIDTHS, *[WIDTHS[-1]] * len(self.strides))
        return replace(self, widths=self.widths or usual[: len(self.strides)])

    def for_patch(self, shape: Shape, spacing: Sequence[float]) -> Model:
        levels = len(self.widths or planned_strides(shape, spacing, len(WIDTHS)))
        return replace(
            self, strides=self.strides or strides_for(shape, spacing, max(2, levels))
        ).completed

    def for_data(self, classes: int, shape: Shape) -> Model:
        return self.completed
