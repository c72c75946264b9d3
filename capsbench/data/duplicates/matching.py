"""Propose pairs of images whose keypoints match, with the map from one to the other."""

from collections.abc import Iterator

import numpy as np

from capsbench.data.duplicates.keypoints import keypoints, packed, unit_rows
from capsbench.data.duplicates.thumbnails import blocks

CELL = 4000
"""The most keypoints that each one is compared with."""
BRANCHES = 64
MOST_MATCHES = 32
"""For each pair of images. Comparing all of a close copy's would be slow, and add nothing."""
TOLERANCE = 2.5


def _whiten(descriptors: np.ndarray) -> None:
    """In place, play down what all blobs have in common."""
    sample = descriptors[:: len(descriptors) // 50_000 + 1].astype(np.float32)
    sizes, axes = np.linalg.eigh(sample.T @ sample)
    matrix = axes / (sizes / (sizes.mean() + 1e-9) + 0.02) ** 0.4
    for block in blocks(descriptors, 4096):
        block[:] = packed(block.astype(np.float32) @ matrix)


def _cells(
    descriptors: np.ndarray, members: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Split keypoints into cells of similar ones, by k-means within k-means."""
    if len(members) <= CELL:
        yield members
        return
    count = min(BRANCHES, 2 * len(members) // CELL)
    sample = descriptors[random.choice(members, 100 * count)].astype(np.float32)
    centres = sample[:count]
    for _ in range(4):
        is_nearest = (sample @ centres.T).argmax(1) == np.arange(count)[:, None]
        centres = unit_rows(is_nearest.astype(np.float32) @ sample)
    parts = (descriptors[block].astype(np.float32) @ centres.T for block in blocks(members, 2048))
    nearest = np.concatenate([part.argmax(1).astype(np.uint8) for part in parts])
    for cell in (members[nearest == number] for number in np.unique(nearest)):
        # Captions and the like are the same in many images, and cannot be split by their looks.
        is_stuck = len(cell) > 0.9 * len(members)
        for part in np.array_split(cell, 2 if is_stuck else 1):
            yield from _cells(descriptors, part, random)


def _matches(descriptors: np.ndarray, is_coarse: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Pair each coarse keypoint with the most similar one of another owner in its cell."""
    found, random = [np.zeros((0, 2), int)], np.random.default_rng(0)
    for cell in _cells(descriptors, np.argsort(owners, kind="stable"), random):
        others, theirs = descriptors[cell].T.astype(np.float32, order="C"), owners[cell]
        for queries in blocks(np.flatnonzero(is_coarse[cell]), 64):
            likeness, ours = others[:, queries].T @ others, theirs[queries]
            shared = slice(*np.searchsorted(theirs, [ours[0], ours[-1] + 1]))
            likeness[:, shared][ours[:, None] == theirs[shared]] = -np.inf
            nearest = likeness.argmax(1)
            found.append(cell[np.stack([queries, nearest], 1)[ours != theirs[nearest]]])
    return np.concatenate(found)


def matching_pairs(
    pixels: np.ndarray, aspects: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of images with different owners, and the affine map from the first to the second.

    The pairs in which most keypoints agree on one map come first.
    """
    images, frames, descriptors, is_coarse = keypoints(pixels, aspects)
    if not len(images):
        return np.zeros((0, 2), int), np.zeros((0, 3, 3), np.float32)
    _whiten(descriptors)
    matches = _matches(descriptors, is_coarse, owners[images])
    matches = np.take_along_axis(matches, images[matches].argsort(1), 1)
    keys = images[matches] @ [len(pixels), 1]
    order = np.argsort(keys, kind="stable")
    matches = matches[order]
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    counts = counts.clip(max=MOST_MATCHES)
    pairs, maps, votes = [np.zeros((0, 2), int)], [np.zeros((0, 3, 3), np.float32)], [np.zeros(0)]
    for count in np.unique(counts[counts > 1]):
        for block in blocks(starts[counts == count], 1024):
            ends = matches[block[:, None] + np.arange(count)]
            fitted, agreeing = _agreed_maps(*frames[np.moveaxis(ends, 2, 0)].astype(np.float32))
            pairs.append(images[ends[:, 0]])
            maps.append(fitted)
            votes.append(agreeing)
    ranks = np.argsort(-np.concatenate(votes), kind="stable")
    return np.concatenate(pairs)[ranks], np.concatenate(maps)[ranks]


def _agreed_maps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (pairs, matches, 3, 3) frames, the map that most matches fit, and a score for that."""
    maps = second @ np.linalg.inv(first)
    here, there = first[..., 2], second[..., 2]
    apart = np.linalg.norm(here[:, :, None] - here[:, None], axis=-1)
    misses = np.linalg.norm(here[:, None] @ maps.mT - there[:, None], axis=-1)
    linear = maps[..., :2, :2].reshape(*maps.shape[:2], 4)
    differences = np.linalg.norm(linear[:, :, None] - linear[:, None], axis=-1)
    agrees = (misses < TOLERANCE + 0.3 * apart) & (
        differences < 0.6 * np.linalg.norm(linear, axis=-1)[..., None]
    )
    rows, best = np.arange(len(maps)), agrees.sum(2).argmax(1)
    weights = agrees[rows, best]
    # Least squares on the keypoints' places, and on the axes of their patches.
    ours, theirs = (each * np.array([4, 4, 1], np.float32) for each in (first, second))
    spread, joint = (
        (weights[..., None, None] * (each @ ours.mT)).sum(1) for each in (ours, theirs)
    )
    # One blob is often found at several scales, which is no further evidence.
    crowding = ((apart < 4) * weights[:, None]).sum(2).clip(1)
    return joint @ np.linalg.inv(spread), (weights / crowding).sum(1) + 0.1 * weights.sum(1)
