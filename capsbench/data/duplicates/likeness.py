"""Find the images that show the same scan, though cropped, turned, mirrored, resized or brightened.

Keypoints propose likely pairs. Each pair is aligned, and fine texture decides.
Texture is weighed equally everywhere, so that what a scanner draws on every frame, such as the
fan's edge, counts little.
"""

from collections.abc import Sequence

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
# Aligning costs far more than matching, so only the likeliest pairs are aligned.
ALIGNED_SHARE, FEWEST_ALIGNED, BATCH = 0.05, 1400, 100
STAGES = [(1.8, 3), (1.0, 2)]
"""Of an alignment: the blur, and the step between the compared points."""
ROUNDS = 4
SLICE_STEP = 5
"""A prime, so that it also suits a copy with every second, third or fourth slice."""
ROW_STEP = 6 * SLICE_STEP

_FINE, _WIDE, _AROUND = (sampling(PLACES, width) for width in (0.7, 1.2, 2.0))

Scores = dict[tuple[int, int], float]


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


def _smoothed(planes: np.ndarray, maps: np.ndarray, width: float) -> np.ndarray:
    """Blur the planes so that they have a blur of this width once they are warped."""
    zooms = np.linalg.norm(maps[:, :2, :2], axis=2).clip(0.5, 4)[..., None, None]
    matrices = sampling(PLACES, width * zooms)
    return matrices[:, 0] @ planes @ matrices[:, 1].mT


def _refined(first: np.ndarray, second: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Improve the maps from the first images to the second, by Lucas and Kanade's method."""
    count = len(maps)
    for width, step in STAGES:
        places = PLACES[2:-2:step]
        wanted, source = blurred(first, sampling(places, width)), _smoothed(second, maps, width)
        grid, limits = _grid(places), width / np.array([SIDE / 2, SIDE / 2, 1])
        for _ in range(ROUNDS):
            found, overlap = _warped(source, maps, grid)
            motion = [
                slope * axis for slope in np.gradient(found, step, axis=(1, 2)) for axis in grid
            ]
            grey_curve = [np.ones_like(found), found, found**2 / 255]
            # A turned copy has empty corners, which must not pull on the map.
            weights = overlap & ((found > 2) == (wanted > 2))
            terms = np.stack(motion + grey_curve, 1) * weights[:, None]
            terms = terms.reshape(count, 9, -1).astype(float)
            errors = terms @ (wanted - found).reshape(count, -1, 1)
            solution = np.linalg.solve(terms @ terms.mT + np.eye(9), errors)
            change = solution[:, :6].reshape(count, 2, 3).clip(-limits, limits)
            maps = maps + (maps[..., :2] @ change).astype(np.float32)
    return maps


def _correlations(first: np.ndarray, second: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Of the textures where the images overlap, or 0 if that is too little to tell."""
    found, overlap = _warped(_smoothed(second, maps, 0.6), maps, _grid(PLACES))
    wanted = blurred(first, _FINE)
    ours, theirs = (unit_vectors(_texture(each) * overlap) for each in (wanted, found))
    textured = (_is_textured(wanted) & overlap).mean((1, 2))
    shared = overlap.mean((1, 2))
    is_crop = shared * np.abs(np.linalg.det(maps)) > MOSTLY
    is_enough = shared > np.where(is_crop, LEAST_CROP, LEAST_OVERLAP)
    is_enough &= textured > np.minimum(LEAST_TEXTURED, shared / 2)
    # Images that fit as they are, to half a pixel, need no such proof.
    is_unmoved = (np.abs(maps - np.eye(3)) @ [SIDE / 2, SIDE / 2, 1]).max(1) < 0.5
    return np.where(is_enough | is_unmoved, np.vecdot(ours, theirs), 0)


def likeness(thumbnails: Sequence[Thumbnail], owners: np.ndarray) -> Scores:
    """Likely pairs of images with different owners, each with the correlation of their texture.

    The likeliest are aligned first, until a whole batch holds no copy.
    """
    pixels, aspects = map(np.array, zip(*thumbnails, strict=True))
    pairs, maps = matching_pairs(pixels, aspects, owners)
    scores: Scores = {}
    for batch, guesses in zip(blocks(pairs, BATCH), blocks(maps, BATCH), strict=True):
        # The closer view is laid onto the wider one, which has less detail.
        swapped = np.abs(np.linalg.det(guesses)) < 1
        guesses[swapped] = np.linalg.pinv(guesses[swapped])
        ends = np.where(swapped[:, None], batch[:, ::-1], batch)
        first, second = pixels[ends.T].astype(np.float32)
        correlations = _correlations(first, second, _refined(first, second, guesses))
        scores.update(zip(map(tuple, batch.tolist()), correlations.tolist(), strict=True))
        is_enough = len(scores) >= max(FEWEST_ALIGNED, ALIGNED_SHARE * len(pixels))
        if is_enough and correlations.max() < ALIKE:
            break
    return scores


def _compared_slices(scan: Thumbnails) -> Thumbnails:
    """Every fifth slice, and five in a row at the middle and at intervals from there.

    However a copy is shifted or reversed, each of its rows meets a fifth slice of the original.
    """
    return [
        image
        for offset, image in enumerate(scan, -(len(scan) // 2))
        if offset % SLICE_STEP == 0 or (offset + SLICE_STEP // 2) % ROW_STEP < SLICE_STEP
    ]


def near_copy_pairs(scans: Sequence[Thumbnails], owners: np.ndarray) -> list[tuple[int, int]]:
    """The scans of different owners that are near-copies, as sorted pairs of their places."""
    # A scan that is too short for a row, such as a 2D image, could be any slice of another.
    if all(len(scan) >= SLICE_STEP for scan in scans if scan):
        scans = [_compared_slices(scan) for scan in scans]
    scan_of = [place for place, scan in enumerate(scans) for _ in scan]
    if len(np.unique(owners[scan_of])) < 2:
        return []
    scores = likeness([image for scan in scans for image in scan], owners[scan_of])
    return sorted({(scan_of[a], scan_of[b]) for (a, b), score in scores.items() if score >= ALIKE})
