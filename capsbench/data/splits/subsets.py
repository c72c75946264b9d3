"""Parts of a dataset: the cases with some manifest values, or without some patients."""

from collections.abc import Iterable
from dataclasses import replace

from capsbench.data.cases import Case, Dataset
from capsbench.data.duplicates import near_copies
from capsbench.data.manifest import column_name
from capsbench.errors import require, suggest

Where = tuple[tuple[str, tuple[str, ...]], ...]
"""Columns, each with the values that it may have."""


def column_values(dataset: Dataset, column: str, key: str) -> list[str]:
    """Each case's value. Raises `SettingError` about `key` if there is no such column."""
    name, known = column_name(column), ["patient", *dataset.columns]
    cause = f"names the column '{column}', which {dataset.name} lacks; {suggest(name, known)}"
    require(name in known, key, cause)
    return [c.patient if name == "patient" else c.columns.get(name, "") for c in dataset.cases]


def matching(dataset: Dataset, where: Where) -> Dataset:
    kept = set(dataset.cases)
    for column, wanted in where:
        values = column_values(dataset, column, "where")
        for value in set(wanted) - set(values):
            remedy = suggest(value, dict.fromkeys(values))
            require(False, "where", f"finds no case whose {column} is '{value}'; {remedy}")
        kept &= {case for case, v in zip(dataset.cases, values, strict=True) if v in wanted}
    require(kept, "where", "finds no case that has all these values")
    return _keeping(dataset, (case for case in dataset.cases if case in kept))


def without_patients_of(source: Dataset, target: Dataset, held_out: Iterable[Case]) -> Dataset:
    """Remove the patients of `held_out`, matched by id, pixels or near-copy."""
    sets, held_out = {source.challenge_set, target.challenge_set}, list(held_out)
    other_people = None not in sets and len(sets) == 2
    names = {name.lower() for case in held_out for name in (case.patient, case.group)}
    pictures = {case.grey_pixels for case in held_out if not case.is_blank and not case.volume}
    pictures |= {case.grey_pixels for case in near_copies.compared_images(held_out)}
    pictures |= {own for own, other in near_copies.between(source, target) if other in pictures}
    groups = {
        case.group
        for case in source.cases
        if case.grey_pixels in pictures
        or (not other_people and names & {case.patient.lower(), case.group.lower()})
    }
    return _keeping(source, (case for case in source.cases if case.group not in groups))


def _keeping(dataset: Dataset, cases: Iterable[Case]) -> Dataset:
    kept = tuple(cases)
    return dataset if len(kept) == len(dataset.cases) else replace(dataset, cases=kept)
