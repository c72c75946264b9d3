"""A study's folder: its plan and its tables."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl
from pydantic import TypeAdapter

from capsbench.errors import InputError
from capsbench.store import formats, migration
from capsbench.store.location import Location
from capsbench.store.plan import Plan

STUDY_FILE, SEARCH_FILE = "study.json", "search.parquet"
TABLES = ("frames", "folds", "history")
_REMEDY = "run the study again, which rebuilds its results from the stored trials"
_SEARCH_OUTCOME = {
    "validation_dice": pl.Float64,
    "first_dice": pl.Float64,
    "steps": pl.Int64,
    "state": pl.String,
    "trial": pl.String,
}
_PLAN = TypeAdapter(Plan)


@dataclass(frozen=True)
class Results:
    """A study's results as Polars frames. `plan` is what study.json holds."""

    folder: Location
    plan: Plan = field(repr=False)
    tables: Mapping[str, pl.DataFrame | bytes] = field(repr=False)
    """Stored tables stay packed until they are used."""

    @staticmethod
    def open(folder: Location) -> "Results":
        """Read a study's folder. If a run is replacing its files, wait until they match again."""
        for pause in (0, 0.5, 2, 5):
            time.sleep(pause)
            plan, stamp = read_plan(folder)
            read = {n: formats.read_table_bytes(folder / f"{n}.parquet", _REMEDY) for n in TABLES}
            if all(labels.get("stamp") == stamp for _, labels in read.values()):
                tables = {name: migration.migrated_table(*read[name]) for name in TABLES}
                return Results(folder, plan, tables)
        raise InputError(f"{folder}: its files come from different runs; {_REMEDY}")

    def write(self) -> None:
        stamp = secrets.token_hex(8)
        for name in TABLES:
            formats.write_table(self.folder / f"{name}.parquet", self.read(name), stamp=stamp)
        if self.search.is_empty():
            (self.folder / SEARCH_FILE).unlink(missing_ok=True)
        else:
            formats.write_table(self.folder / SEARCH_FILE, self.search, stamp=stamp)
        formats.write_json(
            self.folder / STUDY_FILE, _PLAN.dump_python(self.plan) | {"stamp": stamp}
        )

    def read(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        if not isinstance(table := self.tables[name], bytes):
            return table.select(columns or table.columns)
        with formats.reading(self.folder / f"{name}.parquet", _REMEDY):
            return pl.read_parquet(table, columns=columns)

    def columns(self, name: str) -> list[str]:
        table = self.tables[name]
        return list(pl.read_parquet_schema(table)) if isinstance(table, bytes) else table.columns

    @cached_property
    def search(self) -> pl.DataFrame:
        """A row for each tuned method, fold and candidate. It holds no test score."""
        rows = [
            {"method": tried.method, "fold": tried.fold, "candidate": tried.name}
            | tried.values
            | {key: getattr(tried, key) for key in _SEARCH_OUTCOME}
            | {"cell": number, "setting": cell.title, "profile": self.plan.profile}
            | {"origin": self.plan.data[cell.data].origin}
            for number, cell in enumerate(self.plan.cells)
            if not cell.further_test
            for tried in cell.tried
        ]
        return pl.DataFrame(
            rows, schema_overrides=_SEARCH_OUTCOME if rows else None, infer_schema_length=None
        )

    @cached_property
    def frames(self) -> pl.DataFrame:
        return self.read("frames")

    @cached_property
    def folds(self) -> pl.DataFrame:
        return self.read("folds")

    @cached_property
    def history(self) -> pl.DataFrame:
        return self.read("history")


def read_plan(folder: Location) -> tuple[Plan, str]:
    """The plan, and the stamp that it shares with its tables."""
    if not (folder / STUDY_FILE).exists():
        inside = sorted(str(path.parent) for path in folder.glob(f"*/{STUDY_FILE}"))
        example = inside[0] if inside else "runs/scarcity"
        raise InputError(f"{folder}: holds no results; name a study's folder, such as {example}")
    stored = formats.read_json(folder / STUDY_FILE, _REMEDY)
    with formats.reading(folder / STUDY_FILE, _REMEDY):
        return _PLAN.validate_python(migration.migrated_plan(stored)), stored["stamp"]
