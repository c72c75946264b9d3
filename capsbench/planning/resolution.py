"""Choose the resolution, the patch and the batch from a fold's training cases.

It is one rule for every dataset, and it looks at no test mask and no machine.
docs/reference/preparation.md describes it.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from capsbench.data.cases import Cases, Dataset
from capsbench.data.grid import THICK_SLICES
from capsbench.errors import require
from capsbench.models.base import Model
from capsbench.planning.measuring import Measurements, measure
from capsbench.training.settings import Train

# Coarsening keeps the thinnest class this many pixels wide, and a scan this many pixels long.
COARSENED_WIDTH, COARSENED_SIDE = 6, 80
# Where the scans' spacings differ, a class is kept at least this wide if the finest allow it.
LEAST_WIDTH = 2
FEWEST_SLICES_FOR_3D = 16
PATCH_SIDE_2D, MOST_UNCUT_SIDE = 128, 160
LEAST_PATCH_VOXELS, MOST_PATCH_VOXELS = 100_000, 96**3
# A batch has BATCH_FACTOR x (training pixels ^ BATCH_POWER) pixels.
BATCH_FACTOR, BATCH_POWER, MOST_BATCH_PIXELS = 0.6, 0.75, 500_000
# Frames are resized whole to the first of these sides that keeps each class wide enough.
WHOLE_SIDES, WHOLE_FRAME_WIDTH, LEAST_WHOLE_BATCH = (64, 96, 128, 192, 256), 3, 4
# More cases can teach finer detail: a side is at least this times their number's cube root.
SIDE_FACTOR = 14


class Resolution(NamedTuple):
    train: Train
    """With a value in place of each `auto` that the data settles."""
    dims: int
    spacing: tuple[float, ...]
    """Of the patches. It is empty where whole frames are resized."""
    reasons: dict[str, str]
    """For each setting that was chosen: its value, and why."""


def choose_resolution(train: Train, model: Model, cases: Cases, dataset: Dataset) -> Resolution:
    """Raises `SettingError` if the settings that are given do not suit the data."""
    is_volume = cases[0].geometry.is_volume
    require(is_volume or not model.is_3d, "dims", "is 3, but the data has only 2D images")
    require(is_volume or len(train.shape) < 3, "patch", "lists 3 sides, but the images are 2D")
    if train.size != "auto":
        cause = "makes 2D frames, but the network is 3D; remove size, or give the method dims: 2"
        require(not model.is_3d, "size", cause)
        return Resolution(train, 2, (), {})
    facts, reasons = measure(cases), dict[str, str]()
    may_be_whole = not (is_volume or train.patch or train.spacing)
    if may_be_whole and (side := _whole_side(facts, 2**model.levels, reasons)):
        batch = _batch_pixels(len(cases) * side**2) / side**2
        train = _with_batch(train, max(LEAST_WHOLE_BATCH, round(batch)), reasons)
        if model.frame_side:
            side, reasons["size"] = model.frame_side, f"{model.frame_side}, that of its encoder"
        return Resolution(replace(train, size=side), 2, (), reasons)

    dims = _dims(train, model, dataset, reasons)
    spacing = _spacing(train, facts, dims, dataset.unit, reasons)
    shapes = np.maximum(1, facts.extents / spacing)
    if dims < len(spacing):
        shapes[:, 0] = facts.extents[:, 0] / facts.spacings[:, 0]
    batch_pixels = _batch_pixels(shapes.prod(1).sum())
    typical, spacing = np.median(shapes, 0)[-dims:], spacing[-dims:]
    shape = train.shape[-dims:] or _patch(typical, spacing, batch_pixels, reasons)
    require(len(shape) == dims, "patch", "must list 3 sides for a 3D network")
    if not (train.patch or model.has_3d):
        shape = tuple(max(side, 2**model.levels) for side in shape)
    train = _with_batch(train, max(2, round(batch_pixels / math.prod(shape))), reasons)

    context = train.context
    require(dims == 2 or context in ("auto", 0), "context", "is only for 2D networks; remove it")
    if context == "auto":
        context = 1 if is_volume and dims == 2 else 0
        if context:
            reasons["context"] = "1, so that a 2D network sees the slice on each side"
    sizes = tuple(spacing.tolist())
    train = replace(train, size=None, spacing=sizes, patch=shape, context=context)
    return Resolution(train, dims, sizes, reasons)


def _whole_side(facts: Measurements, least: int, reasons: dict[str, str]) -> int | None:
    """None if a class is too thin for whole frames, or if the frames are small as they are."""
    least = max(least, min(round(SIDE_FACTOR * len(facts.extents) ** (1 / 3)), WHOLE_SIDES[-1]))
    own_side = np.median(facts.extents / facts.spacings, 0).max()
    thinnest = (facts.widths / np.median(facts.extents, 0)).min()
    sides = [side for side in WHOLE_SIDES if least <= side <= own_side]
    # Past one step up, patches cost less than whole frames.
    for side in sides[:2]:
        if side * thinnest >= WHOLE_FRAME_WIDTH:
            wide = f"the thinnest class is still {side * thinnest:.0f} pixels wide"
            reasons["size"] = f"{side} x {side} for whole frames, at which {wide}"
            return side
    return None


def _batch_pixels(training_pixels: float) -> float:
    return min(BATCH_FACTOR * training_pixels**BATCH_POWER, MOST_BATCH_PIXELS)


def _with_batch(train: Train, batch: int, reasons: dict[str, str]) -> Train:
    if train.batch != "auto":
        return train
    reasons["batch"] = f"{batch}, which grows with the number of training pixels"
    return replace(train, batch=batch)


def _spacing(
    train: Train, facts: Measurements, dims: int, unit: str, reasons: dict[str, str]
) -> np.ndarray:
    """For each of the scans' axes."""
    widths = facts.widths.min(0)
    usual = np.clip(widths / LEAST_WIDTH, facts.spacings.min(0), np.median(facts.spacings, 0))
    if train.spacing:
        return _overridden(usual, train.spacing)
    longest = np.median(facts.extents, 0).max()
    coarsest = min(widths.min() / COARSENED_WIDTH, longest / COARSENED_SIDE)
    # In half octaves, so that folds tend to agree.
    factor = 2 ** (math.floor(2 * math.log2(max(1, coarsest / usual.min()))) / 2)
    spacing = np.array([float(f"{size:.4g}") for size in np.maximum(usual, factor * usual.min())])
    wide = f"the thinnest class is {(widths / spacing)[-2:].min():.0f} pixels wide"
    times = "" if factor == 1 else f"{factor:.2g} times "
    reasons["spacing"] = f"{_times(spacing[-dims:])} {unit}, {times}the scans' own, at which {wide}"
    return spacing


def _dims(train: Train, model: Model, dataset: Dataset, reasons: dict[str, str]) -> int:
    """From the headers of the whole dataset, so that all folds have the same kind of network."""
    if model.dims != "auto":
        return model.dims
    if not (dataset.has_volumes and model.has_3d) or train.context not in ("auto", 0):
        return 2
    if train.shape:
        return len(train.shape)
    geometries = [case.geometry for case in dataset.cases]
    own = np.median([each.spacing or (1, 1, 1) for each in geometries], 0)
    spacing = _overridden(own, train.spacing) if train.spacing else own
    ratio = spacing[0] / spacing[1:].min()
    slices = np.median([each.slices for each in geometries]) * own[0] / spacing[0]
    if ratio > THICK_SLICES:
        reasons["dims"] = f"2, since slices are {ratio:.2g} times as far apart as pixels"
    elif slices < FEWEST_SLICES_FOR_3D:
        reasons["dims"] = f"2, since a volume has only about {slices:.0f} slices"
    elif len({each.cut for each in geometries}) > 1:
        reasons["dims"] = "2, since the volumes are sliced in different directions"
    else:
        reasons["dims"] = "3, since the voxels are nearly cubes"
        return 3
    return 2


def _overridden(usual: np.ndarray, spacing: Any) -> np.ndarray:
    """One number stands for every axis, and two leave a volume's slices as they are."""
    given = np.array(spacing, float).reshape(-1)
    require(len(given) <= len(usual), "spacing", "lists 3 numbers, but the images are 2D")
    return np.full(len(usual), given) if len(given) == 1 else np.append(usual[: -len(given)], given)


def _patch(
    typical: np.ndarray, spacing: np.ndarray, batch_pixels: float, reasons: dict[str, str]
) -> tuple[int, ...]:
    """A typical scan, or as much of one as fits. Its sides can be halved three or four times."""
    step = 16 if len(typical) == 2 else 8
    whole = sides = np.maximum(np.ceil(typical / step - 0.1), 1) * step
    if len(typical) == 2:
        sides = whole if whole.max() <= MOST_UNCUT_SIDE else np.minimum(whole, PATCH_SIDE_2D)
    else:
        most = np.clip(batch_pixels / 2, LEAST_PATCH_VOXELS, MOST_PATCH_VOXELS)
        while sides.prod() > most:
            longest = np.where(sides > step, sides * spacing, 0).argmax()
            sides = sides - step * (np.arange(3) == longest)
    cause = "which holds" if (sides == whole).all() else "a part of"
    reasons["patch"] = f"{_times(sides)}, {cause} a typical scan of {_times(typical.round())}"
    return tuple(int(side) for side in sides)


def _times(values: np.ndarray | tuple[int, ...]) -> str:
    return " x ".join(f"{value:g}" for value in values)
