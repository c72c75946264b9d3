"""Read a mask's values. A colour is a value too, so that the same colour is the same class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from capsbench.data.formats.base import Decoded, decoding
from capsbench.data.formats.decoders import (
    count_frames,
    decode,
    decode_slices,
    decoder,
    format_of,
    require_same_grid,
)
from capsbench.data.labels.outlines import fill_outlines
from capsbench.data.questions import Question
from capsbench.data.scan import Geometry
from capsbench.errors import InputError

COLOUR = 1 << 24
"""Added to a colour's 24 bits. A grey's value is its level."""
MOST_VALUE = 65535
SMALLEST_CLASS = 200
SHADES_APART, SMALLEST_SHADE = 0.35, 12
FEW_VALUES, FLAT_SHARE, FLAT_FOREGROUND_SHARE = 16, 0.95, 0.7
IN_FLAT_COLOURS = "a threshold would merge them; save the masks as PNG in flat colours"


@dataclass(frozen=True)
class MaskRules:
    """The choices of dataset.yaml that change how a mask is read."""

    threshold: bool = False
    fill: bool = False
    palette: Literal["indices", "colours"] | None = None
    ignore: int | None = None
    segments: tuple[tuple[str, int], ...] = ()
    """The value of each label of a DICOM SEG."""
    invert: bool = False


class Mask(NamedTuple):
    values: np.ndarray
    palette: np.ndarray | None = None
    """The colour of each value, if the values are a palette's indices."""
    contours_cross: bool = False
    shade: tuple[float, ...] = ()
    """The colour that it had before a threshold, at full brightness."""


def value_name(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def colour_values(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.uint32), -1, 0)
    packed = COLOUR | red << 16 | green << 8 | blue
    return np.where((red == green) & (red == blue), red, packed)


def value_colours(values: Sequence[int]) -> np.ndarray:
    """The inverse of `colour_values`."""
    return np.array(
        [[*(v - COLOUR).to_bytes(3)] if v >= COLOUR else [v] * 3 for v in values], np.uint8
    )


def count_values(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in rising order, and the pixels of each."""
    flat = mask.ravel()
    # Masks are long runs of one value, and counting runs is far quicker than counting pixels.
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)[: flat.size]
    values, runs = np.unique(flat[starts], return_inverse=True)
    return values, np.bincount(runs, np.diff(starts, append=flat.size)).astype(np.int64)


def class_numbers(mask: np.ndarray, values: Sequence[int]) -> np.ndarray:
    """Each pixel's place among `values`, as uint8."""
    if max(values) >= COLOUR:
        order = np.argsort(values)
        return order.astype(np.uint8)[np.searchsorted(values, mask, sorter=order)]
    classes = np.zeros(max(values) + 1, np.uint8)
    classes[list(values)] = range(len(values))
    # A slice at a time, since `take` first makes 8 bytes of each index.
    return classes.take(mask) if mask.ndim < 3 else np.stack([classes.take(each) for each in mask])


def is_segmentation(path: Path) -> bool:
    """Whether it is a DICOM SEG."""
    with decoding(path):
        return format_of(path) == "dicom" and decoder("dicom_seg").is_segmentation(path)


def looks_like_mask(path: Path) -> bool:
    """Whether its middle frame is nearly all of a few values, as even a JPEG mask is."""
    counts = np.sort(count_values(decode(path, count_frames(path) // 2).pixels)[1])
    # An image may be mostly one black, too.
    shares = zip((counts, counts[:-1]), (FLAT_SHARE, FLAT_FOREGROUND_SHARE), strict=True)
    return all(own[-FEW_VALUES:].sum() >= share * own.sum() for own, share in shares)


def read_mask(
    path: Path, frame: int | None, image: Path, geometry: Geometry, rules: MaskRules
) -> Mask:
    """Read the mask of the scan that has this image file and geometry."""
    if is_segmentation(path):
        if format_of(image) != "dicom":
            raise InputError(f"{path}: a DICOM SEG needs its DICOM image, not {image.name}")
        with decoding(path):
            mask = Mask(decoder("dicom_seg").read(path, image, frame or 0, dict(rules.segments)))
        return _shaped(path, mask, geometry)
    require_same_grid(path, image)
    planes = count_frames(path)
    if geometry.is_volume and planes != geometry.slices:
        raise InputError(f"{path}: has {planes} slices, but its image has {geometry.slices}")
    if not geometry.is_volume and frame is None and planes > 1:
        return _shaped(path, _from_class_planes(path, planes), geometry)
    decoded = decode_slices(path) if geometry.is_volume else decode(path, frame)
    if format_of(path) == format_of(image) == "volumes":
        decoder("volumes").require_no_series(path, image)
    mask = _binary(path, decoded) if rules.threshold else _stored(path, decoded, rules)
    mask = _shaped(path, _inverted(path, mask) if rules.invert else mask, geometry)
    if rules.fill:
        slices = mask.values.reshape(-1, *geometry.plane)
        filled = [fill_outlines(path, each, rules.ignore) for each in slices]
        mask = mask._replace(values=np.reshape(filled, geometry.shape))
    return mask


def _shaped(path: Path, mask: Mask, geometry: Geometry) -> Mask:
    """Give a mask its scan's shape. Until now, a volume's slices have been one tall picture."""
    rows, columns = len(mask.values) // geometry.slices, mask.values.shape[1]
    if (rows, columns) != geometry.plane:
        height, width = geometry.plane
        raise InputError(
            f"{path}: is {columns} x {rows}, but its image is {width} x {height}; resize it"
        )
    return mask._replace(values=mask.values.reshape(geometry.shape))


def _from_class_planes(path: Path, planes: int) -> Mask:
    stack = [_plain_values(path, decode(path, plane).pixels) for plane in range(planes)]
    if any(plane.ndim > 2 for plane in stack) or len(np.unique(stack)) > 2:
        raise InputError(
            f"{path}: holds {planes} masks, but its image holds one frame; save one mask for each "
            "image"
        )
    return Mask(_from_class_channels(path, np.stack(stack, -1)))


def _inverted(path: Path, mask: Mask) -> Mask:
    if len(np.trim_zeros(count_values(mask.values)[0])) > 1:
        raise InputError(
            f"{path}: has more values than black and white, so it cannot be inverted; turn invert "
            "off"
        )
    return Mask((mask.values == 0).astype(np.uint8) * 255)


def _binary(path: Path, decoded: Decoded) -> Mask:
    """Threshold a mask: 255 where it is over half of its full scale, and 0 elsewhere."""
    pixels = decoded.pixels if decoded.palette is None else decoded.palette[decoded.pixels]
    shade = _only_shade(path, pixels)
    pixels = pixels.max(2) if pixels.ndim == 3 else pixels
    # Resizing floats may overshoot a little.
    top = pixels.max()
    full = 1 if top < 1.5 else 255 if top < 384 else MOST_VALUE
    if not np.isfinite(top) or (full > 1 and top <= full / 2):
        raise InputError(
            f"{path}: its values reach {top:g}, so a threshold at half of {full} would empty it; "
            "the threshold is for binary masks with soft edges"
        )
    levels = np.histogram(pixels, 16, (0, full))[0]
    if levels[2:-2].max() > max(levels[-2:].sum() / 4, 4 * np.median(levels[2:-2]), SMALLEST_CLASS):
        raise InputError(
            f"{path}: has a class in grey too, which a threshold would lose; turn threshold "
            "off, and save the masks without smoothing"
        )
    return Mask((pixels > full / 2).astype(np.uint8) * 255, shade=shade)


def _only_shade(path: Path, pixels: np.ndarray) -> tuple[float, ...]:
    """The one colour inside a mask's regions. Stops if there are several."""
    from scipy.ndimage import binary_erosion

    if pixels.ndim == 2:
        return ()
    # An opaque alpha channel is no colour.
    colours = pixels[..., :3].astype(np.float32)
    brightest = colours.max(2)
    inside = binary_erosion(brightest > brightest.max() / 4, iterations=2)
    if not inside.any():
        return ()
    shades = colours[inside] / brightest[inside, None]
    usual = np.median(shades, 0)
    if shades_differ(shades, usual).sum() > SMALLEST_SHADE:
        raise InputError(f"{path}: has classes in several colours, and {IN_FLAT_COLOURS}")
    return tuple(usual.tolist())


def shades_differ(shades: ArrayLike, other: ArrayLike) -> np.ndarray:
    return np.abs(np.subtract(shades, other)).max(-1) > SHADES_APART


def _stored(path: Path, decoded: Decoded, rules: MaskRules) -> Mask:
    values = decoded.pixels
    if decoded.is_lossy:
        _only_shade(path, values)
        raise Question(
            f"{path}: JPEG compression changes a mask's values", "--threshold", "make it binary"
        )
    if decoded.palette is not None:
        if rules.palette == "colours":
            return Mask(colour_values(decoded.palette)[values])
        return Mask(values, decoded.palette)
    if values.shape[2:] in ((2,), (4,)) and _is_alpha(values[..., -1], values[..., :-1]):
        values = values[..., :-1]
    if decoded.alpha is not None and np.ptp(decoded.alpha) and not np.ptp(values):
        raise InputError(
            f"{path}: the mask is drawn in its transparency only; save the class "
            "numbers as grey levels"
        )
    values = _plain_values(path, values)
    if values.ndim == 2:
        return Mask(values)
    if values.shape[2] != 2 and (values == values[..., :1]).all():
        return Mask(values[..., 0])
    if values.shape[2] == 3 and 1 < values.max() <= 255:
        return Mask(colour_values(values))
    if len(np.unique(values[values > 0])) > 1:
        raise InputError(
            f"{path}: has {values.shape[2]} channels, which are not each one class; save the "
            "mask as one channel of class numbers"
        )
    return Mask(_from_class_channels(path, values))


def _is_alpha(last: np.ndarray, others: np.ndarray) -> bool:
    """Whether an array's last channel is opaque everywhere, or wherever there is a colour."""
    drawn = others.any(2)
    return bool(last.all() or (others.shape[2] == 3 and drawn.any() and last[drawn].all()))


def _plain_values(path: Path, values: np.ndarray) -> np.ndarray:
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.dtype == np.uint8:
        return values
    cause = f"{path}: mask values must be whole numbers from 0 to {MOST_VALUE}"
    if values.dtype.kind == "f" and np.isfinite(values).all():
        # NIfTI's scaling leaves whole numbers a little off.
        if np.abs(values - values.round()).max() > 1e-3:
            raise Question(cause, "--threshold", "make it binary")
        values = values.round()
    if not 0 <= values.min() <= values.max() <= MOST_VALUE:
        raise InputError(cause)
    return values.astype(np.uint16)


def _from_class_channels(path: Path, channels: np.ndarray) -> np.ndarray:
    """Turn one channel per class into numbers. The background's may be first."""
    marks = np.count_nonzero(channels, axis=2)
    if marks.max() > 1:
        first, second = np.flatnonzero(channels[marks > 1][0])[:2] + 1
        raise InputError(
            f"{path}: the classes in channels {first} and {second} overlap; each pixel must have "
            "one class"
        )
    numbers = channels.argmax(2).astype(np.uint16)
    if not marks.all():
        return np.where(marks, numbers + 1, 0).astype(np.uint16)
    if numbers[[0, 0, -1, -1], [0, -1, 0, -1]].min() == channels.shape[2] - 1:
        raise InputError(f"{path}: its last channel looks like the background; put that one first")
    return numbers
