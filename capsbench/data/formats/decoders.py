"""Choose a file's decoder, and ask it for pixels or spacing."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from capsbench.data.formats import arrays, pictures, volumes
from capsbench.data.formats.base import (
    DICOM_SUFFIXES,
    Decoded,
    decoding,
    is_dicom_file,
    is_series,
    named_file,
)
from capsbench.data.scan import Geometry
from capsbench.errors import InputError
from capsbench.geometry import Spacing

FORMATS = {
    **dict.fromkeys(pictures.SUFFIXES, "pictures"),
    **dict.fromkeys(arrays.SUFFIXES, "arrays"),
    **dict.fromkeys([".tif", ".tiff"], "tiff"),
    **dict.fromkeys(DICOM_SUFFIXES, "dicom"),
    **dict.fromkeys([".nii.gz", ".nii", ".hdr", *volumes.ITK_SUFFIXES], "volumes"),
}
"""Each suffix's module in `formats`, which has the functions `count` and `read`."""
KNOWN_FORMATS = "PNG, TIFF, JPEG, BMP, GIF, NumPy, DICOM, NIfTI, NRRD or MetaImage"


@cache
def decoder(name: str) -> Any:
    """The module that reads a format, imported on first use to keep start-up quick."""
    return import_module(f"capsbench.data.formats.{name}")


def suffix_of(path: Path) -> str:
    """The file's suffix if it is a known format's, or else an empty string."""
    suffix = ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()
    return suffix if suffix in FORMATS else ""


def without_suffix(path: Path) -> Path:
    path = named_file(path)
    suffix = suffix_of(path)
    return path.with_name(path.name[: -len(suffix)] or path.name) if suffix else path


def format_of(path: Path) -> str:
    """The format's name, from the suffix or from the content: DICOM often has no suffix."""
    if suffix := suffix_of(path):
        return FORMATS[suffix]
    if is_series(path):
        return "volumes"
    return "dicom" if is_dicom_file(path) else "pictures"


def is_image(path: Path) -> bool:
    """Or a mask. Not so DICOM's plans, doses, reports and scout views."""
    if format_of(path) != "dicom":
        return bool(suffix_of(path))
    try:
        return decoder("dicom_headers").header(path).kind != "other"
    except InputError:
        # It is reported when it is read.
        return True


def count_frames(path: Path) -> int:
    with decoding(path):
        return decoder(format_of(path)).count(path)


def count_time_points(path: Path) -> int:
    with decoding(path):
        return volumes.time_points(path) if format_of(path) == "volumes" else 1


def decode(path: Path, frame: int | None) -> Decoded:
    """Read one frame's or slice's values as they are stored, without scaling."""
    with decoding(path):
        return decoder(format_of(path)).read(path, frame or 0)


def decode_slices(path: Path) -> Decoded:
    """Read all of a stack's frames as one tall picture, each below the one before."""
    slices = [decode(path, frame) for frame in range(count_frames(path))]
    if len({each.pixels.shape for each in slices}) > 1:
        raise InputError(f"{path}: its slices differ in size; save them all with the same size")
    return slices[0]._replace(pixels=np.concatenate([each.pixels for each in slices]))


def decode_image(path: Path, frame: int | None, time: int | None) -> tuple[Decoded, Geometry]:
    """Read an image's frame or whole volume, and the geometry that the file itself gives."""
    name, spacing = format_of(path), _file_spacing(path)
    with decoding(path):
        if name == "dicom":
            dicom = decoder(name)
            decoded = dicom.picture(path, frame or 0)
            return decoded, Geometry(decoded.pixels.shape[:2], spacing, dicom.opened(path).aspect)
        if name == "volumes":
            grid = volumes.grid(path)
            shape = grid.shape if grid.shape[0] > 1 else grid.shape[1:]
            return volumes.read_slices(path, time), Geometry(shape, spacing, grid=grid)
    if len(spacing or ()) < 3:
        decoded = decode(path, frame)
        return decoded, Geometry(decoded.pixels.shape[:2], spacing)
    decoded, slices = decode_slices(path), count_frames(path)
    rows, columns = decoded.pixels.shape[:2]
    return decoded, Geometry((slices, rows // slices, columns), spacing)


def _file_spacing(path: Path) -> Spacing | None:
    name = format_of(path)
    with decoding(path):
        if name == "dicom":
            return decoder(name).opened(path).spacing
        if name in ("volumes", "tiff"):
            return decoder(name).spacing(path)
    return None


def read_spacing(path: Path) -> Spacing | None:
    """The millimetres between rows and between columns that the file itself gives."""
    spacing = _file_spacing(path)
    return spacing[-2:] if spacing else None


def is_volume(path: Path) -> bool:
    """Whether the file says how far apart its slices are. If not, they are separate frames."""
    return format_of(path) != "dicom" and len(_file_spacing(path) or ()) == 3


def stored_files(path: Path) -> list[Path]:
    """All that is read for this path: a series' slices, detached voxels or a TIFF's spacing."""
    name = format_of(path)
    with decoding(path):
        return decoder(name).stored_files(path) if name in ("volumes", "tiff") else [path]


def dicom_headers(path: Path) -> list[Any]:
    """That of a DICOM file, those of a series' files, or none for other formats."""
    if not (is_series(path) or format_of(path) == "dicom"):
        return []
    return list(map(decoder("dicom_headers").header, stored_files(path)))


def patient_id(path: Path) -> str:
    """The DICOM PatientID, or an empty string. It must reach no output."""
    return next((header.patient for header in dicom_headers(path)), "")
