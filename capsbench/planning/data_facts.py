"""What a plan says of its data."""

from collections.abc import Mapping

from capsbench.config.spec import Study
from capsbench.data.cases import Dataset
from capsbench.data.manifest import column_name
from capsbench.data.naming import modality_marks
from capsbench.store.plan import DataSummary


def data_warnings(study: Study, datasets: Mapping[str, Dataset]) -> list[str]:
    return _unused_columns(study, datasets) + [
        f"{name} has {len(each.near_copies):,} pair(s) of near-copies: almost identical images "
        "under two different patients. Such patients are kept on the same side of every split. "
        "To list them, run capsbench check"
        for name, each in datasets.items()
        if each.near_copies
    ]


def _unused_columns(study: Study, datasets: Mapping[str, Dataset]) -> list[str]:
    ignoring = []
    for cell, *_ in study.chains:
        is_one_part = any(column_name(key) == "split" and not v[1:] for key, v in cell.where)
        if not (cell.split.column or is_one_part):
            ignoring.append(cell.header.data)
        if cell.source and not cell.source.split.column:
            ignoring.append(cell.source.data)
    return [
        f"The manifest of {name} has a column 'split', but this study makes its own split. To use "
        "the manifest's, add 'column: split' under split"
        for name in dict.fromkeys(ignoring)
        if "split" in datasets[name].columns
    ]


def data_summary(dataset: Dataset, is_built_in: bool) -> DataSummary:
    return DataSummary(
        origin=dataset.origin,
        frames=len(dataset.cases),
        patients=len(dataset.by_patient),
        classes=dataset.classes,
        mask_values=dataset.labelling.values,
        unit=dataset.unit,
        fingerprint=dataset.fingerprint,
        path=None if is_built_in else str(dataset.path),
        columns=tuple(dataset.columns),
        noun=dataset.noun,
        modalities=modality_marks(dataset.cases[0].files.paths),
        channels=dataset.channels,
        regions=dict(dataset.labelling.regions),
    )
