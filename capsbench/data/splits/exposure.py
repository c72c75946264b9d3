"""The one guard between datasets: whoever influenced a network is kept out of its test sets."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from capsbench.data.cases import Case, Dataset
from capsbench.data.duplicates.near_copies import near_copies_between
from capsbench.data.formats.decoders import patient_id


@dataclass(frozen=True)
class Exposure:
    """The people behind some cases. It knows them again in any dataset, by id or by image."""

    groups: frozenset[tuple[Dataset, str]] = frozenset()

    @staticmethod
    def of(dataset: Dataset, cases: Iterable[Case]) -> "Exposure":
        return Exposure(frozenset((dataset.whole, case.group) for case in cases))

    def __or__(self, other: "Exposure") -> "Exposure":
        return Exposure(self.groups | other.groups)

    def remove_from(self, dataset: Dataset) -> Dataset:
        """The dataset without these people."""
        exposed: set[str] = set()
        for origin, group in self.groups if dataset.cases else ():
            exposed |= _same_people(origin, dataset.whole).get(group, set())
        return dataset.subset(case for case in dataset.cases if case.group not in exposed)


@lru_cache(maxsize=32)
def _same_people(first: Dataset, second: Dataset) -> dict[str, set[str]]:
    """For each group of the first dataset, the second's that share a patient or an image."""
    if first is second:
        return {case.group: {case.group} for case in first.cases}
    first_ids, second_ids = _dicom_ids(first), _dicom_ids(second)
    challenge_sets = {first.challenge_set, second.challenge_set}
    # In these cases each dataset numbers its own people, so an equal name means nothing.
    names_are_local = first.path != second.path and (
        (None not in challenge_sets and len(challenge_sets) == 2)
        or (_is_numbered(first, first_ids) and _is_numbered(second, second_ids))
    )

    def marks(case: Case, dicom_ids: dict[Case, str]) -> Iterator[str]:
        if not names_are_local:
            yield f"id {case.patient.lower()}"
        if case in dicom_ids:
            yield f"id {dicom_ids[case].lower()}"
        if not case.is_blank:
            yield f"pixels {case.survey.grey_digest}"

    by_mark: dict[str, set[str]] = {}
    for case in second.cases:
        for mark in marks(case, second_ids):
            by_mark.setdefault(mark, set()).add(case.group)
    same: dict[str, set[str]] = {case.group: set() for case in first.cases}
    for case in first.cases:
        for mark in marks(case, first_ids):
            same[case.group] |= by_mark.get(mark, set())
    for case, copy in _near_copies(first, second):
        same[case.group].add(copy.group)
    return same


def _near_copies(first: Dataset, second: Dataset) -> list[tuple[Case, Case]]:
    """Search in one fixed order, so that it does not matter which dataset asks about which."""
    if first.fingerprint < second.fingerprint:
        return near_copies_between(first, second)
    return [(case, copy) for copy, case in near_copies_between(second, first)]


def _dicom_ids(dataset: Dataset) -> dict[Case, str]:
    """The PatientID of each case that has one. These stay in memory, and are never stored."""
    by_file = {path: patient_id(path) for path in {case.files.path for case in dataset.cases}}
    ids = {case: by_file[case.files.path] for case in dataset.cases if by_file.get(case.files.path)}
    # An anonymiser may have given everyone the same id.
    is_shared_by_all = len(set(ids.values())) == 1 and len({case.patient for case in ids}) > 1
    return {} if is_shared_by_all else ids


def _is_numbered(dataset: Dataset, dicom_ids: dict[Case, str]) -> bool:
    """Whether the patients' names are the numbers that `init` gives in place of PatientIDs."""
    pairs = {(case.patient, dicom_id) for case, dicom_id in dicom_ids.items()}
    return (
        len(dicom_ids) == len(dataset.cases)
        and len(pairs) == len(dataset.by_patient) == len(set(dicom_ids.values()))
        and all(re.fullmatch(r"patient_\d+", patient) for patient in dataset.by_patient)
    )
