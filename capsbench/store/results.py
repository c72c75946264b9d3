"""A study's folder: its resolved settings and its three tables."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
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
    tables: Mapping[str, pl.DataFrame | bytes] = field(repr=False)
    """Stored tables stay packed until they are used."""

    @staticmethod
    def open(folder: Location) -> "Results":
        """A running study replaces its files one by one, so their stamps are compared."""
        for pause in (0, 0.5, 2, 5):
            time.sleep(pause)
            study = read_resolved(folder)
            read = {n: formats.read_table_bytes(folder / f"{n}.parquet", _MEND) for n in TABLES}
            if all(labels.get("stamp") == study["stamp"] for _, labels in read.values()):
                return Results(folder, study, {name: read[name][0] for name in TABLES})
        raise InputError(f"{folder}: its files come from different runs; {_MEND}")

    def write(self) -> None:
        stamp = secrets.token_hex(8)
        for name in TABLES:
            formats.write_table(self.folder / f"{name}.parquet", self.read(name), stamp=stamp)
        formats.write_json(self.folder / STUDY_FILE, self.study | {"stamp": stamp})

    def read(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        if not isinstance(table := self.tables[name], bytes):
            return table.select(columns or table.columns)
        with formats.reading(self.folder / f"{name}.parquet", _MEND):
            return pl.read_parquet(table, columns=columns)

    @cached_property
    def frames(self) -> pl.DataFrame:
        return self.read("frames")

    @cached_property
    def folds(self) -> pl.DataFrame:
        return self.read("folds")

    @cached_property
    def history(self) -> pl.DataFrame:
        return self.read("history")


def read_resolved(folder: Location) -> dict[str, Any]:
    if not (folder / STUDY_FILE).exists():
        inside = sorted(str(path.parent) for path in folder.glob(f"*/{STUDY_FILE}"))
        example = inside[0] if inside else "runs/scarcity"
        raise InputError(f"{folder}: holds no results; name a study's folder, such as {example}")
    return formats.read_json(folder / STUDY_FILE, _MEND)
