"""The data that a study ran on, for the few parts of a report that need more than its results."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from capsbench.errors import InputError, suggest
from capsbench.store.plan import Plan

if TYPE_CHECKING:
    from capsbench.data.cases import Dataset


class Sources:
    def __init__(self, plan: Plan, moved: Mapping[str, Path]) -> None:
        if unknown := [name for name in moved if name not in plan.data]:
            remedy = suggest(unknown[0], plan.data)
            raise InputError(f"the study uses no data named '{unknown[0]}'; {remedy}")
        self._plan, self._moved = plan, moved
        self.dataset = cache(self._load)

    def _load(self, name: str) -> "Dataset":
        from capsbench.data.builtin import simulated_folder
        from capsbench.data.loading import load_dataset

        plan, facts = self._plan, self._plan.data[name]
        path = self._moved.get(name) or Path(facts.path or simulated_folder(name))
        if path.exists():
            dataset = load_dataset(name, path.absolute(), plan.observer if facts.path else None)
            size = len(dataset.cases), len(dataset.by_patient)
            # An earlier release's fingerprint cannot be made again.
            is_as_large = plan.is_outdated and size == (facts.frames, facts.patients)
            if dataset.fingerprint == facts.fingerprint or is_as_large:
                return dataset
        raise InputError(
            f"the data '{name}' has moved or changed; give the original data's location with "
            f"--data {name}=PATH"
        )
