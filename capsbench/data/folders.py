"""Find files in folders, and name them."""

import gzip
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from capsbench.data.formats.base import decoding
from capsbench.data.formats.decoders import decoder, format_of, is_image, without_suffix
from capsbench.data.scan import ScanFiles
from capsbench.errors import InputError

_LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")
NNUNET_CHANNEL = "_0000"


def natural_order(name: str) -> tuple[str, str]:
    """Sorts frame 9 before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def visible_files(folder: Path) -> list[Path]:
    """List all files below a folder but hidden ones and unpacked copies, and each link once."""
    found: list[Path] = []
    seen = set()
    for root, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _LITTER.fullmatch(name))
        found += (Path(root, name) for name in files if not _LITTER.fullmatch(name))
    kept = (path for path in found if path.is_file() and not _is_unpacked_copy(path))
    return sorted(kept, key=lambda path: natural_order(str(path)))


def _is_unpacked_copy(path: Path) -> bool:
    packed = path.with_name(f"{path.name}.gz")
    if path.suffix.lower() != ".nii" or not packed.is_file():
        return False
    with decoding(packed):
        if gzip.decompress(packed.read_bytes()) == path.read_bytes():
            return True
    raise InputError(f"{path}: differs from {packed.name} beside it; keep only the right one")


def image_files(folder: Path) -> list[Path]:
    return list(filter(is_image, visible_files(folder)))


def series_by_file(files: Iterable[Path]) -> dict[Path, Path]:
    """For those of the files that are slices of a DICOM volume, the path of its series."""
    if not (slices := [file for file in files if format_of(file) == "dicom"]):
        return {}
    reader = decoder("dicom_series")
    series = {file: found for file in slices if (found := reader.series_of(file))}
    reader.require_one_folder_each(dict.fromkeys(series.values()))
    return series


def stem_within(folder: Path, path: Path) -> str:
    return without_suffix(path).relative_to(folder).as_posix()


def contour_files(lumen: Path) -> tuple[Path, Path]:
    return lumen, lumen.with_name(f"med_{lumen.name.removeprefix('lum_')}")


def scan_names(scans: Sequence[ScanFiles]) -> list[str]:
    """Name scans by their file's stem and frame number, adding folders until unique."""
    images = list(dict.fromkeys(scan.path for scan in scans))
    stems = Counter(map(without_suffix, images))
    paths = [(i if stems[stem := without_suffix(i)] > 1 else stem).parts for i in images]
    names = [parts[-1] for parts in paths]
    for depth in range(2, max(map(len, paths)) + 1):
        counts = Counter(names)
        names = [
            "/".join(parts[-depth:]) if counts[name] > 1 else name
            for name, parts in zip(names, paths, strict=True)
        ]
    named = dict(zip(images, names, strict=True))
    numbered = [
        with_frame_number(named[scan.path], scan.frame if scan.time is None else scan.time)
        for scan in scans
    ]
    for name, count in Counter(numbered).items():
        if count > 1:
            raise InputError(f"two frames would be named '{name}'; rename the file of one")
    return numbered


def with_frame_number(name: str, index: int | None) -> str:
    return name if index is None else f"{name}_{index + 1:04d}"
