"""Pixels and spacing from DICOM files. No other field ever reaches an output."""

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
from capsbench.data.formats.dicom_headers import functional_group

CENTIMETRES, TWO_DIMENSIONAL = 3, 1
AIR = -1000


class File:
    """A DICOM file, parsed once for all its frames, since its header may be large."""

    def __init__(self, path: Path) -> None:
        self.data, self._lock = pydicom.dcmread(path), threading.Lock()
        if "Rows" not in self.data:
            raise ValueError("it holds no image, or is cut short")
        require_small(path, self.data.Rows * self.data.Columns)
        self.count = int(self.data.get("NumberOfFrames") or 1)
        self.nbytes = path.stat().st_size

    def group(self, name: str, index: int) -> Any:
        return functional_group(self.data, name, index)

    @cached_property
    def _compressed(self) -> list[bytes]:
        return list(generate_frames(self.data.PixelData, number_of_frames=self.count))

    def stored_values(self, index: int) -> np.ndarray:
        syntax = self.data.file_meta.TransferSyntaxUID
        with self._lock:
            if self.data.BitsAllocated == 1 and not syntax.is_encapsulated:
                return self._bits(index)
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

    def _bits(self, index: int) -> np.ndarray:
        """A frame may begin within a byte, which pydicom does not allow for."""
        size = self.data.Rows * self.data.Columns
        start, skipped = divmod(index * size, 8)
        packed = np.frombuffer(self.data.PixelData, np.uint8, -(-(skipped + size) // 8), start)
        bits = np.unpackbits(packed, bitorder="little")[skipped : skipped + size]
        return bits.reshape(self.data.Rows, self.data.Columns)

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


def count(path: Path) -> int:
    return opened(path).count


def read(path: Path, index: int) -> Decoded:
    return Decoded(opened(path).stored_values(index))


def true_values(path: Path, index: int) -> np.ndarray:
    """Colours, or grey levels in the scanner's units, with white as the highest."""
    file = opened(path)
    header, pixels = file.data, file.stored_values(index)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        places = pixels.astype(np.int64) - header.RedPaletteColorLookupTableDescriptor[1]
        return file.palette.take(places, 0, mode="clip")
    if pixels.ndim == 3 or "BitsStored" not in header:
        return pixels
    grey = pixels.astype(np.float32)
    if header.PhotometricInterpretation == "MONOCHROME1":
        grey = (-1 if header.PixelRepresentation == 1 else 2**header.BitsStored - 1) - grey
    rescale = file.group("PixelValueTransformationSequence", index)
    slope, intercept = rescale.get("RescaleSlope") or 1, rescale.get("RescaleIntercept") or 0
    return grey * float(slope) + float(intercept)


def picture(path: Path, index: int) -> Decoded:
    """A 2D frame: colours, Hounsfield units, or grey levels as a share of the stored range."""
    file, values = opened(path), true_values(path, index)
    header = file.data
    if "BitsStored" not in header:
        return Decoded(values)
    top, kind = 2**header.BitsStored - 1, f"{header.BitsStored}-bit DICOM"
    if values.itemsize == 1 or header.PhotometricInterpretation == "PALETTE COLOR":
        return Decoded(values, kind=kind)
    rescale, modality = (
        file.group("PixelValueTransformationSequence", index),
        header.get("Modality"),
    )
    if (
        (modality == "CT" and header.BitsStored > 8)
        or rescale.get("RescaleType") == "HU"
        or (modality in ("OT", "", None) and (rescale.get("RescaleIntercept") or 0) <= AIR)
    ):
        top, kind = 1, HOUNSFIELD
    return Decoded(values.astype(np.float32, copy=False) / top, kind=kind)
