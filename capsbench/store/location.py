"""Where results are stored: in a folder, or under a prefix in a bucket."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Union
from urllib.parse import unquote, urlsplit

from capsbench.errors import DiskFullError, InputError
from capsbench.files import PathName, atomically, remove_path

if TYPE_CHECKING:
    from capsbench.store.bucket import BucketPath

Location = Union[Path, "BucketPath"]


def locate(name: PathName | Location) -> Location:
    if isinstance(name, str | os.PathLike) and "://" not in str(name):
        return Path(name).expanduser()
    uri = urlsplit(str(name))
    if uri.password or any(word in uri.query for word in ("token", "secret", "sig=")):
        raise InputError(
            f"the {uri.scheme} address holds a secret, which would be saved with the results; "
            "remove it, and pass credentials through environment variables"
        )
    if uri.scheme == "file":
        return Path(unquote(uri.path))
    from capsbench.store.bucket import BucketPath

    prefix = str(PurePosixPath(uri.path or "/"))
    query = f"?{uri.query}" if uri.query else ""
    return BucketPath(prefix, bucket=f"{uri.scheme}://{uri.netloc}", query=query)


def file_sizes(folder: Location) -> Iterator[tuple[Location, int]]:
    if not isinstance(folder, Path):
        for name, size in folder.file_sizes(recursive=True).items():
            yield folder / str(name), size
        return
    for file in filter(Path.is_file, folder.rglob("*")):
        with suppress(FileNotFoundError):
            yield file, file.stat().st_size


@contextmanager
def _writing(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        remedy = "free some space, fix the permissions, or change --out; stored trials are safe"
        kind = DiskFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(f"{location.parent}: cannot write here ({cause}); {remedy}") from None


def put(location: Location, content: bytes) -> None:
    """Write a file that appears whole or not at all, as every object in a bucket does."""
    with _writing(location):
        if isinstance(location, Path):
            with atomically(location) as draft:
                draft.write_bytes(content)
        else:
            location.upload(content)


@contextmanager
def new_folder(location: Location, last: str) -> Iterator[Path]:
    """Give a folder to fill. At `location`, the file `last` exists only once all the rest do."""
    if isinstance(location, Path):
        with _writing(location), atomically(location) as draft:
            draft.mkdir()
            yield draft
            _remove_unfinished(location, last)
        return
    with _writing(location), tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
        _remove_unfinished(location, last)
        if not (location / last).exists():
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == last):
                (location / file.name).upload(file.read_bytes())


def _remove_unfinished(folder: Location, last: str) -> None:
    files: list[Location] = [*folder.glob("*")]
    if folder / last not in files:
        for file in files:
            file.unlink(missing_ok=True)


def sweep_drafts(location: Location, before: float) -> None:
    """Remove what killed processes left half written. A bucket has no drafts."""
    if not isinstance(location, Path):
        return
    for draft in [*location.glob(".draft-*"), *location.glob("[!.]*/.draft-*")]:
        with suppress(OSError):
            if draft.stat().st_mtime < before:
                remove_path(draft)
