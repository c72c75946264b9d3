"""A study's folder: its resolved settings and its three tables."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from capsbench.errors import InputError
from capsbench.store import formats
from capsbench.store.location import Location

STUDY_FILE = "study.json"
TABLES = ("frames", "folds", "history")
_MEND = "run the study again to rebuild it from the store"


@dataclass(frozen=True)
class Results:
    """A study's results as Polars frames. `study` is the resolved study, as in study.json."""

    folder: Location
    study: dict[str, Any] = field(repr=False)
    frames: pl.DataFrame = field(repr=False)
    folds: pl.DataFrame = field(repr=False)
    history: pl.DataFrame = field(repr=False)

    @staticmethod
    def open(folder: Location) -> "Results":
        """A running study replaces its files one by one, so their stamps are compared."""
        for pause in (0, 0.5, 2, 5):
            time.sleep(pause)
            study = read_resolved(folder)
            read = [formats.read_labelled_table(folder / f"{n}.parquet", _MEND) for n in TABLES]
            if all(labels.get("stamp") == study["stamp"] for _, labels in read):
                return Results(folder, study, *(table for table, _ in read))
        raise InputError(f"{folder}: its files come from different runs; {_MEND}")

    def write(self) -> None:
        stamp = secrets.token_hex(8)
        for name in TABLES:
            formats.write_table(self.folder / f"{name}.parquet", getattr(self, name), stamp=stamp)
        formats.write_json(self.folder / STUDY_FILE, self.study | {"stamp": stamp})


def read_resolved(folder: Location) -> dict[str, Any]:
    if not (folder / STUDY_FILE).exists():
        inside = sorted(str(path.parent) for path in folder.glob(f"*/{STUDY_FILE}"))
        example = inside[0] if inside else "runs/scarcity"
        raise InputError(f"{folder}: holds no results; name a study's folder, such as {example}")
    return formats.read_json(folder / STUDY_FILE, _MEND)
