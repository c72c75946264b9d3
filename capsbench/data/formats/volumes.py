"""NIfTI, NRRD and MetaImage files, through SimpleITK.

A volume is turned to one orientation, however it was stored, and cut into axial slices. If its
voxels are over twice as long on another axis, it was scanned across that one and is cut there.
"""

import gzip
import math
import os
import re
from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from capsbench.data.formats.base import VOLUME, Decoded, cached_by_file, require_small
from capsbench.data.scan import MOST_VOXELS, THICK_SLICES, Grid
from capsbench.errors import InputError

# As a share of the smallest voxel's side.
GRID_TOLERANCE = 0.25
# ITK's x points to the patient's left, y to the back and z to the head. For a cut across each of
# them: the axis and direction of the slices, rows and columns, as radiologists view them.
_VIEWS = {0: ((0, 1), (2, -1), (1, 1)), 1: ((1, 1), (2, -1), (0, 1)), 2: ((2, 1), (1, 1), (0, 1))}
_FLAT = ((2, 1), (1, 1), (0, 1))

sitk.ProcessObject.SetGlobalWarningDisplay(False)
# Otherwise a NIfTI file whose axes are rounded, and so not quite at right angles, is refused.
os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "1")


@cached_by_file
def grid(path: Path) -> Grid:
    reader = _header(path)
    size, dimensions = (*reader.GetSize(), 1), reader.GetDimension()
    if dimensions > 4 or np.prod(size, dtype=float) > MOST_VOXELS:
        raise InputError(
            f"{path}: its size {size[:-1]} is past the limit of 4 axes and {MOST_VOXELS:,} "
            "values; crop it"
        )
    matrix = np.eye(4)
    matrix[:dimensions, :dimensions] = np.reshape(reader.GetDirection(), (dimensions, dimensions))
    direction = tuple(matrix[:3, :3].ravel().tolist())
    sizes, origin = (*reader.GetSpacing(), 1.0)[:3], (*reader.GetOrigin(), 0.0)[:3]
    axes = _FLAT if size[2] == 1 else _slicing_axes(direction, sizes)
    return Grid(size[:3], sizes, origin, direction, dimensions, axes)


def _slicing_axes(
    direction: tuple[float, ...], sizes: tuple[float, ...]
) -> tuple[tuple[int, int], ...]:
    code = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(direction)
    # For the patient's x, y and z: the file's axis that runs along it, and its sign.
    stored = {"LRPASI".index(c) // 2: (n, 1 if c in "LPS" else -1) for n, c in enumerate(code)}
    lengths = [sizes[stored[axis][0]] for axis in range(3)]
    across = int(np.argmax(lengths)) if max(lengths) > THICK_SLICES * sorted(lengths)[1] else 2
    return tuple((stored[axis][0], stored[axis][1] * sign) for axis, sign in _VIEWS[across])


def _shape(layout: Grid) -> tuple[int, ...]:
    """Slices, rows and columns."""
    return tuple(layout.size[axis] for axis, _ in layout.axes)


def count(path: Path) -> int:
    return _shape(grid(path))[0]


def spacing(path: Path) -> tuple[float, ...]:
    layout = grid(path)
    # Headers hold float32, which would make 0.3 into 0.30000001.
    sizes = tuple(float(f"{layout.spacing[axis]:.7g}") for axis, _ in layout.axes)
    return sizes if count(path) > 1 else sizes[1:]


def _voxels(path: Path) -> np.ndarray:
    """(slices, rows, columns, channels)."""
    layout = grid(path)
    require_small(path, math.prod(_shape(layout)[1:]))
    _require_whole(path)
    image = sitk.ReadImage(str(path))
    voxels = sitk.GetArrayFromImage(image)
    if voxels.dtype.kind == "c":
        raise InputError(f"{path}: holds complex numbers; save their magnitude")
    if image.GetDimension() == 4:
        voxels = np.moveaxis(voxels, 0, -1)
    voxels = voxels.reshape(*layout.size[::-1], -1)
    voxels = voxels.transpose(*(2 - axis for axis, _ in layout.axes), 3)
    return voxels[tuple(slice(None, None, sign) for _, sign in layout.axes)]


def read(path: Path, index: int) -> Decoded:
    return Decoded(np.array(_voxels(path)[index]), kind=VOLUME if count(path) > 1 else "")


def read_slices(path: Path) -> Decoded:
    voxels = _voxels(path)
    return Decoded(voxels.reshape(-1, *voxels.shape[2:]), kind=VOLUME)


def write(path: Path, mask: np.ndarray, layout: Grid) -> None:
    """Write a scan's mask with the axes and the place in space that the scan's file had."""
    voxels = mask.reshape(_shape(layout))[tuple(slice(None, None, sign) for _, sign in layout.axes)]
    image = sitk.GetImageFromArray(voxels.transpose(np.argsort([2 - a for a, _ in layout.axes])))
    image.SetSpacing(layout.spacing)
    image.SetOrigin(layout.origin)
    image.SetDirection(layout.direction)
    if layout.dimensions == 2:
        image = image[:, :, 0]
    sitk.WriteImage(image, str(path), useCompression=True)


def require_same_grid(path: Path, image: Path) -> None:
    found, wanted = grid(path), grid(image)
    tolerance = GRID_TOLERANCE * min(spacing(image))
    distance = np.abs(_corners(found) - _corners(wanted)).max()
    if _shape(found) != _shape(wanted) or distance > tolerance:
        is_parallel = np.allclose(found.direction, wanted.direction, atol=1e-3)
        turned = "" if is_parallel else " in other directions"
        raise InputError(
            f"{path}: lies on another grid than {image.name}: {_describe(found)}{turned}, against "
            f"{_describe(wanted)}; resample it onto that image's grid"
        )


def _corners(layout: Grid) -> np.ndarray:
    """The outer voxels' places in millimetres, in the slices' order."""
    corners, places = np.array([*product((0, 1), repeat=3)]), np.zeros((8, 3))
    for (axis, sign), ends in zip(layout.axes, corners.T, strict=True):
        places[:, axis] = (ends if sign > 0 else 1 - ends) * (layout.size[axis] - 1)
    return (places * layout.spacing) @ np.reshape(layout.direction, (3, 3)).T + layout.origin


def _describe(layout: Grid) -> str:
    def joined(values: tuple[float, ...], separator: str = " x ") -> str:
        return separator.join(f"{value:.5g}" for value in values)

    origin = joined(layout.origin, ", ")
    return f"{joined(layout.size)} voxels of {joined(layout.spacing)} mm from ({origin})"


def _header(path: Path) -> sitk.ImageFileReader:
    path.open("rb").close()
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def segments(path: Path) -> list[tuple[str, str]]:
    """The name and the value of each segment that 3D Slicer saved."""
    header = _header(path)
    fields = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys()}
    found = []
    for match in filter(None, (re.fullmatch(r"Segment(\d+)_Name", key) for key in fields)):
        value = fields.get(f"Segment{match[1]}_LabelValue", "1")
        # Without label values, each segment is a layer.
        layer = fields.get(
            f"Segment{match[1]}_Layer",
            "0" if f"Segment{match[1]}_LabelValue" in fields else match[1],
        )
        found.append(
            (
                fields[match[0]].strip().lower(),
                value if layer == "0" else f"{value} in layer {layer}",
            )
        )
    return found


def _require_whole(path: Path) -> None:
    """Stop if a NIfTI file is truncated. ITK would silently fill it with zeros."""
    if ".nii" not in path.name.lower():
        return
    reader = _header(path)
    axes = range(1, int(reader.GetMetaData("dim[0]")) + 1)
    voxels = math.prod([int(reader.GetMetaData(f"dim[{axis}]")) for axis in axes])
    wanted = (
        int(float(reader.GetMetaData("vox_offset")))
        + voxels * int(reader.GetMetaData("bitpix")) // 8
    )
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        size = file.seek(-4, os.SEEK_END) + 4
        # A gzip file ends with its unpacked size, modulo 2^32.
        if is_packed and (int.from_bytes(file.read(), "little") - wanted) % 2**32:
            with gzip.open(path) as unpacked:
                size = unpacked.seek(wanted)
        elif is_packed:
            size = wanted
    if size < wanted:
        raise InputError(f"{path}: the file is cut short; copy or download it again")


def require_no_series(mask: Path, image: Path) -> None:
    """Stop if the fourth axis looks like time, which would be read as channels."""
    if grid(mask).dimensions == grid(image).dimensions == 4:
        times, image_times = (_header(path).GetSize()[3] for path in (mask, image))
        if times == image_times > 1:
            raise InputError(
                f"{mask}: it and its image look like a series of {times} times; save a file for "
                "each time, or if these are classes, one volume of their numbers"
            )


def data_files(path: Path) -> list[Path]:
    """The file of voxels that a detached header names."""
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return []
    pattern = r"(?im)^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$"
    named = (path.parent / name for name in re.findall(pattern, path.read_text("latin-1")))
    return [file for file in named if file.is_file()]
