"""Shrink images to thumbnails, and resample and filter stacks of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE = 64
PLACES = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2
"""Where a thumbnail's rows and columns lie, measured from its centre."""
NEARLY_EMPTY = 0.25
"""A slice's mean distance from its median grey, as a share of that of the volume's fullest."""


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    """(SIDE, SIDE) as uint8, over the image's own range."""
    aspect: float
    """The image's height over its width."""


Thumbnails = list[Thumbnail]
"""What stands for one scan in the search: 4 kB for each slice that shows something."""


def thumbnails_of(grey: np.ndarray) -> Thumbnails:
    """Of a 2D image, or of a volume as (slices, rows, columns), without its nearly empty slices."""
    rows, columns = grey.shape[-2:]
    slices = [_shrunk(image) for image in grey.reshape(-1, rows, columns)]
    contents = [np.abs(image - np.median(image)).mean() for image in slices]
    least = NEARLY_EMPTY * max(contents)
    return [
        Thumbnail(_as_bytes(image), rows / columns)
        for image, content in zip(slices, contents, strict=True)
        if content > least
    ]


def _shrunk(image: np.ndarray) -> np.ndarray:
    down, along = (max(1, side // (2 * SIDE)) for side in image.shape)
    reduced = Image.fromarray(np.asarray(image, np.float32)).reduce((along, down))
    box = (0, 0, image.shape[1] / along, image.shape[0] / down)
    return np.asarray(reduced.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))


def _as_bytes(image: np.ndarray) -> np.ndarray:
    low, high = image.min(), image.max()
    return ((image - low) * (255 / (high - low or 1)) + 0.5).astype(np.uint8)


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
