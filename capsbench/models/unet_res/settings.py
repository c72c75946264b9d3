"""The residual U-Net's settings and size, and its widths for another model's size."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

from capsbench.errors import SettingError, require
from capsbench.models.base import (
    MOST_WIDTH,
    Model,
    Shape,
    Strides,
    halving_strides,
    require_levels,
    require_strides,
    strides_for,
)

MATCH_TOLERANCE = 0.02


@dataclass(frozen=True)
class UNetRes(Model):
    """A U-Net of residual blocks, with `widths` channels at each level."""

    network = "ResidualUNet"
    standard_lr, paper_lr = 5e-3, 2e-4
    is_per_image, has_3d = True, True

    widths: tuple[int, ...] = (8, 16, 32, 64)
    strides: Strides | None = None

    def __post_init__(self) -> None:
        require_levels("widths", self.widths, MOST_WIDTH)
        require_strides(self.strides, len(self.widths))
        require(not self.strides or 2 not in self.strides[0], "strides", "must start with ones")

    @property
    def levels(self) -> int:
        return len(self.widths)

    @property
    def level_strides(self) -> Strides:
        return self.strides or halving_strides(self.levels, 3 if self.is_3d else 2)

    @property
    def has_fused_layers(self) -> bool:
        return self.level_strides == halving_strides(self.levels, 2)

    def for_patch(self, shape: Shape, spacing: Sequence[float]) -> Model:
        # In 2D every level halves, as those of the capsule networks do.
        planned = strides_for(shape, spacing, self.levels) if self.is_3d else None
        return replace(self, strides=self.strides or planned)

    def _block_weights(self, inputs: int, outputs: int) -> int:
        taps = 27 if self.is_3d else 9
        return ((taps + 1) * inputs + taps * outputs) * outputs

    def parameter_count(self, classes: int) -> int:
        def block(inputs: int, outputs: int) -> int:
            return self._block_weights(inputs, outputs) + 5 * outputs

        ups = zip(pairwise(self.widths), map(math.prod, self.level_strides[1:]), strict=True)
        return (
            sum(block(*step) for step in pairwise((self.channels, *self.widths)))
            + sum((taps * wide + 1) * w + block(2 * w, w) for (w, wide), taps in ups)
            + (self.widths[0] + 1) * classes
        )

    def forward_flop(self, classes: int, shape: Shape) -> int:
        """Two for each multiply-add of the convolutions."""
        total = math.prod(shape) * self.widths[0] * classes
        for level, (above, width) in enumerate(pairwise((self.channels, *self.widths))):
            weights = self._block_weights(above, width)
            if level < self.levels - 1:
                weights += self.widths[level + 1] * width + self._block_weights(2 * width, width)
            steps = zip(shape, self.level_strides[level], strict=True)
            shape = tuple(math.ceil(side / step) for side, step in steps)
            total += math.prod(shape) * weights
        return 2 * total


@dataclass(frozen=True)
class MatchedUNet(Model):
    """A U-Net as large as `target`. Its widths follow once the number of classes is known."""

    standard_lr, paper_lr, has_3d = UNetRes.standard_lr, UNetRes.paper_lr, True

    target: Model
    match: str
    """What the study calls the target."""
    strides: Strides | None = None

    @property
    def values(self) -> dict[str, Any]:
        return {"match": self.match}

    @property
    def levels(self) -> int:
        return self.target.levels

    @property
    def _rival(self) -> Model:
        return replace(self.target, channels=self.channels, dims=self.dims)

    def for_patch(self, shape: Shape, spacing: Sequence[float]) -> Model:
        target = self._rival.for_patch(shape, spacing)
        strides = strides_for(shape, spacing, target.levels) if self.is_3d else None
        return replace(self, target=target, strides=strides)

    def for_data(self, classes: int, shape: Shape) -> Model:
        return matching_unet(self._rival.for_data(classes, shape), classes, self.strides)

    def build(self, classes: int) -> Any:
        return matching_unet(self._rival, classes).build(classes)


@cache
def matching_unet(target: Model, classes: int, strides: Strides | None = None) -> UNetRes:
    """The U-Net with as many levels and parameters as `target`, its widths doubling most nearly."""
    wanted, levels = target.parameter_count(classes), target.levels

    def of(*widths: int) -> UNetRes:
        return UNetRes(widths, strides, channels=target.channels, dims=target.dims)

    def gap(unet: UNetRes) -> float:
        return unet.parameter_count(classes) / wanted - 1

    def doubling(deepest: int) -> list[int]:
        return [max(1, round(deepest / 2**level)) for level in reversed(range(levels))]

    ideal = 1 + bisect(range(1, MOST_WIDTH - 32), 0.0, key=lambda w: gap(of(*doubling(w))))
    # Whole widths rarely hit the count, so the deepest one strays, by as little as will do.
    for stray in range(13):
        for width in range(max(1, ideal - stray - 1), ideal + stray + 1):
            *upper, deepest = doubling(width)
            nudged = range(max(1, deepest - stray), deepest + stray + 1)
            unet = min((of(*upper, last) for last in nudged), key=lambda u: abs(gap(u)))
            if abs(gap(unet)) <= MATCH_TOLERANCE:
                return unet
    raise SettingError(
        "match", f"finds no U-Net within 2% of {wanted:,} parameters; set widths instead"
    )
