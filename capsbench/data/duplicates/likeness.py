"""Find the images that show the same scan, though cropped, turned, mirrored, resized or brightened.

Coarse shapes and keypoints propose likely pairs. Each pair is aligned, and fine texture decides.
Texture is weighed equally everywhere, so that what a scanner draws on every frame, such as the
fan's edge, counts little.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from capsbench.data.duplicates.matching import matching_pairs
from capsbench.data.duplicates.thumbnails import (
    PLACES,
    SIDE,
    Thumbnail,
    Thumbnails,
    blocks,
    blurred,
    sampling,
    unit_vectors,
)

VERSION = 5
"""Part of the cache's key. Raise it when other pairs would be found."""
ALIKE = 0.8
"""The correlation of texture from which two images count as copies."""
LEAST_OVERLAP = 0.15
"""The share of the wider view that both images must show."""
LEAST_CROP = 0.05
"""The same for a crop, which is a closer view that lies `MOSTLY` inside the wider one."""
MOSTLY = 0.7
LEAST_TEXTURED = 0.06
"""The share that must also have texture, since any two plain circles or boxes can be aligned."""
CANDIDATES = 3
# Aligning costs far more than comparing, so only the likeliest pairs are aligned.
ALIGNED_SHARE = 0.05
SLICE_STEP = 5
"""A prime, so that it also suits a copy with every second, third or fourth slice."""

_FINE, _WIDE, _AROUND = (sampling(PLACES, width) for width in (0.7, 1.2, 2.0))
_COARSE = sampling(np.linspace(-26, 26, 12), 3.0)

Scores = dict[tuple[int, int], float]


class _Effort(NamedTuple):
    fewest_pairs: int
    stages: list[tuple[float, int, int]]
    """The blur, the step between the compared points, and the rounds of each."""


_FROM_SHAPES = _Effort(400, [(3.0, 4, 4), (1.8, 3, 3), (1.0, 2, 3)])
# These maps start close, and a wide blur would pull them off at a crop's edges.
_FROM_KEYPOINTS = _Effort(1000, [(1.8, 3, 4), (1.0, 2, 4)])


def _texture(smoothed: np.ndarray) -> np.ndarray:
    """The fine detail of smoothed images, relative to the contrast around it.

    Edges and lines vary one way only, and drop out. So does detail under one grey level.
    """
    across = smoothed[:, 2:] - smoothed[:, :-2]
    twist = np.pad(across[:, :, 2:] - across[:, :, :-2], ((0, 0), (1, 1), (1, 1)))
    detail = twist - blurred(twist, _WIDE)
    return detail / np.sqrt(blurred(detail**2, _AROUND) + 1)


def _is_textured(smoothed: np.ndarray) -> np.ndarray:
    """Where the image varies in every direction, unlike in flat areas and along outlines."""
    down, along = np.gradient(smoothed, axis=(1, 2))
    first, second, mixed = (blurred(p, _WIDE) for p in (down**2, along**2, down * along))
    # The eigenvalues of the structure tensor are `mean` plus and minus `spread`.
    mean, spread = (first + second) / 2, np.hypot((first - second) / 2, mixed)
    return mean - spread > 0.5 + 0.1 * mean


def _similar_shapes(pixels: np.ndarray, owners: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Pair each query with its nearest images of other owners, those that stand out most first."""
    shapes = np.concatenate([unit_vectors(blurred(each, _COARSE)) for each in blocks(pixels)])
    found = []
    for block in blocks(queries):
        correlations = shapes[block] @ shapes.T
        np.putmask(correlations, owners[block, None] == owners, -2)
        rows, nearest = np.arange(len(block)), []
        for _ in range(CANDIDATES + 1):
            others = correlations.argmax(1)
            nearest.append((others, 1 - correlations[rows, others]))
            correlations[rows, others] = -2
        _, usual_distance = nearest.pop()
        for others, distance in nearest:
            ends = np.sort([block, others], axis=0)
            found.append(np.stack([*ends, distance / (usual_distance + 1e-6)], 1)[distance < 1])
    ranked = np.concatenate(found)
    pairs = ranked[np.argsort(ranked[:, 2], kind="stable"), :2].astype(np.int64)
    return pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]


def _unaligned_scores(pixels: np.ndarray, pairs: np.ndarray) -> Scores:
    textures = {}
    for block in blocks(np.unique(pairs)):
        scaled = 32 * _texture(blurred(pixels[block], _FINE))
        textures.update(zip(block.tolist(), scaled.clip(-127, 127).astype(np.int8), strict=True))
    scores = {}
    for pair in pairs.tolist():
        first, second = (textures[image].ravel().astype(np.float32) for image in pair)
        length = math.sqrt((first @ first) * (second @ second))
        scores[tuple(pair)] = float(first @ second) / max(length, 1)
    return scores


def _grid(places: np.ndarray) -> np.ndarray:
    """(3, rows, columns): each point's row, its column and 1."""
    return np.stack(np.broadcast_arrays(places[:, None], places, np.float32(1)))


def _warped(
    planes: np.ndarray, maps: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each plane's values where its map takes the grid, and which of those points lie inside it."""
    there = np.tensordot(maps[:, :2], grid, 1).swapaxes(0, 1)
    indices = (there - PLACES[0]).clip(0, SIDE - 1)
    indices[0] += SIDE * np.arange(len(planes))[:, None, None]
    values = map_coordinates(planes.reshape(-1, SIDE), indices, order=1, mode="nearest")
    return values, (np.abs(there) < SIDE / 2 - 2).all(0)


def _aligned_likeness(
    first: np.ndarray, second: np.ndarray, maps: np.ndarray, effort: _Effort
) -> np.ndarray:
    """Refine the maps by Lucas and Kanade's method, then correlate the overlapping textures."""

    def smoothed(width: float) -> np.ndarray:
        """The second images, as blurred as the first are at this width."""
        zooms = np.linalg.norm(maps[:, :2, :2], axis=2).clip(0.5, 4)[..., None, None]
        matrices = sampling(PLACES, width * zooms)
        return matrices[:, 0] @ second @ matrices[:, 1].mT

    for width, step, rounds in effort.stages:
        places = PLACES[2:-2:step]
        wanted, source, grid = (
            blurred(first, sampling(places, width)),
            smoothed(width),
            _grid(places),
        )
        for _ in range(rounds):
            found, overlap = _warped(source, maps, grid)
            gradients = np.gradient(found, step, axis=(1, 2))
            # The last three terms let the grey levels differ by a curve.
            terms = [
                *(slope * axis for slope in gradients for axis in grid),
                found**0,
                found,
                found**2 / 255,
            ]
            # A turned copy has empty corners, which must not pull on the map.
            weights = overlap & ((found > 2) == (wanted > 2))
            slopes = (
                (np.stack(terms, 1) * weights[:, None]).reshape(len(first), 9, -1).astype(float)
            )
            errors = slopes @ (wanted - found).reshape(len(first), -1, 1)
            change = np.linalg.solve(slopes @ slopes.mT + np.eye(9), errors)[:, :6].reshape(
                -1, 2, 3
            )
            limits = width / np.array([SIDE / 2, SIDE / 2, 1])
            maps = maps + (maps[..., :2] @ change.clip(-limits, limits)).astype(np.float32)
    found, overlap = _warped(smoothed(0.6), maps, _grid(PLACES))
    wanted = blurred(first, _FINE)
    ours, theirs = (unit_vectors(_texture(each) * overlap) for each in (wanted, found))
    textured = (_is_textured(wanted) & overlap).mean((1, 2))
    shared = overlap.mean((1, 2))
    is_crop = shared * np.abs(np.linalg.det(maps)) > MOSTLY
    is_enough = shared > np.where(is_crop, LEAST_CROP, LEAST_OVERLAP)
    is_enough &= textured > np.minimum(LEAST_TEXTURED, shared / 2)
    return (ours * theirs).sum(1) * is_enough


def _align_likeliest(
    pixels: np.ndarray, pairs: np.ndarray, maps: np.ndarray, scores: Scores, effort: _Effort
) -> None:
    """Add to `scores`, from the first pair on, until a hundred pairs in a row hold no copy."""
    least = max(effort.fewest_pairs, ALIGNED_SHARE * len(pixels))
    waiting = np.flatnonzero([scores.get(tuple(pair), 0) < ALIKE for pair in pairs.tolist()])
    for number, block in enumerate(blocks(waiting, 100), 1):
        ends, guesses = pairs[block], maps[block]
        # The closer view is laid onto the wider one, which has less detail.
        swapped = np.abs(np.linalg.det(guesses)) < 1
        ends[swapped], guesses[swapped] = ends[swapped, ::-1], np.linalg.pinv(guesses[swapped])
        first, second = pixels[ends.T].astype(np.float32)
        aligned = _aligned_likeness(first, second, guesses, effort)
        for pair, score in zip(map(tuple, pairs[block].tolist()), aligned.tolist(), strict=True):
            scores[pair] = max(score, scores.get(pair, 0))
        if 100 * number >= least and not (aligned >= ALIKE).any():
            break


def _spread_slices(count: int) -> np.ndarray:
    """A few slices from all over a volume. Their shapes are compared with every other slice's."""
    return np.unique((np.arange(SLICE_STEP) + 0.5) * count // SLICE_STEP).astype(int)


def _key_slices(count: int, step: int) -> np.ndarray:
    """Every `step`th slice, and as many in a row at the middle. Only these get keypoints.

    However a copy is shifted or reversed, one slice of its row is a `step`th of the original.
    """
    offsets = np.arange(count) - count // 2
    return np.flatnonzero((offsets % step == 0) | (np.abs(offsets) <= step // 2))


def likeness(thumbnails: Sequence[Thumbnail], owners: np.ndarray) -> Scores:
    """Likely pairs of images with different owners, each with the correlation of their texture."""
    return _scan_scores([[each] for each in thumbnails], owners)


def _scan_scores(scans: Sequence[Thumbnails], owners: np.ndarray) -> Scores:
    """Likely pairs of scans with different owners, each with the best score of two slices."""
    counts = [len(scan) for scan in scans]
    scan_of = np.repeat(np.arange(len(scans)), counts)
    owners = owners[scan_of]
    if len(np.unique(owners)) < 2:
        return {}
    pixels = np.array([image.pixels for scan in scans for image in scan])
    aspects = np.array([image.aspect for scan in scans for image in scan])
    # A scan that is too short for a row, such as a 2D image, could be any slice of another.
    step = 1 if any(0 < count < SLICE_STEP for count in counts) else SLICE_STEP
    spans = [(end - count, count) for end, count in zip(accumulate(counts), counts) if count]
    queries = np.concatenate([start + _spread_slices(count) for start, count in spans])
    keys = np.concatenate([start + _key_slices(count, step) for start, count in spans])

    pairs = _similar_shapes(pixels, owners, queries)
    scores = _unaligned_scores(pixels, pairs)
    unmoved = np.tile(np.eye(3, dtype=np.float32), (len(pairs), 1, 1))
    _align_likeliest(pixels, pairs, unmoved, scores, _FROM_SHAPES)
    pairs, maps = matching_pairs(pixels[keys], aspects[keys], owners[keys])
    _align_likeliest(pixels, keys[pairs], maps, scores, _FROM_KEYPOINTS)
    # In rising order, so that the best score of two scans is the one that stays.
    ranked = sorted(scores, key=scores.__getitem__)
    return {(int(scan_of[a]), int(scan_of[b])): scores[a, b] for a, b in ranked}


def near_copy_pairs(scans: Sequence[Thumbnails], owners: np.ndarray) -> list[tuple[int, int]]:
    """The scans of different owners that are near-copies, as sorted pairs of their places."""
    return sorted(pair for pair, score in _scan_scores(scans, owners).items() if score >= ALIKE)
