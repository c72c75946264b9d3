"""Solve a U-Net's widths for another model's parameter count."""

from bisect import bisect
from functools import cache

from capsbench.errors import SettingError
from capsbench.models.settings import MOST_WIDTH, Model, UNetRes

MATCH_TOLERANCE = 0.02


@cache
def matching_unet(target: Model, classes: int) -> UNetRes:
    """The U-Net with as many levels and parameters as `target`, its widths doubling most nearly."""
    wanted, levels = target.parameter_count(classes), target.levels

    def gap(unet: UNetRes) -> float:
        return unet.parameter_count(classes) / wanted - 1

    def doubling(deepest: int) -> list[int]:
        return [max(1, round(deepest / 2**level)) for level in reversed(range(levels))]

    ideal = 1 + bisect(range(1, MOST_WIDTH - 32), 0.0, key=lambda w: gap(UNetRes((*doubling(w),))))
    # Whole widths rarely hit the count, so the deepest one strays, by as little as will do.
    for stray in range(13):
        for width in range(max(1, ideal - stray - 1), ideal + stray + 1):
            *upper, deepest = doubling(width)
            nudged = range(max(1, deepest - stray), deepest + stray + 1)
            unet = min((UNetRes((*upper, last)) for last in nudged), key=lambda u: abs(gap(u)))
            if abs(gap(unet)) <= MATCH_TOLERANCE:
                return unet
    raise SettingError("match", f"finds no U-Net within 2% of {wanted:,} parameters; give widths")
