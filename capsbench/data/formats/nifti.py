"""NIfTI and Analyze files, through nibabel."""

import logging
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from capsbench.data.formats.base import Decoded, VolumeHeader, cached_by_file, millimetres_in
from capsbench.data.grid import Grid

# NIfTI's x points to the right and its y to the front. This matrix is its own inverse.
FLIP_X_AND_Y = np.diag([-1.0, -1, 1, 1])
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "toffset", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z", "origin"),
)

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def _load(path: Path) -> Any:
    path.open("rb").close()
    return nibabel.load(path, mmap=False)


@cached_by_file
def layout(path: Path) -> VolumeHeader:
    image = _load(path)
    size, affine = (*image.shape, 1, 1)[:3], image.affine.copy()
    if np.allclose(np.linalg.norm(affine[:3, :3], axis=0), 1, atol=1e-6):
        # As in ACDC, such a matrix gives only directions, and the sizes stand beside it.
        affine[:3, :3] *= (*image.header.get_zooms(), 1, 1)[:3]
    if hasattr(image.header, "get_xyzt_units"):
        code = int(image.header["xyzt_units"]) % 8
        affine[:3] *= millimetres_in({1: "m", 3: "um"}.get(code, "mm"))
    if sum(side > 1 for side in image.shape[3:]) > 1:
        raise ValueError(f"its size {image.shape} is past the limit of 4 axes")
    colours = len(image.get_data_dtype().names or ())
    depth = math.prod(image.shape[3:]) * max(colours, 1)
    return VolumeHeader(Grid.of(size, FLIP_X_AND_Y @ affine), depth, is_colour=colours > 0)


def voxels(path: Path) -> Decoded:
    stored = _load(path).dataobj
    if path.suffix.lower() == ".hdr":
        stored.file_like = str(stored_files(path)[1])
    is_scaled = (stored.slope, stored.inter) != (1, 0)
    values = np.asarray(stored, np.float32 if is_scaled else stored.dtype.newbyteorder("="))
    if values.dtype.names:
        values = structured_to_unstructured(values)
    step = abs(stored.slope) if is_scaled and stored.dtype.kind in "iu" else 0
    return Decoded(values.reshape(*layout(path).grid.size, -1), step=float(step))


def stored_files(path: Path) -> list[Path]:
    if path.suffix.lower() != ".hdr":
        return [path]
    beside = list(filter(Path.is_file, map(path.with_suffix, (".img", ".IMG", ".img.gz"))))
    if not beside:
        raise ValueError(f"its voxels should be in {path.stem}.img")
    return [path, beside[0], *filter(Path.is_file, [path.with_suffix(".mat")])]


def write(stem: Path, mask: np.ndarray, like: Path) -> None:
    """With both of the image's forms and their codes, and nothing else of its header."""
    image = _load(like)
    header = type(image.header)()
    if not isinstance(header, nibabel.Nifti1Header) and mask.itemsize > 1:
        # Analyze has no unsigned type but bytes.
        mask = mask.astype(np.int32)
    mask = mask.reshape(image.shape if mask.size == math.prod(image.shape) else image.shape[:3])
    header.set_data_dtype(mask.dtype)
    header.set_data_shape(mask.shape)
    for name in set(_GEOMETRY_FIELDS).intersection(header.keys()):
        header[name] = image.header[name]
    suffix = ".nii.gz" if like.suffix.lower() == ".gz" else like.suffix.lower()
    type(image)(mask, image.affine, header).to_filename(f"{stem}{suffix}")


def write_on_grid(stem: Path, mask: np.ndarray, grid: Grid) -> None:
    affine = FLIP_X_AND_Y @ grid.affine
    image = nibabel.Nifti1Image(mask if mask.shape[3] > 1 else mask[..., 0], affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename(f"{stem}.nii.gz")
