"""The files that label a scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from capsbench.data.labels.masks import IN_FLAT_COLOURS, Mask, MaskRules, read_mask, shades_differ
from capsbench.data.scan import Geometry
from capsbench.errors import InputError
from capsbench.ivus.contours import vessel_mask


@dataclass(frozen=True)
class Annotation:
    """Masks to merge, no file for an empty mask, or the contours of a lumen and a vessel."""

    paths: tuple[Path, ...]
    frame: int | None = None
    """Its place in a stack of 2D masks."""
    is_contours: bool = False
    rules: MaskRules = field(default_factory=MaskRules)

    def read(self, image: Path, geometry: Geometry) -> Mask:
        if self.is_contours:
            values, crosses = vessel_mask(self.paths[0], self.paths[1], geometry.shape)
            return Mask(values, contours_cross=crosses)
        if not self.paths:
            return Mask(np.zeros(geometry.shape, np.uint8))
        masks = [read_mask(path, self.frame, image, geometry, self.rules) for path in self.paths]
        return _merged(self.paths, masks)


def _merged(paths: Sequence[Path], masks: Sequence[Mask]) -> Mask:
    """Merge several masks of one image."""
    values, shades = masks[0].values, [mask.shade for mask in masks if len(mask.shade) == 3]
    if shades and shades_differ(shades, shades[0]).any():
        raise InputError(f"{paths[0]}: its image's masks differ in colour, and {IN_FLAT_COLOURS}")
    for path, (other, *_) in zip(paths[1:], masks[1:], strict=True):
        if ((values != other) & (values > 0) & (other > 0)).any():
            raise InputError(
                f"{path}: its classes overlap other classes of {paths[0].name}; each pixel must "
                "have one class"
            )
        values = np.maximum(values, other)
    return masks[0]._replace(values=values)
