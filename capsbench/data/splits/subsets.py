"""Parts of a dataset, chosen by the values in its manifest's columns."""

from capsbench.data.cases import Case, Dataset
from capsbench.data.manifest import column_name
from capsbench.errors import SettingError, require, suggest

Where = tuple[tuple[str, tuple[str, ...]], ...]
"""Columns, each with the values that it may have."""


def column_values(dataset: Dataset, column: str, key: str) -> list[str]:
    """Each case's value. Raises `SettingError` about `key` if there is no such column."""
    name, known = column_name(column), ["patient", *dataset.columns]
    cause = f"names the column '{column}', which {dataset.name} lacks; {suggest(name, known)}"
    require(name in known, key, cause)
    return [c.patient if name == "patient" else c.columns.get(name, "") for c in dataset.cases]


def is_matching(case: Case, where: Where) -> bool:
    facts = {**case.columns, "patient": case.patient}
    return all(facts.get(column_name(column), "") in wanted for column, wanted in where)


def matching(dataset: Dataset, where: Where) -> Dataset:
    for column, wanted in where:
        values = column_values(dataset, column, "where")
        if missing := [value for value in wanted if value not in values]:
            remedy = suggest(missing[0], dict.fromkeys(values))
            raise SettingError("where", f"finds no case whose {column} is '{missing[0]}'; {remedy}")
    chosen = [case for case in dataset.cases if is_matching(case, where)]
    require(chosen, "where", "finds no case that has all these values")
    return dataset.subset(chosen)
