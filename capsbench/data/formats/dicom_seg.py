"""DICOM SEG: planes that each name their segment and the frame that they belong to."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from capsbench.data.formats.base import cached_by_file
from capsbench.data.formats.dicom import File, opened
from capsbench.errors import InputError

Place = tuple[object, ...]
"""An image's UID and a frame's number in it, or else a position in the patient."""


def is_segmentation(path: Path) -> bool:
    return "SegmentSequence" in opened(path).data


def labels(path: Path) -> dict[int, str]:
    segments = opened(path).data.SegmentSequence
    return {
        number: str(segment.get("SegmentLabel") or f"segment_{number}").strip()
        for segment in segments
        if (number := int(segment.SegmentNumber))
    }


def class_names(paths: Iterable[Path]) -> dict[int, str]:
    """Make a class of each segment label. Segment numbers only set the order."""
    numbered = sorted({pair for path in paths for pair in labels(path).items()})
    return dict(enumerate(dict.fromkeys(label for _, label in numbered), start=1))


def _position(file: File, index: int) -> Place:
    position = file.group("PlanePositionSequence", index).get("ImagePositionPatient") or ()
    return tuple(round(float(value), 1) for value in position)


@cached_by_file
def _planes(path: Path) -> dict[Place, list[int]]:
    file, planes = opened(path), dict[Place, list[int]]()
    for plane in range(file.count):
        sources = file.group("DerivationImageSequence", plane).get("SourceImageSequence") or []
        places: list[Place] = [
            (source.ReferencedSOPInstanceUID, int(number))
            for source in sources
            for number in np.atleast_1d(source.get("ReferencedFrameNumber") or 0)
        ]
        for place in places or [_position(file, plane)]:
            planes.setdefault(place, []).append(plane)
    if () in planes:
        raise InputError(f"{path}: does not say which frames its segments belong to")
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
        has_places = bool(_position(opened(path), 0))
        uids |= listed | ({series.get("SeriesInstanceUID")} if has_places or not uids else set())
    return uids - {None}


def identifiers(image: Path) -> set[object]:
    data = opened(image).data
    return {data.get("SOPInstanceUID"), data.get("SeriesInstanceUID")} - {None}


def read(path: Path, image: Path, index: int, values: Mapping[str, int]) -> np.ndarray:
    """The mask of one frame. `values` gives labels their values; others keep their numbers."""
    file, source, planes = opened(path), opened(image), _planes(path)
    if not identifiers(image) & referenced(path):
        raise InputError(f"{path}: was drawn on a different image, not {image.name}")
    uid = source.data.SOPInstanceUID
    if source.count > 1 and (uid, 0) in planes:
        raise InputError(f"{path}: does not say which frames its segments belong to")
    places = (uid, index + 1), (uid, 0), _position(source, index)
    names, mask = labels(path), np.zeros((file.data.Rows, file.data.Columns), np.uint16)
    for plane in (plane for place in places for plane in planes.get(place, [])):
        _require_same_directions(path, file, plane, source, index)
        stored = file.stored_values(plane)
        if file.data.get("SegmentationType") == "LABELMAP":
            regions = {number: stored == number for number in names}
        else:
            number = file.group("SegmentIdentificationSequence", plane).ReferencedSegmentNumber
            regions = {number: stored > file.data.get("MaximumFractionalValue", 1) / 2}
        for number, region in regions.items():
            value = values.get(names[number], number)
            if not np.isin(mask[region], (0, value)).all():
                raise InputError(
                    f"{path}: classes overlap on frame {index + 1} of {image.name}, where "
                    f"'{names[number]}' covers another; each pixel must have one class"
                )
            mask[region] = value
    return mask


def _require_same_directions(path: Path, file: File, plane: int, source: File, index: int) -> None:
    own, wanted = (
        each.group("PlaneOrientationSequence", number).get("ImageOrientationPatient")
        for each, number in ((file, plane), (source, index))
    )
    if own and wanted and not np.allclose(own, wanted, atol=1e-2):
        raise InputError(f"{path}: is oriented differently from its image; export it again")
