"""Read and write the store's files. Each holds its format's number and its own checksum."""

import io
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from capsbench.errors import DamagedError, InputError
from capsbench.outputs import replacing, signature
from capsbench.store.location import Location, put

FORMAT = 3
FORMAT_KEY = "capsbench_format"
_CHECKSUM = re.compile(rb"capsbench-crc32:([0-9a-f]{8})")
LABELS = {FORMAT_KEY: str(FORMAT), "checksum": "capsbench-crc32:00000000"}
"""The metadata of every file. `write_file` fills the checksum in."""

Text = TypeVar("Text", pl.Series, pl.Expr)


def _checksum(content: bytes, stored: re.Match[bytes]) -> bytes:
    """Compute the checksum of all bytes except those that hold it."""
    view = memoryview(content)
    return b"%08x" % zlib.crc32(view[stored.end(1) :], zlib.crc32(view[: stored.start(1)]))


def write_file(path: Location, content: bytes) -> None:
    blank = _CHECKSUM.search(content)
    assert blank, "the file lacks LABELS"
    put(path, content[: blank.start(1)] + _checksum(content, blank) + content[blank.end(1) :])


def is_intact(path: Location) -> bool:
    content = path.read_bytes()
    stored = _CHECKSUM.search(content)
    return stored is not None and stored[1] == _checksum(content, stored)


@contextmanager
def reading(path: Location, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}; {remedy}") from None
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile, pl.exceptions.PolarsError):
        raise DamagedError(f"{path}: the file is damaged; {remedy}") from None


def read_file(path: Location, remedy: str) -> bytes:
    """Read a file and verify its checksum, if it has one. Files of format 1 have none."""
    with reading(path, remedy):
        content = path.read_bytes()
        stored = _CHECKSUM.search(content)
        if stored and stored[1] != _checksum(content, stored):
            raise ValueError("wrong checksum")
        return content


def check_format(path: Location, version: int) -> None:
    if version > FORMAT:
        raise InputError(
            f"{path}: was written by a newer capsbench (format {version}, but this one reads up "
            f"to {FORMAT}); upgrade capsbench"
        )


def write_json(path: Location, content: dict[str, Any]) -> None:
    write_file(path, json.dumps(content | LABELS | {FORMAT_KEY: FORMAT}).encode())


def read_json(path: Location, remedy: str) -> dict[str, Any]:
    with reading(path, remedy):
        content = dict(json.loads(read_file(path, remedy)))
        check_format(path, content[FORMAT_KEY])
        return content


def write_table(path: Location, table: pl.DataFrame, **labels: str) -> None:
    table.write_parquet(file := io.BytesIO(), metadata=LABELS | labels)
    write_file(path, file.getvalue())


def write_output_table(path: Path, table: pl.DataFrame, command: str) -> None:
    """Write a table to a file that the user named, replacing only this command's own output."""
    with replacing(path, command) as draft:
        write_table(draft, table, origin=signature(command))


def read_table_bytes(path: Location, remedy: str) -> tuple[bytes, dict[str, str]]:
    """Return the file and its labels. Polars would read a path's brackets as a pattern."""
    with reading(path, remedy):
        labels = pl.read_parquet_metadata(content := read_file(path, remedy))
        check_format(path, int(labels[FORMAT_KEY]))
        return content, labels


def read_table(path: Location, remedy: str) -> pl.DataFrame:
    with reading(path, remedy):
        return pl.read_parquet(read_table_bytes(path, remedy)[0])


def split_safetensors(content: bytes) -> tuple[dict[str, Any], bytes]:
    """Such a file is the length of its JSON header, that header, and the tensors."""
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def write_arrays(path: Location, arrays: Sequence[np.ndarray], **facts: Any) -> None:
    """NumPy's .npz, with the labels and `facts` as JSON in the archive's comment."""
    np.savez_compressed(file := io.BytesIO(), *arrays)
    with ZipFile(file, "a") as archive:
        archive.comment = json.dumps(LABELS | facts).encode()
    write_file(path, file.getvalue())


def read_arrays(path: Location, remedy: str) -> tuple[Iterator[np.ndarray], dict[str, Any]]:
    """The arrays, unpacked one at a time, and the facts."""
    with reading(path, remedy):
        archive = np.load(io.BytesIO(read_file(path, remedy)), allow_pickle=False)
        facts = json.loads(archive.zip.comment or "{}")

    def arrays() -> Iterator[np.ndarray]:
        with reading(path, remedy):
            yield from archive.values()

    return arrays(), facts


def escape_formulas(text: Text) -> Text:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return text.str.replace(r"^\s*[=+\-@]", "'$0")


def as_csv(table: pl.DataFrame) -> str:
    return table.with_columns(escape_formulas(pl.col(pl.String))).write_csv()
