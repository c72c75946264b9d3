"""Pixels and spacing from DICOM files. No other field is ever read out of one."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, pixel_array

from capsbench.files import stamp

CENTIMETRES, TWO_DIMENSIONAL = 3, 1


def _header(path: Path) -> pydicom.Dataset:
    return _read_header(path, stamp(path))


@lru_cache(maxsize=16)
def _read_header(path: Path, version: object) -> pydicom.Dataset:
    """A pullback's header grows with its frames, so it is not read again for each."""
    return pydicom.dcmread(path, stop_before_pixels=True)


def bits(path: Path) -> int:
    return _header(path).BitsStored


def shape(path: Path) -> tuple[int, int, int]:
    """Frames, rows and columns."""
    header = _header(path)
    return int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns


def stored_values(path: Path, index: int) -> np.ndarray:
    return pixel_array(path, index=index)


def picture(path: Path, index: int) -> np.ndarray:
    """8-bit colours, or grey levels as a share of the stored range, with 0 as black."""
    header, pixels = _header(path), stored_values(path, index)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, header)
    if pixels.ndim == 3:
        return (pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
    top, is_signed = 2**header.BitsStored - 1, header.PixelRepresentation == 1
    grey = pixels.astype(np.float32)
    if header.PhotometricInterpretation == "MONOCHROME1":
        grey = (-1 if is_signed else top) - grey
    slope, intercept = header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0
    return (grey * float(slope) + float(intercept)) / top


def spacing(path: Path) -> tuple[float, float] | None:
    """Millimetres between rows and between columns, unless the file has none or several."""
    return _spacing(path, stamp(path))


@lru_cache(maxsize=16)
def _spacing(path: Path, version: object) -> tuple[float, float] | None:
    header = _header(path)
    found = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("RegionSpatialFormat", TWO_DIMENSIONAL) == TWO_DIMENSIONAL
        and region.get("PhysicalUnitsXDirection") == CENTIMETRES
        and region.get("PhysicalUnitsYDirection") == CENTIMETRES
    }
    shared = [
        *header.get("SharedFunctionalGroupsSequence", []),
        *header.get("PerFrameFunctionalGroupsSequence", []),
    ]
    holders = [header, *(m for group in shared for m in group.get("PixelMeasuresSequence", []))]
    found = found or {tuple(each.PixelSpacing) for each in holders if each.get("PixelSpacing")}
    if len(found) != 1:
        return None
    row, column = (round(float(size), 9) for size in found.pop())
    return (row, column) if row > 0 and column > 0 else None
