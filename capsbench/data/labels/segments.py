"""Masks whose regions have names: DICOM SEG, RT structure sets and 3D Slicer's files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsbench.data.formats.base import decoding
from capsbench.data.formats.decoders import decoder, dicom_headers, format_of, suffix_of
from capsbench.data.grid import Grid
from capsbench.data.labels.alignment import fitted_picture, is_placed, on_grid
from capsbench.data.labels.overlaps import merged
from capsbench.data.labels.rules import Mask, MaskRules
from capsbench.data.scan import Geometry
from capsbench.errors import InputError

_DICOM_READERS = {"seg": "dicom_seg", "rtstruct": "rtstruct"}


def _reader_name(path: Path) -> str | None:
    """A file that cannot be read is reported later, as a plain mask."""
    try:
        if format_of(path) == "dicom":
            return _DICOM_READERS.get(dicom_headers(path)[0].kind)
        with decoding(path):
            if suffix_of(path) in (".nrrd", ".nhdr") and decoder("slicer").holds_segments(path):
                return "slicer"
    except InputError:
        pass
    return None


def holds_segments(path: Path) -> bool:
    return _reader_name(path) is not None


def segment_names(path: Path) -> dict[int, str]:
    """By their numbers in the file. Empty for a plain mask."""
    name = _reader_name(path)
    with decoding(path):
        return decoder(name).names(path) if name else {}


def referenced(path: Path) -> set[object]:
    """The UIDs of the DICOM images and series that a mask was drawn on, if it names them."""
    name = _reader_name(path)
    with decoding(path):
        return decoder(name).referenced(path) if name in _DICOM_READERS.values() else set()


def identifiers(image: Path) -> set[object]:
    """The UIDs by which a mask may refer to this image."""
    return {uid for each in dicom_headers(image) for uid in (each.uid, each.series) if uid}


def read_segments(
    path: Path, frame: int | None, image: Path, geometry: Geometry, rules: MaskRules
) -> Mask:
    """Without `rules.segments`, each segment has its number in the file."""
    names, values = segment_names(path), dict(rules.segments)
    _require_drawn_on(path, image, geometry)

    def masks() -> Iterator[Mask]:
        yield Mask(np.zeros(geometry.shape, np.uint8))
        for number, region in _regions(path, frame, image, geometry, rules):
            value = values.get(names[number].casefold(), 0) if values else number
            yield Mask(region * np.min_scalar_type(value).type(value))

    with decoding(path):
        return merged(masks(), rules)


def _require_drawn_on(path: Path, image: Path, geometry: Geometry) -> None:
    """A volume in the same frame of reference will do, as the mask is placed by position."""
    uids, own = referenced(path), identifiers(image)
    if uids and own and uids.isdisjoint(own):
        first, second = (dicom_headers(each)[0].frame_of_reference for each in (path, image))
        if not (geometry.grid and first and first == second):
            raise InputError(f"{path}: was drawn on a different image, not {image.name}")


def _regions(
    path: Path, frame: int | None, image: Path, geometry: Geometry, rules: MaskRules
) -> Iterator[tuple[int, np.ndarray]]:
    name = _reader_name(path)
    reader: Any = decoder(str(name))
    if name == "dicom_seg" and format_of(image) == "dicom":
        for number, region in reader.frame_segments(path, image, frame or 0):
            yield number, fitted_picture(path, region, geometry, rules)
        return
    grid = geometry.grid
    if name == "slicer" and not is_placed(path, image, geometry):
        grid = _grid_of_picture(decoder("volumes").grid(path), geometry)
    if not grid:
        raise InputError(
            f"{path}: says where its segments lie in the patient, but {image.name} does not; name "
            "its DICOM series by its folder"
        )
    # These files are written by tools that know their geometry.
    rules = replace(rules, resample=True)
    for number, region, own in reader.segments(path, image, grid):
        yield number, on_grid(path, region, own, image, grid, rules).reshape(geometry.shape)


def _grid_of_picture(drawn: Grid, geometry: Geometry) -> Grid:
    """Slicer puts a picture's first pixel at the origin."""
    size, affine = (*geometry.shape[::-1], 1), drawn.affine
    if size != drawn.size:
        affine[:2, 3] = 0
    return Grid.of(size, affine)
