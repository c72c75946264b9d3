"""The files that label a scan."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from capsbench.data.formats.decoders import decoder
from capsbench.data.labels.masks import IN_FLAT_COLOURS, read_mask, shades_differ
from capsbench.data.labels.overlaps import merged
from capsbench.data.labels.rules import Mask, MaskRules
from capsbench.data.labels.segments import holds_segments, read_segments
from capsbench.data.labels.undrawn import without_undrawn
from capsbench.data.labels.values import count_values, listed
from capsbench.data.questions import Question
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
    names: tuple[str, ...] = ()
    """If each file is the mask of one class: their names."""
    slices: tuple[tuple[Path, "Annotation"], ...] = ()
    """If the files are pictures for a DICOM series: each drawn slice's file, and its masks."""
    is_missing: bool = False
    """Whether the scan has not been labelled at all."""

    @property
    def roles(self) -> list[object]:
        """What each file stands for."""
        return [*self.names, *([file.name, len(part.paths)] for file, part in self.slices)]

    def read(self, image: Path, geometry: Geometry) -> Mask:
        if self.is_contours:
            values, crosses = vessel_mask(self.paths[0], self.paths[1], geometry.shape)
            return Mask(values, contours_cross=crosses)
        if self.slices:
            mask = self._from_slices(image, geometry)
        elif self.paths:
            masks = self._masks(image, geometry)
            mask = merged(masks, self.rules) if len(self.paths) > 1 else next(masks)
        else:
            return Mask(np.zeros(geometry.shape, np.uint8))
        if self.rules.ignores_undrawn and self.rules.ignore and geometry.is_volume:
            return mask._replace(values=without_undrawn(mask.values, self.rules.ignore))
        return mask

    def _masks(self, image: Path, geometry: Geometry) -> Iterator[Mask]:
        shades = []
        for number, path in enumerate(self.paths):
            read = read_segments if holds_segments(path) else read_mask
            mask = read(path, self.frame, image, geometry, self.rules)
            if self.names:
                mask = self._as_class(path, mask, self.names[number])
            shades += [mask.shade] if len(mask.shade) == 3 else []
            if shades and shades_differ(shades[-1], shades[0]):
                cause = f"its image's masks differ in colour, and {IN_FLAT_COLOURS}"
                raise InputError(f"{self.paths[0]}: {cause}")
            yield mask

    def _as_class(self, path: Path, mask: Mask, name: str) -> Mask:
        ignored = self.rules.ignore or 0
        drawn = [each for each in count_values(mask.values)[0].tolist() if each not in (0, ignored)]
        if len(drawn) > 1:
            raise InputError(
                f"{path}: is listed as the mask of '{name}', but has the values {listed(drawn)}; "
                "if its edges are soft, give capsbench init the option --threshold"
            )
        value = dict(self.rules.segments).get(name.casefold(), 0)
        values = (mask.values > 0) * np.min_scalar_type(max(value, ignored)).type(value)
        if ignored:
            values[mask.values == ignored] = ignored
        return Mask(values)

    def _from_slices(self, image: Path, geometry: Geometry) -> Mask:
        """Slices that are not listed are ignored."""
        assert geometry.grid
        parts, plane = dict(self.slices), Geometry(geometry.grid.size[1::-1])
        levels, masks = decoder("dicom_series").slices(image), []
        if len(levels[0]) > 1:
            cause = f"{image}: has several time points or channels, with a picture for each"
            raise Question(cause, "--slices-as-frames", "take them as separate images")
        for ((file, *_),) in levels:
            if file in parts:
                masks.append(replace(parts[file], rules=self.rules).read(file, plane))
            else:
                masks.append(Mask(np.full(plane.shape, self.rules.ignore or 0, np.uint32)))
        values = np.stack([mask.values for mask in masks])
        values = geometry.grid.to_slices(values.astype(np.min_scalar_type(values.max())).T)
        overlapping = tuple(pair for mask in masks for pair in mask.overlapping)
        palette = None if self.rules.palette else _shared_palette(self.paths[0], masks)
        return Mask(values, palette, overlapping=overlapping)


def _shared_palette(path: Path, masks: list[Mask]) -> np.ndarray | None:
    """One palette for all the slices, as far as they use theirs."""
    used = {
        (index, tuple(mask.palette[index]))
        for mask in masks
        if mask.palette is not None
        for index in count_values(mask.values)[0].tolist()
    }
    if len(used) > min(len(dict(used)), len({colour for _, colour in used})):
        cause = f"{path.parent}: the slices' palettes are in different orders"
        raise Question(cause, "--palette colours", "make each colour a class")
    palette = np.zeros((256, 3), np.uint8)
    for index, colour in used:
        palette[index] = colour
    return palette if used else None
