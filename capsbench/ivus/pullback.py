"""What is measured along a pullback. docs/reference/predictions.md defines each number."""

from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator

from capsbench.geometry import Spacing, bounding_box
from capsbench.ivus.measures import plaque_burden, vessel

DIRECTIONS = 180
# How far from the narrowest frame its reference frames may lie.
REFERENCE_MM = 10


class Section(NamedTuple):
    """The cross-section of a lumen or a vessel. All is 0 where there is none."""

    area: float = 0
    least_diameter: float = 0
    greatest_diameter: float = 0

    @property
    def mean_diameter(self) -> float:
        """That of a circle with the same area."""
        return 2 * (self.area / np.pi) ** 0.5

    @staticmethod
    def of(region: np.ndarray, spacing: Spacing) -> "Section":
        """The diameters pass through the centre of the region's largest piece."""
        if not region.any():
            return Section()
        tracer: Any = contour_generator(z=np.pad(region[bounding_box(region)], 1))
        outlines = [(points[:, ::-1] * spacing) @ (1j, 1) for points in tracer.lines(0.5)]
        outline = max(outlines, key=lambda points: abs(_triangles(points).sum()))
        triangles = _triangles(outline)
        points = outline - (outline[:-1] + outline[1:]) @ triangles / (3 * triangles.sum())
        angles = np.linspace(0, 2 * np.pi, 2 * DIRECTIONS, endpoint=False)
        radii = np.interp(angles, np.angle(points), abs(points), period=2 * np.pi)
        diameters = radii[:DIRECTIONS] + radii[DIRECTIONS:]
        area = np.count_nonzero(region) * spacing[0] * spacing[1]
        return Section(float(area), float(diameters.min()), float(diameters.max()))


def _triangles(outline: np.ndarray) -> np.ndarray:
    """The signed area between the origin and each side. The points are complex numbers."""
    return (outline[:-1].conj() * outline[1:]).imag / 2


class Frame(NamedTuple):
    position: float
    lumen: Section
    vessel: Section

    @staticmethod
    def of(position: float, mask: np.ndarray, lumen: int, spacing: Spacing) -> "Frame":
        """`lumen` is its class number."""
        return Frame(
            position, Section.of(mask == lumen, spacing), Section.of(vessel(mask), spacing)
        )

    @property
    def plaque_burden(self) -> float | None:
        return plaque_burden(self.lumen.area, self.vessel.area)


class Pullback:
    """Frames without a lumen count in no number: they may be failures, and not occlusions."""

    def __init__(self, frames: list[Frame], is_in_mm: bool) -> None:
        """`is_in_mm` is about their positions. At least one of them must have a lumen."""
        self._is_in_mm = is_in_mm
        self.measured = [frame for frame in frames if frame.lumen.area]
        self.narrowest = min(self.measured, key=lambda frame: frame.lumen.area)
        self.length = self.measured[-1].position - self.measured[0].position

    @property
    def reference_area(self) -> float | None:
        """The mean of the largest lumen before the narrowest frame, and the largest after it."""
        reach, areas = REFERENCE_MM if self._is_in_mm else np.inf, []
        for side in (-1, 1):
            near = [
                f
                for f in self.measured
                if 0 < side * (f.position - self.narrowest.position) <= reach
            ]
            if near:
                areas.append(max(frame.lumen.area for frame in near))
        return float(np.mean(areas)) if areas else None

    @property
    def area_stenosis(self) -> float | None:
        reference = self.reference_area
        return 1 - self.narrowest.lumen.area / reference if reference else None

    @property
    def volumes(self) -> tuple[float, float]:
        """The lumen's and the vessel's, by the trapezoid rule."""
        areas = [(frame.lumen.area, frame.vessel.area) for frame in self.measured]
        positions = [frame.position for frame in self.measured]
        lumen, whole = (float(np.trapezoid(each, positions)) for each in zip(*areas, strict=True))
        return lumen, whole
