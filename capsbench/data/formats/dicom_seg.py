"""Read DICOM SEG: planes that each name their segment, and say where they belong."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from capsbench.data.formats import dicom_series
from capsbench.data.formats.base import Segment, cached_by_file, is_series
from capsbench.data.formats.dicom import opened
from capsbench.data.formats.dicom_headers import Plane, header
from capsbench.data.grid import Grid
from capsbench.errors import InputError

Place = tuple[object, ...]
"""An image's UID and a frame's number in it, or else a position in the patient."""

_UNPLACED = "does not say which frames its segments belong to"


def names(path: Path) -> dict[int, str]:
    return {
        number: str(segment.get("SegmentLabel") or f"segment_{number}").strip()
        for segment in opened(path).data.SegmentSequence
        if (number := int(segment.SegmentNumber))
    }


def _position(plane: Plane) -> Place:
    return tuple(round(value, 1) for value in plane.position)


@cached_by_file
def _planes(path: Path) -> dict[Place, list[int]]:
    file, planes = opened(path), dict[Place, list[int]]()
    for number, plane in enumerate(header(path).planes):
        sources = file.group("DerivationImageSequence", number).get("SourceImageSequence") or []
        places: list[Place] = [
            (source.ReferencedSOPInstanceUID, int(frame))
            for source in sources
            for frame in np.atleast_1d(source.get("ReferencedFrameNumber") or 0)
        ]
        for place in places or [_position(plane)]:
            planes.setdefault(place, []).append(number)
    if () in planes:
        raise InputError(f"{path}: {_UNPLACED}")
    return planes


@cached_by_file
def referenced(path: Path) -> set[object]:
    """The UIDs of the images and series that it was drawn on."""
    uids: set[object] = {place[0] for place in _planes(path) if len(place) == 2}
    for series in opened(path).data.get("ReferencedSeriesSequence") or []:
        # Slices without a segment may be listed nowhere, but a series' films are each their own.
        listed = {
            each.ReferencedSOPInstanceUID for each in series.get("ReferencedInstanceSequence") or []
        }
        has_places = bool(header(path).planes[0].position)
        uids |= listed | ({series.get("SeriesInstanceUID")} if has_places or not uids else set())
    return uids - {None}


def _numbers_on(path: Path, plane: int) -> list[int]:
    file = opened(path)
    if file.data.get("SegmentationType") == "LABELMAP":
        return list(names(path))
    return [int(file.group("SegmentIdentificationSequence", plane).ReferencedSegmentNumber)]


def _region(path: Path, plane: int, number: int) -> np.ndarray:
    file = opened(path)
    if file.data.get("SegmentationType") == "LABELMAP":
        return file.stored_values(plane) == number
    return file.stored_values(plane) > file.data.get("MaximumFractionalValue", 1) / 2


def _planes_on(path: Path, image: Path, frame: int) -> list[int]:
    source, planes = header(image), _planes(path)
    if len(source.planes) > 1 and (source.uid, 0) in planes:
        raise InputError(f"{path}: {_UNPLACED}")
    places = (source.uid, frame + 1), (source.uid, 0), _position(source.planes[frame])
    return [plane for place in places for plane in planes.get(place, [])]


def frame_segments(path: Path, image: Path, frame: int) -> Iterator[tuple[int, np.ndarray]]:
    """The number and the region of each segment on one 2D frame."""
    for plane in _planes_on(path, image, frame):
        own, wanted = (
            header(path).planes[plane].orientation,
            header(image).planes[frame].orientation,
        )
        if own and wanted and not np.allclose(own, wanted, atol=1e-2):
            raise InputError(f"{path}: is oriented differently from its image; export it again")
        for number in _numbers_on(path, plane):
            yield number, _region(path, plane, number)


def segments(path: Path, image: Path, grid: Grid) -> Iterator[Segment]:
    """Each on a grid of the SEG's own rows and columns, and the image's slices."""
    planes = _placed_planes(path, image)
    along, down = np.reshape(planes[0].orientation, (2, 3))
    axis = np.abs(np.linalg.solve(grid.affine[:3, :3], np.cross(along, down))).argmax()
    heights = grid.voxels_at(np.array([plane.position for plane in planes]))[:, axis]
    levels = np.round(heights - heights.min()).astype(int)
    steps = along * planes[0].spacing[1], down * planes[0].spacing[0], grid.affine[:3, axis]
    if np.abs(np.linalg.solve(grid.affine[:3, :3], np.stack(steps[:2], 1))[axis]).max() > 1e-2:
        raise InputError(f"{path}: is tilted against the slices of {image.name}; export it again")
    affine = np.vstack([np.stack([*steps, planes[heights.argmin()].position], 1), (0, 0, 0, 1)])
    own = Grid.of((*header(path).shape[::-1], int(levels.max()) + 1), affine)
    by_number: dict[int, list[int]] = {}
    for plane in range(len(planes)):
        for number in _numbers_on(path, plane):
            by_number.setdefault(number, []).append(plane)
    for number, chosen in by_number.items():
        region = np.zeros(own.size[::-1], bool)
        for plane in chosen:
            region[levels[plane]] |= _region(path, plane, number)
        yield Segment(number, region.T, own)


def _placed_planes(path: Path, image: Path) -> list[Plane]:
    """What a plane does not say of its place is that of the slice that it refers to."""
    planes = list(header(path).planes)
    if is_series(image) and not all(map(all, planes)):
        for level in dicom_series.slices(image):
            file, frame, source = level[0]
            for number in _planes_on(path, file, frame):
                pairs = zip(planes[number], source, strict=True)
                planes[number] = Plane(*(own or theirs for own, theirs in pairs))
    if not all(map(all, planes)):
        raise InputError(f"{path}: has segments on slices that {image.name} lacks")
    return planes
