"""The one reader of scans. Checking, training and predicting all go through `read_scan`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from capsbench.data.formats import decoders
from capsbench.data.formats.base import VOLUME, Decoded
from capsbench.data.scan import Geometry, Scan, ScanFiles
from capsbench.errors import InputError

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ONLY_ONE_PLACED = (
    "only one of the two records slice positions. Save both as NIfTI, NRRD or MetaImage, and name "
    "a DICOM series by its folder"
)


def scans_in(files: ScanFiles, has_time_points: bool = False) -> list[ScanFiles]:
    """The scans that some files hold: one image, one volume, or each of several frames.

    A fourth axis holds channels, unless it `has_time_points`.
    """
    if has_time_points and (times := decoders.count_time_points(files.path)) > 1:
        return [files._replace(time=time) for time in range(times)]
    frames = decoders.count_frames(files.path)
    if frames == 1 or decoders.is_volume(files.path):
        return [files]
    return [files._replace(frame=frame) for frame in range(frames)]


def read_scan(files: ScanFiles) -> Scan:
    """Read a scan. Several files are its modalities, and each adds its channels."""
    scan, *others = (_read_file(path, files.frame, files.time) for path in files.paths)
    for path, other in zip(files.paths[1:], others, strict=True):
        _require_same_grid(path, other.geometry, files.path, scan.geometry)
    if others:
        pixels = np.concatenate([each.pixels for each in (scan, *others)])
        scan = replace(scan, pixels=pixels, grey=pixels.mean(0))
    return replace(scan, geometry=_with_stated_spacing(scan.geometry, files))


def _require_same_grid(path: Path, own: Geometry, first: Path, wanted: Geometry) -> None:
    if own.grid and wanted.grid and not own.grid.shows_as(wanted.grid):
        raise InputError(
            f"{path}: lies on another grid than {first.name}: {own.grid}, against {wanted.grid}; "
            "register it to that image"
        )
    if own.shape != wanted.shape:
        raise InputError(f"{path}: differs in size from {first.name}; resize it to match")
    if own.is_volume and bool(own.grid) != bool(wanted.grid):
        raise InputError(f"{path}: cannot be aligned with {first.name}; {ONLY_ONE_PLACED}")


def _with_stated_spacing(geometry: Geometry, files: ScanFiles) -> Geometry:
    if geometry.spacing:
        in_plane = files.spacing or geometry.spacing[-2:]
        return replace(geometry, spacing=(*geometry.spacing[:-2], *in_plane), aspect=1.0)
    if not (stated := files.spacing or files.default_spacing):
        return geometry
    height, width = stated
    if height == width:
        # One number is the pixel's width.
        height *= geometry.aspect
    return replace(geometry, spacing=(height, width), aspect=1.0)


def _read_file(path: Path, frame: int | None, time: int | None) -> Scan:
    decoded, geometry = decoders.decode_image(path, frame, time)
    pixels = decoded.pixels if decoded.palette is None else decoded.palette[decoded.pixels]
    if decoded.is_inverted and pixels.dtype.kind == "u":
        pixels = ~pixels
    full_scale = _full_scale(pixels, decoded)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.shape[2] in (2, 4) and not geometry.grid and (pixels[..., -1] == full_scale).all():
        # The last channel is only an opaque alpha.
        pixels = pixels[..., :-1]
    channels = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
    channels /= full_scale
    if pixels.dtype.kind == "f" and not np.isfinite(channels).all():
        raise InputError(f"{path}: some pixels are NaN or infinite; replace them with numbers")
    is_grey = len(channels) == 1 or bool((channels == channels[0]).all())
    if len(channels) != 3 or decoded.kind == VOLUME:
        grey = channels[0] if is_grey else channels.mean(0)
    elif pixels.dtype == np.uint8:
        grey = np.asarray(Image.fromarray(pixels).convert("L")).astype(np.float32) / full_scale
    else:
        grey = (pixels.astype(np.float32) / full_scale) @ LUMA
    grey = grey.reshape(geometry.shape)
    return Scan(
        pixels=grey[None] if is_grey else channels.reshape(-1, *geometry.shape),
        grey=grey,
        geometry=geometry,
        stored_as=decoded.kind or pixels.dtype.name,
        has_transparency=decoded.alpha is not None and bool(np.ptp(decoded.alpha)),
    )


def _full_scale(pixels: np.ndarray, decoded: Decoded) -> int:
    """The stored value that is read as 1."""
    if pixels.dtype.kind in "bf" or decoded.kind == VOLUME:
        return 1
    return 255 if pixels.itemsize == 1 else 65535
