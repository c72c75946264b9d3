"""Read one mask file's values."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from capsbench.data.formats.base import Decoded
from capsbench.data.formats.decoders import count_frames, decode, decode_slices
from capsbench.data.labels.alignment import aligned_volume, fitted_picture, is_placed
from capsbench.data.labels.outlines import fill_outlines
from capsbench.data.labels.overlaps import merged
from capsbench.data.labels.rules import Mask, MaskRules
from capsbench.data.labels.values import (
    COLOUR,
    MOST_VALUE,
    colour_values,
    count_values,
    value_colours,
)
from capsbench.data.questions import Question
from capsbench.data.scan import Geometry
from capsbench.errors import InputError

SMALLEST_CLASS = 200
SHADES_APART, SMALLEST_SHADE = 0.35, 12
FEW_VALUES, FLAT_SHARE, FLAT_FOREGROUND_SHARE = 16, 0.95, 0.7
# How far from a whole number a label may be, once it has been scaled and saved as a float.
LABEL_ROUNDING = 0.02
CLASS_PLANES = "a plane for each class"
IN_FLAT_COLOURS = "a threshold would merge them; save the masks as PNG in flat colours"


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
    if is_placed(path, image, geometry):
        decoded = aligned_volume(path, image, geometry, rules)
    else:
        decoded = _pictures(path, frame, geometry)
    mask = _binary(path, decoded) if rules.threshold else _stored(path, decoded, rules)
    mask = _inverted(path, mask) if rules.invert else mask
    mask = mask._replace(values=fitted_picture(path, mask.values, geometry, rules))
    if rules.fill:
        slices = mask.values.reshape(-1, *geometry.plane)
        filled = [fill_outlines(path, each, rules.ignore) for each in slices]
        mask = mask._replace(values=np.reshape(filled, geometry.shape))
    return mask


def _pictures(path: Path, frame: int | None, geometry: Geometry) -> Decoded:
    """A volume's slices come as one tall picture, and a frame's planes as its channels."""
    planes = count_frames(path)
    if geometry.is_volume and planes != geometry.slices:
        raise InputError(f"{path}: has {planes} slices, but its image has {geometry.slices}")
    if geometry.is_volume:
        return decode_slices(path)
    if frame is not None or planes == 1:
        return decode(path, frame)
    stack = [decode(path, plane).pixels for plane in range(planes)]
    if any(plane.ndim > 2 for plane in stack) or len(np.unique(stack)) > 2:
        raise InputError(
            f"{path}: holds {planes} masks, but its image holds one frame; save one mask for each "
            "image"
        )
    return Decoded(np.stack(stack, -1) > 0, kind=CLASS_PLANES)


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
    if decoded.kind == CLASS_PLANES:
        return _from_class_channels(path, values, rules)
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
    values = _plain_values(path, values, decoded.step)
    if values.ndim == 2:
        return Mask(values)
    if values.shape[2] != 2 and (values == values[..., :1]).all():
        return Mask(values[..., 0])
    if values.shape[2] == 3 and 1 < values.max() <= 255:
        return _from_colours(values, rules)
    if len(np.unique(values[values > 0])) > 1:
        raise InputError(
            f"{path}: has {values.shape[2]} channels, which are not each one class; save the "
            "mask as one channel of class numbers"
        )
    return _from_class_channels(path, values, rules)


def _from_colours(colours: np.ndarray, rules: MaskRules) -> Mask:
    """If red, green or blue is said to win, each of them is a class, and mixtures are overlaps."""
    winners = value_colours([value for value in rules.wins if value >= COLOUR])
    if not len(winners) or np.count_nonzero(winners, 1).max() > 1:
        return Mask(colour_values(colours))
    return merged((Mask(colour_values(colours * only)) for only in np.eye(3, dtype="u1")), rules)


def _is_alpha(last: np.ndarray, others: np.ndarray) -> bool:
    """Whether an array's last channel is opaque everywhere, or wherever there is a colour."""
    drawn = others.any(2)
    return bool(last.all() or (others.shape[2] == 3 and drawn.any() and last[drawn].all()))


def _plain_values(path: Path, values: np.ndarray, step: float) -> np.ndarray:
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.dtype == np.uint8:
        return values
    cause = f"{path}: mask values must be whole numbers from 0 to {MOST_VALUE}"
    if values.dtype.kind == "f" and np.isfinite(values).all():
        # A file that scales its values has rounded each label to the nearest that it can hold.
        if np.abs(values - values.round()).max() > LABEL_ROUNDING + min(step, 0.5) / 2:
            raise Question(cause, "--threshold", "make it binary")
        values = values.round()
    if not values.max() <= MOST_VALUE or len(np.unique(values[values < 0])) > 1:
        raise InputError(cause)
    labels = values.clip(0, None).astype(np.uint16)
    labels[values < 0] = MOST_VALUE
    return labels


def _from_class_channels(path: Path, channels: np.ndarray, rules: MaskRules) -> Mask:
    """Turn one channel per class into numbers. The background's may be first."""
    regions = np.moveaxis(channels > 0, 2, 0)
    if regions.any(0).all():
        corners = regions[:, [0, 0, -1, -1], [0, -1, 0, -1]].min(1)
        if corners[-1] and not corners[0]:
            cause = "its last channel looks like the background; put that one first"
            raise InputError(f"{path}: {cause}")
        regions = regions[1:]
    return merged((Mask(each * np.uint16(n)) for n, each in enumerate(regions, start=1)), rules)
