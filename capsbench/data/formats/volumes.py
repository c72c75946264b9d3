"""Files that place their voxels in the patient: NIfTI, NRRD, MetaImage and DICOM series.

Each has a module with the functions `layout`, `voxels`, `write` and `stored_files`.
"""

import math
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from capsbench.data.formats.base import VOLUME, Decoded, is_series, require_small
from capsbench.data.grid import Grid
from capsbench.data.scan import MOST_VOXELS
from capsbench.errors import InputError
from capsbench.hashing import stamp

ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")


def _container(path: Path) -> Any:
    name = "nifti"
    if is_series(path):
        name = "dicom_series"
    elif path.suffix.lower() in ITK_SUFFIXES:
        name = "itk"
    return import_module(f"capsbench.data.formats.{name}")


def grid(path: Path) -> Grid:
    layout = _container(path).layout(path)
    if math.prod(layout.grid.size) * layout.depth > MOST_VOXELS:
        raise InputError(
            f"{path}: its size {layout.grid.size} is past the limit of {MOST_VOXELS:,} values; "
            "crop it"
        )
    return layout.grid


def time_points(path: Path) -> int:
    """The length of its fourth axis, unless that holds colours."""
    layout = _container(path).layout(path)
    return 1 if layout.is_colour else layout.depth


def count(path: Path) -> int:
    return grid(path).shape[0]


def spacing(path: Path) -> tuple[float, ...]:
    sizes = grid(path).spacing
    return sizes if count(path) > 1 else sizes[1:]


def stored_files(path: Path) -> list[Path]:
    return _container(path).stored_files(path)


def stored_voxels(path: Path) -> Decoded:
    """In the file's own order of axes, with channels or time points last."""
    require_small(path, math.prod(grid(path).shape[1:]))
    decoded = _container(path).voxels(path)
    if decoded.pixels.dtype.kind == "c":
        raise InputError(f"{path}: holds complex numbers; save their magnitude")
    return decoded._replace(kind=VOLUME if count(path) > 1 else "")


def read(path: Path, index: int) -> Decoded:
    decoded = stored_voxels(path)
    return decoded._replace(pixels=np.array(grid(path).to_slices(decoded.pixels)[index]))


def read_slices(path: Path, time: int | None = None) -> Decoded:
    """As one tall picture, each slice below the one before."""
    decoded = (
        stored_voxels(path) if time is None else _last_read(path, *map(stamp, stored_files(path)))
    )
    voxels = decoded.pixels if time is None else decoded.pixels[..., time, None]
    return decoded.with_slices(grid(path).to_slices(voxels))


@lru_cache(maxsize=2)
def _last_read(path: Path, *version: object) -> Decoded:
    """So that a file is unpacked once for all its time points."""
    return stored_voxels(path)


def write(stem: Path, masks: list[np.ndarray], image: Path) -> None:
    """Write a mask for each time point, in one file with the image's own geometry."""
    own = grid(image)
    voxels = np.stack([own.to_stored(mask.reshape(own.shape)) for mask in masks], -1)
    _container(image).write(stem, voxels, image)
