"""The studies in a store, and the files that none of them uses."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capsbench.errors import InputError
from capsbench.store.location import Location, file_sizes
from capsbench.store.plan import Plan
from capsbench.store.results import STUDY_FILE, read_plan
from capsbench.store.trials import RECORD, TrialStore

_KEY = re.compile(r"(?:masks-|scores-)?([0-9a-f]{16})\b(?!\.run)")


class StoredStudy(NamedTuple):
    folder: Location
    plan: Plan

    @property
    def keys(self) -> set[str]:
        """What its files are stored under."""
        trials = (trial for _, trial in self.plan.entries())
        return {key for trial in trials for key in (trial.id, trial.lineage) if key}


class Contents:
    def __init__(self, out: Location) -> None:
        self.store = store = TrialStore(out)
        folders = sorted((file.parent for file in out.glob(f"*/{STUDY_FILE}")), key=str)
        self.studies = [StoredStudy(folder, read_plan(folder)[0]) for folder in folders]
        self.files: dict[str, list[Location]] = {}
        self.sizes: Counter[str] = Counter()
        for folder in (store.path, store.states, store.outside, store.logs, store.work.path):
            for file, size in file_sizes(folder):
                # Only files that capsbench wrote, and no draft that is being written.
                if found := _KEY.match(file.name if file.parent == folder else file.parent.name):
                    self.files.setdefault(found[1], []).append(file)
                    self.sizes[found[1]] += size
        if not (self.studies or self.files):
            raise InputError(f"{out}: holds no results; name the folder that you gave as --out")

    @property
    def unused(self) -> list[str]:
        return sorted(self.files.keys() - {key for study in self.studies for key in study.keys})

    def megabytes(self, keys: Iterable[str]) -> float:
        return sum(self.sizes[key] for key in keys) / 1e6

    def summary(self, trial_id: str) -> str:
        try:
            settings = self.store[trial_id].record()["settings"]
        except InputError:
            return "damaged"
        method = settings.get("method", {"model": "outside masks"})
        facts = {"fold": settings.get("fold"), "lr": method.get("lr")} | method.get("args", {})
        facts |= {key: settings.get("train", {}).get(key) for key in ("steps", "epochs", "size")}
        given = (f"{key} {value}" for key, value in facts.items() if value is not None)
        return ", ".join([method["model"], *given])

    def require_idle(self) -> None:
        if self.store.work.has_live_run():
            raise InputError(
                f"{self.store.path.parent}: a run is using this store, so nothing is removed; "
                "clean it when the run has ended"
            )

    def remove(self, keys: list[str]) -> None:
        for key in keys:
            self.require_idle()
            # The record goes first, so that a trial that is half removed is not taken for whole.
            for file in sorted(self.files[key], key=lambda file: file.name != RECORD):
                file.unlink(missing_ok=True)
                if isinstance(file, Path) and file.parent.name == key:
                    with suppress(OSError):
                        file.parent.rmdir()
