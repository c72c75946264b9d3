"""Temporary folders that only this user can read: a run's on each node, and Ray's private HOME.

A process that uses one holds a lock in it. So `sweep` can tell what killed processes have left.
"""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from capsbench.errors import InputError

PREFIX = "capsbench-"
LOCK_FILE = "in-use"

_locks: dict[Path, IO[str]] = {}


def run_folder(run_id: str) -> Path:
    """Make or find a run's folder on this node, for prepared scans and the user's code."""
    return hold(_run_path(run_id))


def remove_run_folder(run_id: str) -> None:
    remove(_run_path(run_id))


def _run_path(run_id: str) -> Path:
    return Path(tempfile.gettempdir(), f"{PREFIX}run-{os.getuid()}-{run_id}")


def hold(folder: Path) -> Path:
    """Make a folder if it is missing, and lock it until this process ends or removes it."""
    # After a wait for the lock, a sweep may have removed the folder.
    while folder not in _locks or not (folder / LOCK_FILE).exists():
        folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            if not _is_this_users(folder):
                raise InputError(f"{folder} is not a folder of yours; set TMPDIR to another place")
            folder.chmod(0o700)
            _locks[folder] = (folder / LOCK_FILE).open("a+")
            fcntl.flock(_locks[folder], fcntl.LOCK_SH)
    return folder


def remove(folder: Path) -> None:
    """The lock file goes last, so that a sweep finishes a removal that was cut short."""
    if lock := _locks.pop(folder, None):
        lock.close()
    with suppress(OSError):
        if not _is_this_users(folder):
            return
        for path in sorted(folder.iterdir(), key=lambda path: path.name == LOCK_FILE):
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
            else:
                shutil.rmtree(path, ignore_errors=True)
        folder.rmdir()


def sweep(root: Path, live_runs: Collection[str]) -> None:
    """Remove the folders in `root` that no process holds, except those of the live runs."""
    spared = set(map(_run_path, live_runs))
    for folder in set(root.glob(f"{PREFIX}*")) - spared:
        # Any other folder without a lock file is not one of ours.
        mode = "a+" if folder.name.startswith(_run_path("").name) else "r+"
        with suppress(OSError):
            if _is_this_users(folder):
                with (folder / LOCK_FILE).open(mode) as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(folder)


def _is_this_users(folder: Path) -> bool:
    """In a shared /tmp, someone else may have put a folder or a link under the same name."""
    status = folder.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
