"""Decode frames and masks from image files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from capsbench.errors import InputError

MOST_PIXELS = 8192 * 8192


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path}: more than the limit of {MOST_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            if getattr(image, "n_frames", 1) > 1:
                raise InputError(f"{path}: holds several frames; save one frame a file")
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: not a PNG, TIFF, JPEG or BMP image") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_image(path: Path) -> np.ndarray:
    """Grey levels as float32, from 0 to 1 for 8-bit and 16-bit files."""
    with _opened(path) as image:
        if not image.mode.startswith(("I", "F")):
            return np.asarray(image.convert("L"), np.float32) / 255
        grey = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
    if not np.isfinite(grey).all():
        raise InputError(f"{path}: some pixels are not finite numbers")
    return grey


def read_mask(path: Path) -> np.ndarray:
    """The stored integers; for a palette image, the indices."""
    with _opened(path) as image:
        if image.format == "JPEG":
            raise InputError(f"{path}: JPEG compression changes a mask's values; export it as PNG")
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if values.ndim == 3:
        colours = values[..., : 3 if values.shape[2] > 2 else 1]
        if (colours != colours[..., :1]).any():
            raise InputError(f"{path}: a mask in colours; save class numbers as grey or a palette")
        if np.ptp(values[..., -1]) and not np.ptp(colours):
            raise InputError(f"{path}: drawn in its transparency only; save class numbers as grey")
        values = colours[..., 0]
    if values.dtype.kind != "u" and not np.isin(values, np.arange(65536)).all():
        raise InputError(f"{path}: mask values must be whole numbers from 0 to 65535")
    return values if values.dtype == np.uint8 else values.astype(np.uint16)
