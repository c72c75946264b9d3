"""Write a prediction as DICOM SEG, through highdicom. It names the image's patient and study."""

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from importlib.metadata import version
from itertools import product
from pathlib import Path

import highdicom
import numpy as np
import pydicom
from pydicom.sr.codedict import codes

from capsbench.data.formats import dicom_series
from capsbench.data.formats.base import is_series
from capsbench.data.formats.dicom_headers import header
from capsbench.errors import InputError, first_line

# These may be empty, and anonymisers often remove them.
_REQUIRED_TAGS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
MOST_LABEL_LENGTH = 64
SERIES_NUMBER = 900


def write(
    stem: Path,
    masks: list[np.ndarray],
    image: Path,
    classes: Sequence[str],
    labels: Mapping[str, str],
) -> None:
    """`masks` holds class numbers for each of a file's frames, or each of a series' time points."""
    parts = _parts_of_series(masks, image) if is_series(image) else [([image], np.stack(masks))]
    for number, (files, planes) in enumerate(parts, start=1):
        ending = f"_{number:04d}" if len(parts) > 1 else ""
        try:
            with warnings.catch_warnings(action="ignore"):
                sources = _sources(files)
                is_film = "NumberOfFrames" in sources[0] and not all(header(files[0]).planes[0])
                make = _film_segmentation if is_film else _segmentation
                make(sources, planes, classes, labels).save_as(f"{stem}{ending}.seg.dcm")
        except (ValueError, AttributeError) as error:
            cause = f"no DICOM SEG can be made for it ({first_line(error)})"
            raise InputError(f"{image}: {cause}; leave out --dicom-seg") from None


def _parts_of_series(masks: list[np.ndarray], image: Path) -> list[tuple[list[Path], np.ndarray]]:
    """A SEG refers to one file of many frames, or to the single slices of one time point."""
    grid, levels = dicom_series.layout(image).grid, dicom_series.slices(image)
    parts: dict[object, dict[tuple[Path, int], np.ndarray]] = {}
    for time, mask in enumerate(masks):
        for level, plane in zip(levels, grid.to_stored(mask).T, strict=True):
            file, frame, _ = level[time]
            is_alone = len(header(file).planes) == 1
            parts.setdefault(time if is_alone else file, {})[file, frame] = plane
    return [
        (sorted({file for file, _ in planes}), np.stack([planes[key] for key in sorted(planes)]))
        for planes in parts.values()
    ]


def _sources(files: list[Path]) -> Sequence[pydicom.Dataset]:
    sources = [pydicom.dcmread(file, stop_before_pixels=True) for file in files]
    patient = str(sources[0].get("PatientID"))
    for source in sources:
        for tag in _REQUIRED_TAGS:
            source.setdefault(tag, None)
        missing = ["StudyInstanceUID", "SeriesInstanceUID"]
        source.Modality = source.get("Modality") or "OT"
        if "ImagePositionPatient" in source:
            missing.append("FrameOfReferenceUID")
            source.setdefault("SliceThickness", None)
        for tag in missing:
            setattr(source, tag, source.get(tag) or _new_uid(patient, tag))
    return sources


@lru_cache
def _new_uid(*purpose: str) -> str:
    return highdicom.UID()


def _segmentation(
    sources: Sequence[pydicom.Dataset],
    planes: np.ndarray,
    classes: Sequence[str],
    labels: Mapping[str, str],
) -> pydicom.Dataset:
    release = version("capsbench")
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "capsbench", codes.DCM.ArtificialIntelligence, release
    )
    segments = [
        highdicom.seg.SegmentDescription(
            number, _label(name), codes.SCT.Tissue, codes.SCT.Tissue, "AUTOMATIC", algorithm
        )
        for number, name in enumerate(classes, start=1)
    ]
    return highdicom.seg.Segmentation(
        source_images=sources,
        pixel_array=planes,
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_instance_uid=highdicom.UID(),
        series_number=SERIES_NUMBER,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="capsbench",
        manufacturer_model_name="capsbench",
        software_versions=release,
        device_serial_number="none",
        series_description=_label(", ".join(["Research only", *[*labels.values()][::-1]])),
        specific_character_set="ISO_IR 192",
    )


def _film_segmentation(
    sources: Sequence[pydicom.Dataset],
    planes: np.ndarray,
    classes: Sequence[str],
    labels: Mapping[str, str],
) -> pydicom.Dataset:
    """A film's frames have no positions, and highdicom then writes only one. This adds the rest."""
    still = deepcopy(sources[0])
    still.pop("FrameOfReferenceUID", None)
    still.SOPClassUID, still.NumberOfFrames = pydicom.uid.SecondaryCaptureImageStorage, 1
    seg = _segmentation([still], np.ones_like(planes[:1]), classes, labels)
    for element in seg.iterall():
        if element.keyword == "ReferencedSOPClassUID" and element.value == still.SOPClassUID:
            element.value = sources[0].SOPClassUID
    template, regions = seg.PerFrameFunctionalGroupsSequence.pop(), []
    for number, frame in product(range(1, len(classes) + 1), range(len(planes))):
        facts = deepcopy(template)
        facts.SegmentIdentificationSequence[0].ReferencedSegmentNumber = number
        facts.FrameContentSequence[0].DimensionIndexValues = number
        facts.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = frame + 1
        seg.PerFrameFunctionalGroupsSequence.append(facts)
        regions.append(planes[frame] == number)
    seg.NumberOfFrames = len(regions)
    bits = np.packbits(regions, bitorder="little").tobytes()
    seg.PixelData = bits + bytes(len(bits) % 2)
    return seg


def _label(text: str) -> str:
    """In DICOM, a backslash separates values."""
    return text.replace("\\", "/")[:MOST_LABEL_LENGTH]
