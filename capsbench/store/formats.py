"""Read and write versioned JSON and Parquet files."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zipfile import BadZipFile

import polars as pl

from capsbench.errors import InputError
from capsbench.store.location import Location, put

FORMAT = 1
FORMAT_KEY = "capsbench_format"


@contextmanager
def reading(path: Location, mend: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}; {mend}") from None
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile, pl.exceptions.PolarsError):
        raise InputError(f"{path}: the file is damaged; {mend}") from None


def check_format(path: Location, version: int) -> None:
    if version > FORMAT:
        raise InputError(
            f"{path}: has format {version}, and this capsbench reads {FORMAT}; upgrade"
        )


def write_json(path: Location, content: dict[str, Any]) -> None:
    put(path, json.dumps({FORMAT_KEY: FORMAT, **content}).encode())


def read_json(path: Location, mend: str) -> dict[str, Any]:
    with reading(path, mend):
        content = dict(json.loads(path.read_bytes()))
        check_format(path, content.pop(FORMAT_KEY))
        return content


def write_table(path: Location, table: pl.DataFrame, **labels: str) -> None:
    table.write_parquet(file := io.BytesIO(), metadata={FORMAT_KEY: str(FORMAT), **labels})
    put(path, file.getvalue())


def read_table_bytes(path: Location, mend: str) -> tuple[bytes, dict[str, str]]:
    """The file and its labels. Given a path, Polars would take brackets and stars for a pattern."""
    with reading(path, mend):
        labels = pl.read_parquet_metadata(content := path.read_bytes())
        check_format(path, int(labels[FORMAT_KEY]))
        return content, labels


def read_table(path: Location, mend: str) -> pl.DataFrame:
    with reading(path, mend):
        return pl.read_parquet(read_table_bytes(path, mend)[0])
