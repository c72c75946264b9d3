"""Read and write versioned JSON and Parquet files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import polars as pl

from capsbench.errors import InputError
from capsbench.files import atomically

FORMAT = 1
FORMAT_KEY = "capsbench_format"


@contextmanager
def reading(path: Path, mend: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, BadZipFile, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or "the file is damaged"
        raise InputError(f"{path}: {cause}; {mend}") from None


def _check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise InputError(
            f"{path}: has format {version}, and this capsbench reads {FORMAT}; upgrade"
        )


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomically(path) as draft:
        draft.write_text(json.dumps({FORMAT_KEY: FORMAT, **content}), encoding="utf-8")


def read_json(path: Path, mend: str) -> dict[str, Any]:
    with reading(path, mend):
        content = dict(json.loads(path.read_bytes()))
        _check_format(path, content.pop(FORMAT_KEY))
        return content


def write_table(path: Path, table: pl.DataFrame) -> None:
    with atomically(path) as draft, draft.open("wb") as file:
        table.write_parquet(file, metadata={FORMAT_KEY: str(FORMAT)})


def read_table(path: Path, mend: str) -> pl.DataFrame:
    # As bytes, since Polars would take brackets and stars in a path for a pattern.
    with reading(path, mend):
        content = path.read_bytes()
        _check_format(path, int(pl.read_parquet_metadata(content)[FORMAT_KEY]))
        return pl.read_parquet(content)
