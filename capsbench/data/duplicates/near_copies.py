"""Link the patients whose images are near-copies, so that no split separates them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

import numpy as np

from capsbench.data.cases import Case, Dataset
from capsbench.data.duplicates.likeness import ALIKE, likeness
from capsbench.data.duplicates.thumbnails import Thumbnail, thumbnail
from capsbench.data.formats.decoders import read_picture
from capsbench.data.survey import attempt_each
from capsbench.errors import InputError
from capsbench.files import atomically, cache_folder
from capsbench.hashing import digest

# Raise this when other pairs would be found.
VERSION = 4


def compared_images(cases: Iterable[Case]) -> list[Case]:
    """The images to compare: each frame, and each volume's middle slice."""
    scans = (list(scan) for _, scan in groupby(cases, lambda case: case.volume or case))
    return [case for scan in scans if not (case := scan[len(scan) // 2]).is_blank]


def _pairs(
    cases: Sequence[Case], owners: Sequence[object], thumbnails: Mapping[str, Thumbnail]
) -> list[tuple[Case, Case]]:
    """Find near-copies with different owners. Only their indices are cached, never pixels."""
    numbers = np.unique(np.array(owners), return_inverse=True)[1]
    if not numbers.any():
        return []
    key = digest(VERSION, [case.grey_pixels for case in cases], numbers.tolist())
    cached = cache_folder() / "near_copies" / f"{key}.json"
    with suppress(OSError, ValueError):
        return [(cases[first], cases[second]) for first, second in json.loads(cached.read_text())]

    def small(case: Case) -> Thumbnail:
        known = thumbnails.get(case.grey_pixels)
        return thumbnail(read_picture(*case.entry.frame).grey) if known is None else known

    images = []
    for image in attempt_each(small, cases):
        if isinstance(image, InputError):
            raise image
        images.append(image)
    found = sorted(pair for pair, score in likeness(images, numbers).items() if score >= ALIKE)
    with suppress(OSError), atomically(cached) as draft:
        draft.write_text(json.dumps(found))
    return [(cases[first], cases[second]) for first, second in found]


def linked(dataset: Dataset, thumbnails: Mapping[str, Thumbnail]) -> Dataset:
    """Give patients who are joined by near-copies one group, named after the first of them."""
    cases = compared_images(dataset.cases)
    if not (pairs := _pairs(cases, [case.patient for case in cases], thumbnails)):
        return dataset
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(dataset.by_patient)
    for first, second in pairs:
        groups.merge(first.patient, second.patient)
    names = {
        patient: min(group) for group in groups.subsets() if len(group) > 1 for patient in group
    }
    return replace(
        dataset,
        cases=tuple(
            replace(case, linked_patient=names.get(case.patient)) for case in dataset.cases
        ),
        near_copies=tuple((first.scan_name, second.scan_name) for first, second in pairs),
    )


def between(first: Dataset, second: Dataset) -> list[tuple[str, str]]:
    """Find near-copies across two datasets, as pairs of their `grey_pixels` hashes."""
    return [] if first.path == second.path else _between(first.cases, second.cases)


@lru_cache(maxsize=16)
def _between(first: tuple[Case, ...], second: tuple[Case, ...]) -> list[tuple[str, str]]:
    ours, theirs = compared_images(first), compared_images(second)
    pairs = _pairs([*ours, *theirs], [0] * len(ours) + [1] * len(theirs), {})
    return [(own.grey_pixels, other.grey_pixels) for own, other in pairs]
