"""What a DICOM file holds and where its frames lie, read without its pixels."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pydicom

from capsbench.data.formats.base import decoding
from capsbench.hashing import stamp

_PLACEHOLDER_ID = re.compile(r"(?i)anonym[a-z]*|anon|unknown|none|n/?a|removed|[\W0]*")
# What tells apart the frames at one position, the most telling first.
_TIME_TAGS = ("TemporalPositionIdentifier", "TriggerTime", "EchoNumbers", "InstanceNumber")

Numbers = tuple[float, ...]


class Plane(NamedTuple):
    """Where one frame lies. What the file does not say is empty."""

    position: Numbers
    orientation: Numbers
    """The directions of a row and of a column."""
    spacing: Numbers
    """Between rows and between columns."""


class Header(NamedTuple):
    """It is only ever held in memory."""

    kind: Literal["image", "seg", "rtstruct", "other"]
    patient: str
    """Empty if it has no PatientID, or only a placeholder such as ANONYMOUS."""
    series: str
    uid: str
    frame_of_reference: str
    shape: tuple[int, ...]
    time: Numbers
    planes: tuple[Plane, ...]


def functional_group(data: pydicom.Dataset, name: str, frame: int) -> Any:
    """A frame's functional group, or the one that all share, or else the header itself."""
    own = data.get("PerFrameFunctionalGroupsSequence") or []
    holders = [*own[frame : frame + 1], *data.get("SharedFunctionalGroupsSequence", [])]
    return next((each.get(name)[0] for each in holders if each.get(name)), data)


def header(path: Path) -> Header:
    with decoding(path):
        return _header(path, stamp(path))


@lru_cache(maxsize=2**18)
def _header(path: Path, version: object) -> Header:
    # Planning systems often leave out the preamble.
    data = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    patient = str(data.get("PatientID") or "").strip()
    frames = range(int(data.get("NumberOfFrames") or 1))
    return Header(
        kind=_kind(data),
        patient="" if _PLACEHOLDER_ID.fullmatch(patient) else patient,
        series=str(data.get("SeriesInstanceUID") or ""),
        uid=str(data.get("SOPInstanceUID") or ""),
        frame_of_reference=str(data.get("FrameOfReferenceUID") or ""),
        shape=(data.get("Rows"), data.get("Columns")),
        time=tuple(sum(_numbers(data, tag)) for tag in _TIME_TAGS),
        planes=tuple(_plane(data, frame) for frame in frames),
    )


def _kind(data: pydicom.Dataset) -> Literal["image", "seg", "rtstruct", "other"]:
    if "SegmentSequence" in data:
        return "seg"
    if "StructureSetROISequence" in data:
        return "rtstruct"
    if "Rows" in data:
        is_aside = data.get("Modality") == "RTDOSE" or "LOCALIZER" in (data.get("ImageType") or ())
        return "other" if is_aside else "image"
    stored_as = data.file_meta.get("MediaStorageSOPClassUID")
    if not (stored_as and data.get("SOPClassUID")) or "Image Storage" in stored_as.name:
        raise ValueError("it is cut short, or is not DICOM")
    return "other"


def _plane(data: pydicom.Dataset, frame: int) -> Plane:
    return Plane(
        _numbers(functional_group(data, "PlanePositionSequence", frame), "ImagePositionPatient"),
        _numbers(
            functional_group(data, "PlaneOrientationSequence", frame), "ImageOrientationPatient"
        ),
        _numbers(functional_group(data, "PixelMeasuresSequence", frame), "PixelSpacing"),
    )


def _numbers(data: pydicom.Dataset, tag: str) -> Numbers:
    value = data.get(tag) or ()
    return (float(value),) if isinstance(value, int | float) else tuple(map(float, value))
