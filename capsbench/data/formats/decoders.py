"""Read frames from any file: their grey levels or channels, and their spacing."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from capsbench.data.formats import arrays, pictures
from capsbench.data.formats.base import VOLUME, Decoded, decoding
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
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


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


def decode(path: Path, index: int | None) -> Decoded:
    """Read a frame's values as they are stored, without scaling."""
    with decoding(path):
        return decoder(format_of(path)).read(path, index or 0)


def _sizes(path: Path) -> tuple[float, ...] | None:
    """The spacing in mm: between slices for a volume, then between rows and columns."""
    with decoding(path):
        own = decoder(name := format_of(path))
        if name == "volumes":
            grid = own.grid(path)
            return grid.sliced_spacing[grid.is_flat :]
        if name == "tiff" and (sizes := own.spacing_beside(path)):
            return sizes if own.count(path) > 1 else sizes[-2:]
        return own.opened(path).spacing if name == "dicom" else None


def read_spacing(path: Path) -> Spacing | None:
    sizes = _sizes(path)
    return sizes[-2:] if sizes else None


def slice_spacing(path: Path) -> float | None:
    """Millimetres between a volume's slices, or None for other files."""
    sizes = _sizes(path) or ()
    return sizes[0] if len(sizes) == 3 else None


def pixel_aspect(path: Path) -> float:
    """A pixel's height over its width, where a file gives that and no spacing."""
    with decoding(path):
        return decoder("dicom").opened(path).aspect if format_of(path) == "dicom" else 1.0


def require_same_grid(path: Path, image: Path) -> None:
    """Stop if a mask or a further modality is not aligned with its image."""
    formats = {format_of(path), format_of(image)}
    if formats == {"volumes"}:
        with decoding(path):
            decoder("volumes").require_same_grid(path, image)
    elif "volumes" in formats and max(map(count_frames, (path, image))) > 1:
        raise InputError(
            f"{path}: cannot be aligned with {image.name}, as only one of the two records "
            "slice positions; save both as "
            "NIfTI, NRRD or MetaImage"
        )


class Picture(NamedTuple):
    channels: np.ndarray
    """(channels, rows, columns) as float32. Equal channels count as one."""
    grey: np.ndarray
    """From 0 to 1 for 8-bit and 16-bit pictures. Floats and volumes keep their values."""
    stored_as: str
    """The kind of number that sets the scale."""
    has_transparency: bool = False


def read_picture(files: tuple[Path, ...], index: int | None) -> Picture:
    """Read a frame. Several files are read as its modalities, one channel each."""
    first, *others = (_picture(path, index) for path in files)
    if not others:
        return first
    for path, other in zip(files[1:], others, strict=True):
        require_same_grid(path, files[0])
        if other.grey.shape != first.grey.shape:
            raise InputError(f"{path}: differs in size from {files[0].name}; resize it to match")
    channels = np.concatenate([each.channels for each in (first, *others)])
    return first._replace(channels=channels, grey=channels.mean(0))


def _picture(path: Path, index: int | None) -> Picture:
    with decoding(path):
        own = decoder(name := format_of(path))
        decoded = (own.picture if name == "dicom" else own.read)(path, index or 0)
    pixels = decoded.pixels if decoded.palette is None else decoded.palette[decoded.pixels]
    if decoded.is_inverted and pixels.dtype.kind == "u":
        pixels = ~pixels
    is_raw = pixels.dtype.kind in "bf" or decoded.kind == VOLUME
    scale = 1 if is_raw else 255 if pixels.itemsize == 1 else 65535
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.shape[2] in (2, 4) and name != "volumes" and (pixels[..., -1] == scale).all():
        # An opaque alpha channel.
        pixels = pixels[..., :-1]
    channels = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
    channels /= scale
    if is_raw and not np.isfinite(channels).all():
        raise InputError(f"{path}: some pixels are NaN or infinite; replace them with numbers")
    is_grey = len(channels) == 1 or bool((channels == channels[0]).all())
    if len(channels) != 3 or decoded.kind == VOLUME:
        grey = channels[0] if is_grey else channels.mean(0)
    elif pixels.dtype == np.uint8:
        grey = np.asarray(Image.fromarray(pixels).convert("L")).astype(np.float32) / scale
    else:
        grey = (pixels.astype(np.float32) / scale) @ LUMA
    return Picture(
        grey[None] if is_grey else channels,
        grey,
        decoded.kind or pixels.dtype.name,
        decoded.alpha is not None and bool(np.ptp(decoded.alpha)),
    )
