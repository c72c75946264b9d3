"""The residual U-Net's settings and size, and its widths for another model's size."""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

from capsbench.errors import SettingError
from capsbench.models.base import MOST_WIDTH, Model, Shape, require_levels

MATCH_TOLERANCE = 0.02


@dataclass(frozen=True)
class UNetRes(Model):
    """A U-Net of residual blocks, with `widths` channels at each level."""

    network = "ResidualUNet"
    standard_lr, paper_lr = 5e-3, 2e-4
    is_per_image = True

    widths: tuple[int, ...] = (8, 16, 32, 64)

    def __post_init__(self) -> None:
        require_levels("widths", self.widths, MOST_WIDTH)

    @property
    def levels(self) -> int:
        return len(self.widths)

    def parameter_count(self, classes: int) -> int:
        def block(inputs: int, outputs: int) -> int:
            return (10 * inputs + 9 * outputs + 5) * outputs

        return (
            sum(block(*step) for step in pairwise((self.channels, *self.widths)))
            + sum((4 * wide + 1) * w + block(2 * w, w) for w, wide in pairwise(self.widths))
            + (self.widths[0] + 1) * classes
        )

    def forward_flop(self, classes: int, shape: Shape) -> int:
        """Two for each multiply-add of the convolutions."""
        total = math.prod(shape) * self.widths[0] * classes
        for level, (above, width) in enumerate(pairwise((self.channels, *self.widths))):
            weights = (10 * above + 9 * width) * width
            if level < self.levels - 1:
                weights += (self.widths[level + 1] + 29 * width) * width
            total += math.prod(math.ceil(side / 2**level) for side in shape) * weights
        return 2 * total


@dataclass(frozen=True)
class MatchedUNet(Model):
    """A U-Net as large as `target`. Its widths follow once the number of classes is known."""

    standard_lr, paper_lr = UNetRes.standard_lr, UNetRes.paper_lr

    target: Model
    match: str
    """What the study calls the target."""

    @property
    def values(self) -> dict[str, Any]:
        return {"match": self.match}

    @property
    def levels(self) -> int:
        return self.target.levels

    @property
    def _rival(self) -> Model:
        return replace(self.target, channels=self.channels)

    def for_data(self, classes: int, shape: Shape) -> Model:
        return matching_unet(self._rival.for_data(classes, shape), classes)

    def build(self, classes: int) -> Any:
        return matching_unet(self._rival, classes).build(classes)


@cache
def matching_unet(target: Model, classes: int) -> UNetRes:
    """The U-Net with as many levels and parameters as `target`, its widths doubling most nearly."""
    wanted, levels = target.parameter_count(classes), target.levels

    def of(*widths: int) -> UNetRes:
        return UNetRes(widths, channels=target.channels)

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
