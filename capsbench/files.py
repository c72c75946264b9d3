"""Reading text, writing atomically, and the folder for what can be made again."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capsbench.errors import InputError

PathName = str | os.PathLike[str]
Warn = Callable[[str], object]
Track = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Passes items through, and shows how many of that number have gone by, under that name."""


def silently(items: Iterable[Any], count: int, name: str) -> Iterable[Any]:
    return items


def cache_folder() -> Path:
    # Imported here, since a bare GPU machine lacks it and writes files too.
    from platformdirs import user_cache_path

    return Path(os.environ.get("CAPSBENCH_CACHE") or user_cache_path("capsbench")).absolute()


def read_text(path: Path, most_bytes: int) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(
                f"{path}: larger than the limit of {most_bytes:,} bytes; is this the right file?"
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Give a name to write a file or folder under. It becomes `path` only once it is whole.

    A file replaces an older one. A folder yields to one that another process finished first, so
    it suits only content that is the same whoever makes it. For users' paths, see `outputs`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(6)}{path.suffix}")
    try:
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("rb") as opened:
                    os.fsync(opened.fileno())
        try:
            draft.replace(path)
        except OSError:
            if not (draft.is_dir() and path.is_dir()):
                raise
    finally:
        remove_path(draft)


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
