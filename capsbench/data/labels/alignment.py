"""Bring a mask onto its image's grid, or ask how."""

from pathlib import Path

import numpy as np

from capsbench.data.formats import volumes
from capsbench.data.formats.base import Decoded, decoding, is_series
from capsbench.data.formats.decoders import count_frames, format_of
from capsbench.data.grid import Grid
from capsbench.data.labels.rules import MaskRules
from capsbench.data.questions import Question
from capsbench.data.reading import ONLY_ONE_PLACED
from capsbench.data.scan import Geometry
from capsbench.errors import InputError

# How far two shapes' proportions may differ, besides a pixel of rounding.
SAME_PROPORTIONS = 0.01
MOST_OUTSIDE = 0.01


def is_placed(path: Path, image: Path, geometry: Geometry) -> bool:
    """Whether the mask and its image both say where their voxels lie. Stacks must agree in that."""
    is_mask_placed = format_of(path) == "volumes"
    if is_mask_placed != bool(geometry.grid) and max(map(count_frames, (path, image))) > 1:
        raise InputError(f"{path}: cannot be aligned with {image.name}; {ONLY_ONE_PLACED}")
    return is_mask_placed and bool(geometry.grid)


def aligned_volume(path: Path, image: Path, geometry: Geometry, rules: MaskRules) -> Decoded:
    """The mask's slices on the image's grid, as one tall picture."""
    assert geometry.grid
    with decoding(path):
        decoded, own = volumes.stored_voxels(path), volumes.grid(path)
        if volumes.time_points(path) == volumes.time_points(image) > 1:
            raise InputError(
                f"{path}: it and its image look like a series of {volumes.time_points(path)} "
                "times; save a file for each time, or if these are classes, one volume of their "
                "numbers"
            )
    voxels = on_grid(path, decoded.pixels, own, image, geometry.grid, rules)
    return decoded.with_slices(voxels)


def on_grid(
    path: Path, voxels: np.ndarray, own: Grid, image: Path, wanted: Grid, rules: MaskRules
) -> np.ndarray:
    """From a mask's voxels as they are stored, to the image's slices, rows and columns."""
    if turned := own.cut_like(wanted):
        return turned.to_slices(voxels)
    recentred = own.centred_on(wanted).cut_like(wanted)
    is_as_large, is_inside = own.size == wanted.size, _is_inside(voxels, own, wanted)
    is_alike = own.size[:2] != wanted.size[:2] and _is_proportional(own.size[:2], wanted.size[:2])
    if rules.copy_origin and recentred:
        return recentred.to_slices(voxels)
    if rules.copy_geometry and is_as_large:
        return wanted.to_slices(voxels)
    if rules.resample and is_inside:
        return wanted.to_slices(_resampled(voxels, own, wanted))
    if rules.resize and is_alike:
        return wanted.to_slices(_resized(voxels, wanted.size))

    cause = f"{path}: lies on another grid than {image.name}: {own}, against {wanted}"
    by_position = "if its header is right, use --resample" if is_inside else ""
    if recentred and not is_as_large:
        raise Question(cause, "--copy-origin", "move it onto the image", by_position)
    if is_as_large and (recentred.axes != wanted.axes if recentred else is_series(image)):
        raise InputError(
            f"{cause}. Its axes may run in other directions, so give capsbench init the option "
            "--copy-geometry if its voxels are in the image's order, or --copy-origin if only its "
            "origin is wrong. Then look at the result with capsbench check --overlays"
        )
    if is_as_large:
        effect = "take it voxel for voxel, if it has only lost its header"
        raise Question(cause, "--copy-geometry", effect, by_position)
    # A mask that was resized as an array has its image's origin, or none.
    origin = own.affine[:3, 3]
    has_own_origin = origin.any() and not np.allclose(origin, wanted.affine[:3, 3], atol=1e-3)
    if is_alike and not (is_inside and has_own_origin):
        raise Question(cause, "--resize", "stretch it over the whole image", by_position)
    if is_inside:
        raise Question(cause, "--resample", "place it on the image where its header says")
    raise InputError(f"{cause}; it is drawn outside that image, so is it another's mask?")


def _is_inside(voxels: np.ndarray, own: Grid, wanted: Grid) -> bool:
    """Whether nearly all that is drawn lies within the image."""
    drawn = np.flatnonzero(voxels)
    places = np.unravel_index(drawn[:: 1 + len(drawn) // 10_000], voxels.shape)[:3]
    is_outside = ~wanted.holds(own.positions_of(np.stack(places, 1)))
    return is_outside.sum() <= MOST_OUTSIDE * len(is_outside)


def _resampled(voxels: np.ndarray, own: Grid, wanted: Grid) -> np.ndarray:
    """Each of the wanted voxels takes the nearest value. Only the mask's own box is visited."""
    from scipy.ndimage import affine_transform

    corners = wanted.voxels_at(own.corners())
    reach = np.abs(np.linalg.solve(wanted.affine[:3, :3], own.affine[:3, :3])).sum(1)
    low = np.floor(corners.min(0) - reach).clip(0, wanted.size).astype(int)
    high = np.ceil(corners.max(0) + reach + 1).clip(0, wanted.size).astype(int)
    to_own = np.linalg.solve(own.affine, wanted.affine)
    # A little more, so that a voxel that is midway between two always takes the same one.
    matrix, start = to_own[:3, :3], to_own[:3, :3] @ low + to_own[:3, 3] + 1e-3
    result = np.zeros((*wanted.size, *voxels.shape[3:]), voxels.dtype)
    box = result[tuple(map(slice, low, high))]
    for channel in np.ndindex(voxels.shape[3:]):
        given, output = voxels[..., *channel], box[..., *channel]
        affine_transform(given, matrix, start, output.shape, output, 0, "grid-constant")
    return result


def _is_proportional(own: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    ratios = np.divide(own, wanted)
    rounding = 1 / min(*own, *wanted)
    return bool(abs(np.log(ratios[0] / ratios[1])) <= SAME_PROPORTIONS + rounding)


def _resized(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, (old, new) in enumerate(zip(values.shape, shape, strict=False)):
        values = values.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return values


def fitted_picture(
    path: Path, values: np.ndarray, geometry: Geometry, rules: MaskRules
) -> np.ndarray:
    """Give a mask its scan's shape. Until now, a volume's slices have been one tall picture."""
    slices = values.reshape(geometry.slices, -1, values.shape[1])
    (rows, columns), (height, width) = slices.shape[1:], geometry.plane
    if (rows, columns) != (height, width):
        cause = f"{path}: is {columns} x {rows}, but its image is {width} x {height}"
        if not _is_proportional((rows, columns), (height, width)):
            raise InputError(f"{cause}, which is another shape; save both with the same size")
        if not rules.resize:
            raise Question(cause, "--resize", "resize it to its image")
        slices = _resized(slices, (len(slices), height, width))
    return slices.reshape(geometry.shape)
