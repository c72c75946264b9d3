"""The trial store. A trial is done exactly when its record exists, and by then it is whole."""

import io
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from capsbench.errors import InputError
from capsbench.store import formats
from capsbench.store.location import Location, new_folder, put, sweep_drafts
from capsbench.store.work import Work

FOLDER_NAME = "_store"
RECORD = "trial.json"
DRAFT_LIFE_SECONDS = 3600


@dataclass(frozen=True)
class TrialFolder:
    """Classes and test frames go by number here; names belong to the study that asks."""

    path: Location

    @property
    def _mend(self) -> str:
        return f"delete the folder {self.path} to train that trial again"

    @property
    def finished(self) -> bool:
        return (self.path / RECORD).exists()

    @property
    def weights(self) -> Location:
        return self.path / "weights.safetensors"

    def write_record(self, outcome: dict[str, Any], **facts: Any) -> None:
        formats.write_json(self.path / RECORD, {**facts, "outcome": outcome})

    def record(self) -> dict[str, Any]:
        return formats.read_json(self.path / RECORD, self._mend)

    def outcome(self) -> dict[str, Any]:
        return self.record()["outcome"]

    def write_history(self, history: pl.DataFrame) -> None:
        formats.write_table(self.path / "history.parquet", history)

    def history(self) -> pl.DataFrame:
        return formats.read_table(self.path / "history.parquet", self._mend)

    def write_masks(self, masks: Sequence[np.ndarray]) -> None:
        np.savez_compressed(file := io.BytesIO(), *masks)
        put(self.path / "masks.npz", file.getvalue())

    def masks(self) -> Iterator[np.ndarray]:
        path = self.path / "masks.npz"
        with formats.reading(path, self._mend):
            yield from np.load(io.BytesIO(path.read_bytes()), allow_pickle=False).values()

    def write_scores(self, key: str, scores: pl.DataFrame) -> None:
        formats.write_table(self.path / f"scores-{key}.parquet", scores)

    def scores(self, key: str) -> pl.DataFrame | None:
        path = self.path / f"scores-{key}.parquet"
        return formats.read_table(path, "delete it to score again") if path.exists() else None


class TrialStore:
    def __init__(self, out: Location) -> None:
        self.path, self.work = out.absolute() / FOLDER_NAME, Work(out.absolute() / "_work")

    @staticmethod
    def beside(study_folder: Location) -> "TrialStore":
        return TrialStore(study_folder.absolute().parent)

    def finished(self) -> set[str]:
        return {record.parent.name for record in self.path.glob(f"[!.]*/{RECORD}")}

    def __getitem__(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.path / trial_id)

    @contextmanager
    def adding(self, trial_id: str) -> Iterator[TrialFolder]:
        with new_folder(self[trial_id].path, last=RECORD) as draft:
            yield TrialFolder(draft)
        if not self[trial_id].finished:
            folder = self[trial_id].path
            raise InputError(f"{folder}: has lost its {RECORD}; delete the folder and run again")
        self.work.checkpoint(trial_id).unlink(missing_ok=True)

    def sweep(self) -> None:
        for folder in (self.path, self.work.path):
            sweep_drafts(folder, before=time.time() - DRAFT_LIFE_SECONDS)
