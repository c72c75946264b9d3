"""Write to the paths that users name, without losing what is there."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from capsbench.errors import InputError
from capsbench.files import atomically


def signature(kind: str) -> str:
    """Return the text that marks a file as this command's output, so that it may be replaced."""
    return f"Written by capsbench {kind}"


def require_replaceable(path: Path, kind: str, pattern: str | None = None) -> None:
    """Refuse an existing file, unless it is empty or holds the kind's signature or `pattern`."""
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path}: is a folder or a device; give the name of a file to write")
    content = path.read_bytes()
    if content and not re.search((pattern or signature(kind)).encode(), content):
        raise InputError(
            f"{path}: already exists, and is not an earlier output of capsbench {kind}; name "
            "another file, or delete this one"
        )


@contextmanager
def replacing(path: Path, kind: str, pattern: str | None = None) -> Iterator[Path]:
    """Give a name to write an output under. A link to it, and its permissions, remain."""
    with atomically(path.resolve()) as draft:
        yield draft
        require_replaceable(path, kind, pattern)
        if path.exists():
            shutil.copymode(path, draft)


def require_empty(folder: Path) -> None:
    """Refuse a folder that holds anything but hidden files and the operating system's own."""
    visible = (p for p in folder.glob("[!.]*") if p.name not in ("lost+found", "Thumbs.db"))
    if folder.exists() and (not folder.is_dir() or any(visible)):
        raise InputError(f"{folder}: already exists; name a new or empty folder")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Give a folder to write into. Its files move into `folder` once all are written.

    `folder` itself is never replaced, since it may be a mount point or have its own permissions.
    """
    require_empty(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder))
    try:
        yield draft
    except BaseException:
        shutil.rmtree(draft)
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
    written = list(draft.iterdir())
    if taken := [folder / path.name for path in written if (folder / path.name).exists()]:
        raise InputError(
            f"{taken[0]}: something else created this file while the command ran; it is kept, "
            f"and the new files are left in {draft}"
        )
    for path in written:
        path.rename(folder / path.name)
    draft.rmdir()
