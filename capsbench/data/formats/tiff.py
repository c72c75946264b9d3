"""TIFF files of one page or many."""

import json
import logging
import math
import re
import threading
from pathlib import Path

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, imwrite

from capsbench.data.formats.arrays import as_stack
from capsbench.data.formats.base import (
    MOST_CHANNELS_LAST,
    Decoded,
    cached_by_file,
    is_length,
    millimetres_in,
    require_small,
)
from capsbench.data.formats.pictures import from_pillow
from capsbench.errors import InputError
from capsbench.files import read_text

_PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class _Stack:
    """A TIFF file that is kept open, since each opening walks through its pages."""

    def __init__(self, path: Path) -> None:
        self.file, self.lock = TiffFile(path), threading.Lock()
        self.whole: np.ndarray | None = None
        self.count = sum(not page.aspage().is_reduced for page in self.file.pages)
        series, first = self.file.series[0], self.file.pages.first
        require_small(path, first.imagelength * first.imagewidth)
        if "C" in series.axes and "S" not in series.axes:
            channels_last = np.moveaxis(series.asarray(), series.axes.index("C"), -1)
            self.whole = channels_last.reshape(-1, *channels_last.shape[-3:])
        elif self.count > 1 and first.imagewidth <= MOST_CHANNELS_LAST:
            # An array with channels last is written as a page for each row.
            self.whole = as_stack(path, series.asarray())
        elif self.count == 1 and math.prod(series.shape) > first.size:
            # ImageJ lists only the first page of a large stack.
            self.whole = series.asarray().reshape(-1, *first.shape)
        if self.whole is not None:
            self.count, self.nbytes = len(self.whole), self.whole.nbytes

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()


_open = cached_by_file(_Stack)


def count(path: Path) -> int:
    return _open(path).count


def read(path: Path, index: int) -> Decoded:
    stack = _open(path)
    if stack.whole is not None:
        return Decoded(stack.whole[index])
    with stack.lock:
        page = stack.file.pages[index].aspage()
        require_small(path, page.imagelength * page.imagewidth)
        is_turned = page.tags.valueof("Orientation", 1) != 1
        is_lossy = page.compression == COMPRESSION.JPEG
        if is_turned or page.photometric not in _PLAIN or page.bitspersample in (2, 4):
            # Pillow turns these upright, and converts their colours.
            with Image.open(path) as image:
                image.seek(index)
                return from_pillow(image)._replace(is_lossy=is_lossy)
        pixels = page.asarray()
    if "S" in page.axes:
        pixels = np.moveaxis(pixels, page.axes.index("S"), -1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        table = page.colormap.T
        return Decoded(pixels, (table >> 8 * int(table.max() > 255)).astype(np.uint8))
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    return Decoded(pixels, is_lossy=is_lossy, is_inverted=is_inverted)


def write_volume(path: Path, mask: np.ndarray, sizes: tuple[float, ...]) -> None:
    """With its spacing for ImageJ, and for nnU-Net."""
    facts = {"axes": "ZYX", "unit": "mm", "spacing": sizes[0]}
    resolution = 1 / sizes[2], 1 / sizes[1]
    imwrite(path, mask, imagej=True, resolution=resolution, metadata=facts, compression="zlib")
    path.with_suffix(".json").write_text(json.dumps({"spacing": sizes}))


def stored_files(path: Path) -> list[Path]:
    return [path, *filter(Path.is_file, [_spacing_file(path)])]


def _spacing_file(path: Path) -> Path:
    """The JSON file of a TIFF: CASE.json for CASE.tif, and for CASE_0000.tif and so on."""
    if (same_name := path.with_suffix(".json")).is_file():
        return same_name
    return path.with_name(f"{re.sub(r'_[0-9]{4}$', '', path.stem)}.json")


def spacing(path: Path) -> tuple[float, ...] | None:
    """In the order of the array's axes. Dots per inch are for printing, and do not count."""
    sizes = _nnunet_spacing(path) or _calibration(_open(path).file)
    return sizes if sizes is None or count(path) > 1 else sizes[-2:]


def _calibration(file: TiffFile) -> tuple[float, ...] | None:
    """ImageJ's, or that of OME-TIFF."""
    facts, sizes = file.imagej_metadata or {}, list[float]()
    if is_length(unit := str(facts.get("unit"))):
        if "spacing" in facts and facts.get("frames", 1) == 1:
            sizes.append(abs(facts["spacing"]) * millimetres_in(facts.get("zunit", unit)))
        sizes += [millimetres_in(unit) / pixels for pixels in file.pages.first.resolution[::-1]]
    elif pixels := re.search(r"<(\w+:)?Pixels\s[^>]*", file.ome_metadata or ""):
        facts = dict(re.findall(r'(\w+)="([^"]*)"', pixels[0]))
        for axis in "ZYX" if facts.get("SizeT") == "1" else "YX":
            if size := facts.get(f"PhysicalSize{axis}"):
                sizes.append(
                    float(size) * millimetres_in(facts.get(f"PhysicalSize{axis}Unit", "um"))
                )
    return tuple(float(f"{size:.7g}") for size in sizes) if len(sizes) > 1 else None


def _nnunet_spacing(path: Path) -> tuple[float, ...] | None:
    if not (beside := _spacing_file(path)).is_file():
        return None
    try:
        facts = json.loads(read_text(beside, 100_000_000))
        if "spacing" not in facts:
            return None
        sizes = tuple(map(float, facts["spacing"]))
        if len(sizes) in (2, 3) and all(0 < size < math.inf for size in sizes):
            return sizes
    except (TypeError, ValueError):
        pass
    raise InputError(f'{beside}: must hold three sizes in mm, such as {{"spacing": [2, 0.5, 0.5]}}')
