"""The trial store. A trial is done exactly when its folder exists, and appears there whole."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from capsbench.files import atomically
from capsbench.store import formats

FOLDER_NAME = "_store"


@dataclass(frozen=True)
class TrialFolder:
    """Classes and test frames go by number here; names belong to the study that asks."""

    path: Path

    @property
    def _mend(self) -> str:
        return f"delete the folder {self.path} to train that trial again"

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    def write_record(self, outcome: dict[str, Any], **facts: Any) -> None:
        formats.write_json(self.path / "trial.json", {**facts, "outcome": outcome})

    def record(self) -> dict[str, Any]:
        return formats.read_json(self.path / "trial.json", self._mend)

    def outcome(self) -> dict[str, Any]:
        return self.record()["outcome"]

    def write_history(self, history: pl.DataFrame) -> None:
        formats.write_table(self.path / "history.parquet", history)

    def history(self) -> pl.DataFrame:
        return formats.read_table(self.path / "history.parquet", self._mend)

    def write_masks(self, masks: Sequence[np.ndarray]) -> None:
        np.savez_compressed(self.path / "masks.npz", *masks)

    def masks(self) -> Iterator[np.ndarray]:
        path = self.path / "masks.npz"
        with formats.reading(path, self._mend), np.load(path, allow_pickle=False) as archive:
            yield from archive.values()

    def write_scores(self, key: str, scores: pl.DataFrame) -> None:
        formats.write_table(self.path / f"scores-{key}.parquet", scores)

    def scores(self, key: str) -> pl.DataFrame | None:
        path = self.path / f"scores-{key}.parquet"
        return formats.read_table(path, "delete it to score again") if path.exists() else None


class TrialStore:
    def __init__(self, out: Path) -> None:
        self.path = out.absolute() / FOLDER_NAME

    def finished(self) -> set[str]:
        return {folder.name for folder in self.path.glob("[!.]*")}

    def __getitem__(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.path / trial_id)

    @contextmanager
    def adding(self, trial_id: str) -> Iterator[TrialFolder]:
        with atomically(self[trial_id].path) as draft:
            draft.mkdir()
            yield TrialFolder(draft)
