"""A study's folder: its resolved settings and its three tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from capsbench.errors import InputError
from capsbench.store import formats

STUDY_FILE = "study.json"
_MEND = "run the study again to rebuild it from the store"


@dataclass(frozen=True)
class Results:
    """A study's results. The tables are Polars frames, each read when it is first used."""

    folder: Path
    study: dict[str, Any]

    @staticmethod
    def open(folder: Path) -> "Results":
        if not (folder / STUDY_FILE).is_file():
            inside = sorted(path.parent for path in folder.glob(f"*/{STUDY_FILE}"))
            example = inside[0] if inside else "runs/scarcity"
            raise InputError(
                f"{folder}: holds no results; name a study's folder, such as {example}"
            )
        return Results(folder, formats.read_json(folder / STUDY_FILE, _MEND))

    @staticmethod
    def write(folder: Path, study: dict[str, Any], **tables: pl.DataFrame) -> "Results":
        for name, table in tables.items():
            formats.write_table(folder / f"{name}.parquet", table)
        formats.write_json(folder / STUDY_FILE, study)
        return Results(folder, study)

    @cached_property
    def frames(self) -> pl.DataFrame:
        return formats.read_table(self.folder / "frames.parquet", _MEND)

    @cached_property
    def folds(self) -> pl.DataFrame:
        return formats.read_table(self.folder / "folds.parquet", _MEND)

    @cached_property
    def history(self) -> pl.DataFrame:
        return formats.read_table(self.folder / "history.parquet", _MEND)
