"""The store of trials and evaluations, which all the studies under one `--out` share."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from capsbench.files import Warn
from capsbench.store import formats, migration
from capsbench.store.location import Location, new_folder, sweep_drafts
from capsbench.store.work import Work

RECORD, WEIGHTS, HISTORY = TRIAL_FILES = "trial.json", "weights.safetensors", "history.parquet"
DESCRIPTION = "description"
"""The key, in the metadata of the weights, of the JSON that says how to use them."""
DRAFT_LIFE_SECONDS = 3600
REMEDY = "run the study again, which recreates it"


class StoredModel(NamedTuple):
    description: dict[str, Any]
    content: bytes
    """A safetensors file, with the network's weights under the prefix `network.`."""


@dataclass(frozen=True)
class TrialFolder:
    """A trial is done exactly when its record exists, and by then it is whole."""

    path: Location

    @property
    def finished(self) -> bool:
        return (self.path / RECORD).exists()

    def write(self, weights: bytes, history: pl.DataFrame, record: dict[str, Any]) -> None:
        """`weights` is a safetensors file with `formats.LABELS` as its metadata."""
        formats.write_file(self.path / WEIGHTS, weights)
        formats.write_table(self.path / HISTORY, history)
        formats.write_json(self.path / RECORD, record)

    def record(self) -> dict[str, Any]:
        return formats.read_json(self.path / RECORD, REMEDY)

    def outcome(self) -> dict[str, Any]:
        return self.record()["outcome"]

    def model(self) -> StoredModel:
        content, record = formats.read_file(self.path / WEIGHTS, REMEDY), self.record()
        with formats.reading(self.path / WEIGHTS, REMEDY):
            metadata = formats.split_safetensors(content)[0]["__metadata__"]
            if DESCRIPTION in metadata:
                return StoredModel(json.loads(metadata[DESCRIPTION]), content)
            description = migration.model_description(record)
            return StoredModel(description, migration.migrated_weights(content, record))

    def history(self) -> pl.DataFrame:
        return formats.read_table(self.path / HISTORY, REMEDY)


@dataclass(frozen=True)
class EvaluationFiles:
    """Predicted masks and their scores. Classes and frames go by number; a study has the names."""

    folder: Location
    id: str

    @property
    def path(self) -> Location:
        return self.folder / migration.masks_name(self.folder.name, self.id)

    def write_masks(self, masks: Sequence[np.ndarray], inference_ms: float | None = None) -> None:
        formats.write_arrays(self.path, masks, inference_ms=inference_ms)

    def masks(self) -> tuple[Iterator[np.ndarray], float | None]:
        """The masks in order, and the milliseconds that one took to predict."""
        masks, facts = formats.read_arrays(self.path, REMEDY)
        return masks, facts.get("inference_ms")

    def scores_path(self, key: str) -> Location:
        return self.folder / f"scores-{self.id}-{key}.parquet"


class TrialStore:
    """An evaluation lies in its trial's folder, so that it never outlives the weights."""

    def __init__(self, out: Location) -> None:
        self.path, self.outside = out.absolute() / "_store", out.absolute() / "_outside"
        self.work, self.states = Work(out.absolute() / "_work"), out.absolute() / "_states"
        self.logs = out.absolute() / "_logs"

    @staticmethod
    def beside(study_folder: Location) -> "TrialStore":
        return TrialStore(study_folder.absolute().parent)

    def __getitem__(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.path / trial_id)

    def evaluation(self, trial_id: str | None, evaluation_id: str) -> EvaluationFiles:
        """Outside masks have no trial."""
        return EvaluationFiles(self.path / trial_id if trial_id else self.outside, evaluation_id)

    def log(self, trial_id: str) -> Location:
        return self.logs / f"{trial_id}.log"

    def state(self, lineage: str, step: int) -> Location:
        """A training as it stood before its rate began to fall. Longer ones go on from there."""
        return self.states / lineage / f"{step}.safetensors"

    def earlier_states(self, lineage: str, step: int) -> list[Location]:
        """The latest first."""
        files = (self.states / lineage).glob("[0-9]*.safetensors")
        steps = sorted((int(file.name.partition(".")[0]) for file in files), reverse=True)
        return [self.state(lineage, each) for each in steps if each < step]

    def finished(self) -> set[str]:
        """The ids of the finished trials and evaluations."""
        files = [*self.path.glob("[!.]*/[tm]*"), *self.outside.glob("masks-*")]
        trials = {file.parent.name for file in files if file.name == RECORD}
        folders = trials | {self.outside.name}
        return trials | {
            file.name.removeprefix("masks-").removesuffix(".npz")
            for file in files
            if file.name.startswith("masks-") and file.parent.name in folders
        }

    @contextmanager
    def adding(self, trial_id: str) -> Iterator[TrialFolder]:
        with new_folder(self[trial_id].path, last=RECORD) as draft:
            yield TrialFolder(draft)
        self.work.checkpoint(trial_id).unlink(missing_ok=True)

    def discard_damaged(self, trial_id: str | None, warn: Warn) -> bool:
        """Check a trial's files, or those of outside masks. Returns whether any was damaged."""
        folder = self.path / trial_id if trial_id else self.outside
        names = {file.name for file in folder.glob("[!.]*")}
        ours = (
            name for name in names if name in TRIAL_FILES or name.startswith(("masks", "scores"))
        )
        faults = {name: "damaged" for name in ours if not formats.is_intact(folder / name)}
        if trial_id and names:
            faults |= {name: "missing" for name in TRIAL_FILES if name not in names}
        for name, fault in faults.items():
            again = "its trial trains again" if name in TRIAL_FILES else "it is made again"
            warn(f"{folder / name} is {fault}, so {again}")
            (folder / (RECORD if name in TRIAL_FILES else name)).unlink(missing_ok=True)
        return bool(faults)

    def sweep(self) -> None:
        """Remove what killed runs left behind."""
        for folder in (self.path, self.outside, self.states, self.work.path):
            sweep_drafts(folder, before=time.time() - DRAFT_LIFE_SECONDS)
        self.work.sweep()
