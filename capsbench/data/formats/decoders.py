"""Choose a file's decoder, and ask it for pixels or spacing."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from capsbench.data.formats import arrays, pictures
from capsbench.data.formats.base import Decoded, decoding
from capsbench.data.scan import Geometry
from capsbench.errors import InputError
from capsbench.geometry import Spacing

FORMATS = {
    **dict.fromkeys(pictures.SUFFIXES, "pictures"),
    **dict.fromkeys(arrays.SUFFIXES, "arrays"),
    **dict.fromkeys([".tif", ".tiff"], "tiff"),
    **dict.fromkeys([".dcm", ".dicom"], "dicom"),
    **dict.fromkeys([".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd"], "volumes"),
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
    return path.with_name(path.name[: len(path.name) - len(suffix_of(path))] or path.name)


def format_of(path: Path) -> str:
    """The format's name, from the suffix or from the content: DICOM often has no suffix."""
    if suffix := suffix_of(path):
        return FORMATS[suffix]
    with decoding(path), path.open("rb") as file:
        return "dicom" if file.read(132)[128:] == b"DICM" else "pictures"


def is_image(path: Path) -> bool:
    return bool(suffix_of(path)) or (path.name != "DICOMDIR" and format_of(path) == "dicom")


def count_frames(path: Path) -> int:
    with decoding(path):
        return decoder(format_of(path)).count(path)


def decode(path: Path, frame: int | None) -> Decoded:
    """Read one frame's or slice's values as they are stored, without scaling."""
    with decoding(path):
        return decoder(format_of(path)).read(path, frame or 0)


def decode_slices(path: Path) -> Decoded:
    """Read all of a file's slices as one tall picture, each below the one before."""
    if format_of(path) == "volumes":
        with decoding(path):
            return decoder("volumes").read_slices(path)
    slices = [decode(path, frame) for frame in range(count_frames(path))]
    if len({each.pixels.shape for each in slices}) > 1:
        raise InputError(f"{path}: its slices differ in size; save them all with the same size")
    return slices[0]._replace(pixels=np.concatenate([each.pixels for each in slices]))


def decode_image(path: Path, frame: int | None) -> tuple[Decoded, Geometry]:
    """Read an image's frame or whole volume, and the geometry that the file itself gives."""
    name, spacing = format_of(path), _file_spacing(path)
    with decoding(path):
        if name == "dicom":
            dicom = decoder(name)
            decoded = dicom.picture(path, frame or 0)
            return decoded, Geometry(decoded.pixels.shape[:2], spacing, dicom.opened(path).aspect)
        grid = decoder(name).grid(path) if name == "volumes" else None
    if len(spacing or ()) < 3:
        decoded = decode(path, frame)
        return decoded, Geometry(decoded.pixels.shape[:2], spacing, grid=grid)
    decoded, slices = decode_slices(path), count_frames(path)
    rows, columns = decoded.pixels.shape[:2]
    return decoded, Geometry((slices, rows // slices, columns), spacing, grid=grid)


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
    return len(_file_spacing(path) or ()) == 3


def companion_files(path: Path) -> list[Path]:
    """The other files that are read with this one: detached voxels, or a TIFF's spacing."""
    if path.suffix.lower() in (".mhd", ".nhdr"):
        return decoder("volumes").data_files(path)
    if path.suffix.lower() in (".tif", ".tiff"):
        beside = decoder("tiff").spacing_file(path)
        return [beside] if beside.is_file() else []
    return []


def require_same_grid(path: Path, image: Path) -> None:
    """Stop if a mask or a further modality is not aligned with its image."""
    formats = {format_of(path), format_of(image)}
    if formats == {"volumes"}:
        with decoding(path):
            decoder("volumes").require_same_grid(path, image)
    elif "volumes" in formats and max(map(count_frames, (path, image))) > 1:
        raise InputError(
            f"{path}: cannot be aligned with {image.name}, as only one of the two records "
            "slice positions; save both as NIfTI, NRRD or MetaImage"
        )
