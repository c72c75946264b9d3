"""Link the patients whose images are near-copies, so that no split separates them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from capsbench.data.cases import Case, Cases, Dataset
from capsbench.data.duplicates import likeness
from capsbench.data.duplicates.thumbnails import Thumbnails, thumbnails_of
from capsbench.data.reading import read_scan
from capsbench.errors import InputError
from capsbench.files import atomically, cache_folder
from capsbench.hashing import digest
from capsbench.threads import attempt_each


def link_near_copies(dataset: Dataset, thumbnails: Mapping[str, Thumbnails]) -> Dataset:
    """Give patients who are joined by near-copies one group, named after the first of them."""
    owners = {case: case.patient for case in dataset.cases}
    pairs = _near_copies(owners, thumbnails) if dataset.links_near_copies else []
    if not pairs:
        return dataset
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(dataset.by_patient)
    for first, second in pairs:
        groups.merge(first.patient, second.patient)
    cases = Cases(replace(case, group=min(groups.subset(case.patient))) for case in dataset.cases)
    names = tuple((first.name, second.name) for first, second in pairs)
    return replace(dataset, cases=cases, near_copies=names)


def near_copies_between(first: Dataset, second: Dataset) -> list[tuple[Case, Case]]:
    """Pairs of a case of the first dataset and its near-copy in the second."""
    if not (first.links_near_copies and second.links_near_copies):
        return []
    if first.fingerprint == second.fingerprint:
        return []
    owners = dict.fromkeys(first.cases, "first") | dict.fromkeys(second.cases, "second")
    return _near_copies(owners, {})


def _near_copies(
    owners: Mapping[Case, str], thumbnails: Mapping[str, Thumbnails]
) -> list[tuple[Case, Case]]:
    """Find near-copies with different owners. Only their indices are cached, never pixels."""
    cases = [case for case in owners if not case.is_blank]
    numbers = np.unique([owners[case] for case in cases], return_inverse=True)[1]
    if not numbers.any():
        return []
    key = digest(likeness.VERSION, [case.survey.grey_digest for case in cases], numbers.tolist())
    cached = cache_folder() / "near_copies" / f"{key}.json"
    try:
        pairs = json.loads(cached.read_text())
    except (OSError, ValueError):
        pairs = likeness.near_copy_pairs(_thumbnails(cases, thumbnails), numbers)
        with suppress(OSError), atomically(cached) as draft:
            draft.write_text(json.dumps(pairs))
    return [(cases[first], cases[second]) for first, second in pairs]


def _thumbnails(cases: Sequence[Case], known: Mapping[str, Thumbnails]) -> list[Thumbnails]:
    def of_case(case: Case) -> Thumbnails:
        if case.survey.grey_digest in known:
            return known[case.survey.grey_digest]
        return thumbnails_of(read_scan(case.files).grey)

    found = []
    for outcome in attempt_each(of_case, cases):
        if isinstance(outcome, InputError):
            raise outcome
        found.append(outcome)
    return found
