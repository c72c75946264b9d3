"""NRRD and MetaImage files, through SimpleITK."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from capsbench.data.formats.base import Decoded, VolumeHeader, cached_by_file, millimetres_in
from capsbench.data.grid import Grid

MOST_HEADER_BYTES = 1_000_000

sitk.ProcessObject.SetGlobalWarningDisplay(False)


def header(path: Path) -> sitk.ImageFileReader:
    path.open("rb").close()
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _header_field(path: Path, names: str) -> str:
    """One of the fields that ITK does not pass on, or an empty string."""
    with path.open("rb") as file:
        text = file.read(MOST_HEADER_BYTES).decode(errors="replace")
    found = re.search(rf"(?im)^(?:{names}) *[:=] *(.*?)\s*$", text)
    return found[1] if found else ""


def _units(path: Path) -> list[str]:
    """Of x, y and z, as far as the header names them."""
    return re.findall(r"[^\s\"?]+", _header_field(path, "space units|units|DistanceUnits"))[:3]


@cached_by_file
def layout(path: Path) -> VolumeHeader:
    reader, affine = header(path), np.eye(4)
    size, axes = (*reader.GetSize(), 1, 1), reader.GetDimension()
    if axes > 4:
        raise ValueError(f"its size {size[:axes]} is past the limit of 4 axes")
    steps = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:3, :3]
    affine[: len(steps), : len(steps)], affine[: len(steps), 3] = steps, reader.GetOrigin()[:3]
    if units := _units(path):
        affine[:3] *= np.resize([millimetres_in(unit) for unit in units], (3, 1))
    components = reader.GetNumberOfComponents()
    # Beside three axes, NRRD calls time points a list.
    is_colour = components in (3, 4) and "list" not in _header_field(path, "kinds")
    return VolumeHeader(Grid.of(size[:3], affine), size[3] * components, is_colour)


def voxels(path: Path) -> Decoded:
    image, size = sitk.ReadImage(str(path)), layout(path).grid.size
    values = sitk.GetArrayFromImage(image)
    if image.GetDimension() == 4:
        values = np.moveaxis(values, 0, -1)
    return Decoded(values.reshape(*size[::-1], -1).transpose(2, 1, 0, 3))


def stored_files(path: Path) -> list[Path]:
    """A detached header names the file of its voxels."""
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return [path]
    named = path.parent / _header_field(path, "ElementDataFile|data ?file")
    return [path, named] if named.is_file() else [path]


def write(stem: Path, mask: np.ndarray, like: Path) -> None:
    """With the image's own numbers and units."""
    own, is_nrrd = header(like), like.suffix.lower() in (".nrrd", ".nhdr")
    axes = own.GetDimension()
    if axes == 4:
        image = sitk.GetImageFromArray(mask.T, isVector=False)
    else:
        values = mask.transpose(2, 1, 0, 3).reshape(*own.GetSize()[::-1], -1)
        is_vector = mask.shape[3] > 1
        image = sitk.GetImageFromArray(values if is_vector else values[..., 0], is_vector)
    image.SetSpacing(own.GetSpacing())
    image.SetOrigin(own.GetOrigin())
    image.SetDirection(own.GetDirection())
    path = Path(f"{stem}.nrrd" if is_nrrd else f"{stem}.mha")
    sitk.WriteImage(image, str(path), useCompression=True)
    if units := _units(like):
        quoted = " ".join(f'"{unit}"' for unit in (units * axes)[:axes])
        line = f"space units: {quoted}" if is_nrrd else f"DistanceUnits = {units[0]}"
        following = b"\nspace origin" if is_nrrd else b"\nDimSize"
        path.write_bytes(path.read_bytes().replace(following, f"\n{line}".encode() + following, 1))
