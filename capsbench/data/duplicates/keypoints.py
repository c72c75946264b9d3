"""Find and describe small patches of thumbnails, however those are turned, mirrored or scaled.

A keypoint is a blob in a thumbnail. It has a frame, which maps the patch around it to the
thumbnail, and a descriptor of that patch. Two matching frames give the map between two images.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from capsbench.data.duplicates.thumbnails import SIDE, blocks, sampling


class Level(NamedTuple):
    """A level of the image pyramid."""

    step: float
    """Its pixel size, in thumbnail pixels."""
    most: int
    """The number of its keypoints."""
    stretch: float = 1


# A crop's coarse levels match its original's fine ones, which need keypoints in every part.
FINE = [Level(0.9, 80), Level(1.13, 30)]
COARSE = [
    *(Level(*each) for each in [(1.43, 14), (1.6, 14), (1.8, 14), (2.02, 12), (2.26, 10)]),
    *(Level(*each) for each in [(2.55, 8), (2.85, 6), (3.2, 5)]),
    # For an oblong crop that was resized to its original's shape.
    *(Level(1.52, 10, stretch) for stretch in (1.35, 1 / 1.35)),
]
BLUR, THUMBNAIL_BLUR = 1.15, 0.41
RADIUS, MARGIN = 7, 4
RINGS = {1.9: 2, 3.9: 4, 6.0: 6}
"""The radius of each ring around a patch's centre, and the most waves that are measured on it."""
RING_WIDTH = 0.85


class Keypoints(NamedTuple):
    images: np.ndarray
    frames: np.ndarray
    """(keypoints, 3, 3) affine maps from the patch to its thumbnail."""
    descriptors: np.ndarray
    is_coarse: np.ndarray


_RADII, _WAVES = np.array(
    [(ring, waves) for ring, most in RINGS.items() for waves in range(most + 1)], np.float32
).T
_TURN = 4
"""The term that sets a patch's direction: one wave on the middle ring."""


def _ring_filters(centre: complex) -> np.ndarray:
    """Fourier terms on rings around a point. Its real part is a row, and the other a column."""
    offsets = np.arange(-RADIUS, RADIUS + 1)
    points = (offsets[:, None] + 1j * offsets).reshape(-1, 1) - centre
    weights = np.exp(-0.5 * ((np.abs(points) - _RADII) / RING_WIDTH) ** 2)
    weights *= np.abs(points).clip(max=1) ** _WAVES
    filters = weights / weights.sum(0) * np.exp(1j * _WAVES * np.angle(points))
    return (filters - filters.mean(0)) * np.maximum(_WAVES, 1) ** 0.8


# The terms, and how they change as the centre moves down and along.
_FILTERS = np.hstack(
    [_ring_filters(0), *(_ring_filters(half) - _ring_filters(-half) for half in (0.5, 0.5j))]
).astype(np.complex64)


def _blobs(level: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The highest peaks of the Hessian's determinant, two pixels or more from the edge.

    Gives their images, their pixels' rows and columns from there, and their offsets in the pixels.
    """
    middle = level[:, 1:-1, 1:-1]
    down = level[:, 2:, 1:-1] + level[:, :-2, 1:-1] - 2 * middle
    along = level[:, 1:-1, 2:] + level[:, 1:-1, :-2] - 2 * middle
    slope = level[:, 2:] - level[:, :-2]
    strength = down * along - (slope[..., 2:] - slope[..., :-2]) ** 2 / 16
    highest = np.maximum(np.maximum(strength[:, 2:], strength[:, :-2]), strength[:, 1:-1])
    highest = np.maximum(np.maximum(highest[..., 2:], highest[..., :-2]), highest[..., 1:-1])
    peaks = highest * (strength[:, 1:-1, 1:-1] == highest)
    flat = peaks.reshape(len(level), -1)
    weakest = np.sort(flat)[:, -most - 1, None].clip(1e-4)
    images, rows, columns = np.unravel_index(np.flatnonzero(flat > weakest), peaks.shape)
    # The top of a parabola through the peak and its two neighbours.
    before = strength[images, [rows, rows + 1], [columns + 1, columns]]
    after = strength[images, [rows + 2, rows + 1], [columns + 1, columns + 2]]
    bends = (before + after - 2 * peaks[images, rows, columns]).clip(max=-1e-9)
    return images, np.stack([rows, columns]), (before - after) / (2 * bends)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.vecdot(rows, rows) + 1e-12)[:, None]


def packed(descriptors: np.ndarray) -> np.ndarray:
    """Give descriptors one length, and a byte for each term, since there are millions."""
    return np.rint(127 * unit_rows(descriptors)).astype(np.int8)


def _described(patches: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each patch's descriptor, and the angle and handedness by which it was made upright."""
    terms = (patches.reshape(-1, len(_FILTERS)) @ _FILTERS.view(np.float32)).view(np.complex64)
    centred, down, along = np.split(terms, 3, axis=1)
    terms = centred + offsets[0, :, None] * down + offsets[1, :, None] * along
    angles = np.angle(terms[:, _TURN])
    phases = angles[:, None] * _WAVES
    terms *= np.cos(phases) - 1j * np.sin(phases)
    hands = np.copysign(1, terms.imag[:, _WAVES == 2].sum(1))
    descriptors = np.hstack([terms.real, terms.imag[:, _WAVES > 0] * hands[:, None]])
    return packed(descriptors), angles, hands


def _level_keypoints(pixels: np.ndarray, level: Level, stretch: float) -> Keypoints:
    """Find and describe the blobs at one scale."""
    steps = level.step * (stretch * level.stretch) ** np.array([-1, 1])
    # The level reaches beyond the thumbnail, so that patches near the edge are whole.
    sizes = (SIDE / steps).round().astype(int) + 2 * (RADIUS - MARGIN)
    places = [(np.arange(n) - (n - 1) / 2) * step for n, step in zip(sizes, steps, strict=True)]
    widths = np.sqrt(np.maximum((BLUR * steps) ** 2 - THUMBNAIL_BLUR**2, 0.25))
    down, along = (
        sampling(axis.clip(-SIDE / 2, SIDE / 2), width)
        for axis, width in zip(places, widths, strict=True)
    )
    planes = np.sqrt(down @ pixels @ along.T + 4)
    inner = slice(RADIUS - 2, 2 - RADIUS)
    images, corners, offsets = _blobs(planes[:, inner, inner], level.most)
    windows = sliding_window_view(planes, (2 * RADIUS + 1,) * 2, (1, 2))
    descriptors, angles, hands = _described(windows[images, *corners], offsets)
    rows, columns = corners + offsets + RADIUS - (sizes[:, None] - 1) / 2
    cos, sin = np.cos(angles), np.sin(angles)
    frames = np.tile(np.eye(3, dtype=np.float16), (len(images), 1, 1))
    frames[:, 0] = steps[0] * np.stack([cos, -sin * hands, rows], 1)
    frames[:, 1] = steps[1] * np.stack([sin, cos * hands, columns], 1)
    is_coarse = np.full(len(images), level in COARSE)
    return Keypoints(images, frames, descriptors, is_coarse)


def keypoints(pixels: np.ndarray, aspects: np.ndarray) -> Keypoints:
    """Of all thumbnails, with the stretch that made them square undone."""
    stretches = 2 ** (np.round(8 * np.log2(aspects.clip(1 / 4, 4))) / 16)
    found = []
    for stretch in np.unique(stretches):
        for images in blocks(np.flatnonzero(stretches == stretch).astype(np.int32), 32):
            planes = pixels[images].astype(np.float32)
            for level in FINE + COARSE:
                points = _level_keypoints(planes, level, stretch)
                found.append(points._replace(images=images[points.images]))
    return Keypoints(*map(np.concatenate, zip(*found, strict=True)))
