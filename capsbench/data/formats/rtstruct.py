"""Read DICOM RT structure sets: named structures, as closed contours in the patient."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom

from capsbench.data.formats.base import Segment, cached_by_file
from capsbench.data.grid import Grid
from capsbench.errors import InputError
from capsbench.ivus.contours import fill_contour


class _Structures(NamedTuple):
    names: dict[int, str]
    contours: dict[int, list[pydicom.Dataset]]
    referenced: set[object]


@cached_by_file
def _read(path: Path) -> _Structures:
    data, contours = pydicom.dcmread(path, force=True), dict[int, list[pydicom.Dataset]]()
    for structure in data.get("ROIContourSequence") or []:
        # Points and open lines mark no region.
        drawn = structure.get("ContourSequence") or []
        if closed := [each for each in drawn if each.ContourGeometricType.startswith("CLOSED")]:
            contours.setdefault(int(structure.ReferencedROINumber), []).extend(closed)
    names = {
        number: str(structure.get("ROIName") or f"segment_{number}").strip()
        for structure in data.StructureSetROISequence
        if (number := int(structure.ROINumber)) in contours
    }
    uids: set[object] = {
        image.ReferencedSOPInstanceUID
        for drawn in contours.values()
        for image in drawn[0].get("ContourImageSequence") or []
    }
    uids |= {
        series.SeriesInstanceUID
        for frame in data.get("ReferencedFrameOfReferenceSequence") or []
        for study in frame.get("RTReferencedStudySequence") or []
        for series in study.get("RTReferencedSeriesSequence") or []
    }
    return _Structures(names, contours, uids)


def names(path: Path) -> dict[int, str]:
    return _read(path).names


def referenced(path: Path) -> set[object]:
    """The UIDs of some images that it was drawn on, and of their series."""
    return _read(path).referenced


def segments(path: Path, image: Path, grid: Grid) -> Iterator[Segment]:
    """On the image's own grid. A contour inside another of its plane is a hole."""
    for number, name in names(path).items():
        planes: dict[tuple[int, float], list[np.ndarray]] = {}
        for contour in _read(path).contours[number]:
            points = grid.voxels_at(_points(contour))
            if len(points) < 3:
                continue
            axis = int(np.ptp(points, axis=0).argmin())
            height = points[:, axis].mean()
            if np.ptp(points[:, axis]) > 0.5 or not -0.5 < height < grid.size[axis] - 0.5:
                raise InputError(
                    f"{path}: a contour of '{name}' lies on none of the slices of {image.name}; "
                    "the series may be incomplete, or another than it was drawn on"
                )
            planes.setdefault((axis, round(height, 1)), []).append(np.delete(points, axis, 1))
        region = np.zeros(grid.size[::-1], bool).T
        for (axis, height), contours in planes.items():
            plane = np.moveaxis(region, axis, 0)[round(height)]
            plane |= _inside(contours, plane.shape)
        yield Segment(number, region, grid)


def _points(contour: pydicom.Dataset) -> np.ndarray:
    """From the stored text, since pydicom makes an object of each of a million numbers."""
    value = contour.get_item("ContourData").value
    numbers = value.rstrip(b"\0 ").split(b"\\") if isinstance(value, bytes) else value
    return np.array(numbers, float).reshape(-1, 3)


def _inside(contours: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    inside = np.zeros(shape, bool)
    for points in contours:
        low = np.floor(points.min(0)).astype(int).clip(0, shape)
        high = (np.ceil(points.max(0)).astype(int) + 1).clip(0, shape)
        box = inside[low[0] : high[0], low[1] : high[1]]
        box ^= fill_contour((points - low).round(4)[:, ::-1] + 1, box.shape)
    return inside
