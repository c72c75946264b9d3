"""Pixels and spacing from DICOM files. No other field ever reaches an output."""

import re
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import apply_color_lut, as_pixel_options, get_decoder
from pydicom.uid import JPEG2000, JPEGBaseline8Bit, JPEGExtended12Bit

from capsbench.data.formats.base import HOUNSFIELD, Decoded, cached_by_file, require_small

CENTIMETRES, TWO_DIMENSIONAL = 3, 1
AIR = -1000
_PLACEHOLDER_ID = re.compile(r"(?i)anonym[a-z]*|anon|unknown|none|n/?a|removed|[\W0]*")


class File:
    """A DICOM file, parsed once for all its frames, since its header may be large."""

    def __init__(self, path: Path) -> None:
        self.data, self._lock = pydicom.dcmread(path), threading.Lock()
        require_small(path, self.data.Rows * self.data.Columns)
        self.count = int(self.data.get("NumberOfFrames") or 1)
        self.nbytes = path.stat().st_size

    def group(self, name: str, index: int) -> Any:
        """A frame's functional group, or the one that all share, or else the header itself."""
        own = self.data.get("PerFrameFunctionalGroupsSequence") or []
        holders = [*own[index : index + 1], *self.data.get("SharedFunctionalGroupsSequence", [])]
        return next((each.get(name)[0] for each in holders if each.get(name)), self.data)

    @cached_property
    def _compressed(self) -> list[bytes]:
        return list(generate_frames(self.data.PixelData, number_of_frames=self.count))

    def stored_values(self, index: int) -> np.ndarray:
        syntax = self.data.file_meta.TransferSyntaxUID
        with self._lock:
            if not syntax.is_encapsulated:
                return get_decoder(syntax).as_array(self.data, index=index)[0]
            frame = encapsulate([self._compressed[index]])
        # Without an offset table, pydicom would walk all the frames to find each one.
        options = as_pixel_options(self.data, number_of_frames=1, pixel_keyword="PixelData")
        options.pop("extended_offsets", None)
        # Decoders round lossy data differently, and trial ids rest on Pillow's pixels.
        is_pillows = syntax in (JPEGBaseline8Bit, JPEGExtended12Bit, JPEG2000)
        plugin = "pillow" if is_pillows and self.data.BitsAllocated == 8 else ""
        return get_decoder(syntax).as_array(frame, decoding_plugin=plugin, **options)[0]

    @cached_property
    def palette(self) -> np.ndarray:
        """(entries, 3), in 8 bits unless the upper 8 of 16 would lose the picture."""
        entries, first, _ = self.data.RedPaletteColorLookupTableDescriptor
        entries = entries or 2**16
        if "RedPaletteColorLookupTableData" in self.data:
            word = "<u2" if self.data.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
            words = [
                np.frombuffer(self.data.get(f"{colour}PaletteColorLookupTableData"), word)
                for colour in ("Red", "Green", "Blue")
            ]
            is_packed = len(words[0]) < entries
            table = np.stack([w.astype("<u2").view("u1" if is_packed else "<u2") for w in words], 1)
        else:
            table = apply_color_lut(first + np.arange(entries), self.data)[:, :3]
        if 255 < table.max() < 2**14:
            return table
        return (table >> 8 if table.max() > 255 else table).astype(np.uint8)

    @cached_property
    def spacing(self) -> tuple[float, float] | None:
        """Millimetres between rows and between columns, unless the file has none or several."""
        found = {
            (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
            for region in self.data.get("SequenceOfUltrasoundRegions", [])
            if region.get("RegionSpatialFormat", TWO_DIMENSIONAL) == TWO_DIMENSIONAL
            and region.get("PhysicalUnitsXDirection") == CENTIMETRES
            and region.get("PhysicalUnitsYDirection") == CENTIMETRES
        }
        for name, key in (
            ("PixelMeasuresSequence", "PixelSpacing"),
            ("FramePixelDataPropertiesSequence", "ImagerPixelSpacing"),
            ("PixelMeasuresSequence", "NominalScannedPixelSpacing"),
        ):
            holders = (self.data, *(self.group(name, index) for index in range(self.count)))
            found = found or {tuple(each.get(key)) for each in holders if each.get(key)}
        if len(found) != 1:
            return None
        row, column = (round(float(size), 9) for size in found.pop())
        return (row, column) if row > 0 and column > 0 else None

    @property
    def aspect(self) -> float:
        """A pixel's height over its width."""
        height, width = self.data.get("PixelAspectRatio") or (1, 1)
        return float(height / width) if height > 0 and width > 0 else 1.0


opened = cached_by_file(File)


def patient_id(path: Path) -> str:
    """The header's PatientID. Empty if it has none, or only a placeholder such as ANONYMOUS."""
    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["PatientID"])
    found = str(header.get("PatientID") or "").strip()
    return "" if _PLACEHOLDER_ID.fullmatch(found) else found


def count(path: Path) -> int:
    return opened(path).count


def read(path: Path, index: int) -> Decoded:
    return Decoded(opened(path).stored_values(index))


def picture(path: Path, index: int) -> Decoded:
    """Colours, Hounsfield units, or grey levels as a share of the stored range."""
    file = opened(path)
    header, pixels = file.data, file.stored_values(index)
    if "BitsStored" not in header:
        return Decoded(pixels)
    top, kind = 2**header.BitsStored - 1, f"{header.BitsStored}-bit DICOM"
    if header.PhotometricInterpretation == "PALETTE COLOR":
        places = pixels.astype(np.int64) - header.RedPaletteColorLookupTableDescriptor[1]
        return Decoded(file.palette.take(places, 0, mode="clip"), kind=kind)
    if pixels.ndim == 3:
        return Decoded(pixels if pixels.itemsize == 1 else pixels.astype("f4") / top, kind=kind)
    grey = pixels.astype(np.float32)
    if header.PhotometricInterpretation == "MONOCHROME1":
        grey = (-1 if header.PixelRepresentation == 1 else top) - grey
    rescale = file.group("PixelValueTransformationSequence", index)
    slope, intercept = rescale.get("RescaleSlope") or 1, rescale.get("RescaleIntercept") or 0
    is_ct = header.get("Modality") == "CT" and header.BitsStored > 8
    if (
        is_ct
        or rescale.get("RescaleType") == "HU"
        or (header.get("Modality", "OT") in ("OT", "") and intercept <= AIR)
    ):
        top, kind = 1, HOUNSFIELD
    return Decoded((grey * float(slope) + float(intercept)) / top, kind=kind)
