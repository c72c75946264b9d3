"""Shrink images to thumbnails, and resample and filter stacks of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE = 64
PLACES = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2
"""Where a thumbnail's rows and columns lie, measured from its centre."""


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    """(SIDE, SIDE) as uint8, over the image's own range."""
    aspect: float
    """The image's height over its width."""


def thumbnail(image: np.ndarray) -> Thumbnail:
    factors = [max(1, side // (2 * SIDE)) for side in image.shape[::-1]]
    reduced = Image.fromarray(image).reduce((factors[0], factors[1]))
    box = (0, 0, image.shape[1] / factors[0], image.shape[0] / factors[1])
    small = np.asarray(reduced.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))
    low, high = small.min(), small.max()
    pixels = ((small - low) * (255 / (high - low or 1)) + 0.5).astype(np.uint8)
    return Thumbnail(pixels, image.shape[0] / image.shape[1])


def sampling(places: np.ndarray, width: float | np.ndarray) -> np.ndarray:
    """Matrices that take Gaussian means of a row of pixels at these places."""
    distances = ((places[..., None] - PLACES) / width).astype(np.float32)
    weights = np.exp(-0.5 * np.minimum(distances**2, 60))
    return weights / weights.sum(-1, keepdims=True)


def blurred(planes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply a matrix from `sampling` to the rows and the columns."""
    return matrix @ planes @ matrix.T


def unit_vectors(planes: np.ndarray) -> np.ndarray:
    """Flatten and scale each plane so that the product of two is their correlation."""
    flat = planes.reshape(len(planes), -1)
    flat = flat - flat.mean(1, keepdims=True)
    return flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-6)


def blocks(array: np.ndarray, size: int = 128) -> Iterator[np.ndarray]:
    return (array[start : start + size] for start in range(0, len(array), size))


Thumbnails = list[Thumbnail]
"""What stands for one scan in the search."""


def thumbnails_of(grey: np.ndarray) -> Thumbnails:
    """Of a 2D image, or of a volume as (slices, rows, columns)."""
    return [thumbnail(grey if grey.ndim == 2 else grey[len(grey) // 2])]
