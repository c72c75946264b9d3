"""Send all that a worker prints during a task to the trial's log, even as the process crashes."""

import faulthandler
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

from capsbench.errors import InputError
from capsbench.execution.progress import Progress, StoppedError
from capsbench.store import logs
from capsbench.store.location import Location, put

TRIM_SECONDS, UPLOAD_SECONDS = 0.2, 5


@contextmanager
def captured(location: Location, scratch: Path, progress: Progress) -> Iterator[None]:
    """A log that cannot be edited in its place is written in `scratch`, and copied there often."""
    path = scratch / location.name
    if isinstance(location, Path) and _is_editable(location):
        path = location
    if not path.exists():
        put(path, logs.header(0))
    with path.open("a", 1, "utf-8", "backslashreplace") as log, path.open("r+b") as first_line:
        print(f"{logs.ATTEMPT} {progress.place}, {time.ctime()} ---", file=log)

        def note_step(step: int) -> None:
            with suppress(OSError):
                os.pwrite(first_line.fileno(), logs.header(step), 0)

        ended = threading.Event()
        arguments = path, location, path.stat().st_size, ended
        maintainer = threading.Thread(target=_maintain, args=arguments, daemon=True)
        maintainer.start()
        progress.on_step = note_step
        try:
            with _redirected(log):
                yield
        except (Exception, SystemExit) as error:
            if not isinstance(error, StoppedError):
                traceback.print_exception(error, file=log)
            raise
        finally:
            ended.set()
            maintainer.join()
            if all(line.startswith(logs.ATTEMPT) for line in logs.Log.read(path).text.splitlines()):
                path.unlink(missing_ok=True)


def _is_editable(log: Path) -> bool:
    """Some FUSE mounts, like buckets, only take whole files."""
    if not log.exists():
        put(log, logs.header(0))
    try:
        with log.open("r+b") as file:
            file.write(logs.header(0))
    except OSError:
        return False
    return True


@contextmanager
def _redirected(log: TextIO) -> Iterator[None]:
    with ExitStack() as stack, redirect_stdout(log), redirect_stderr(log):
        for descriptor in (1, 2):
            usual = os.dup(descriptor)
            stack.callback(os.close, usual)
            stack.callback(os.dup2, usual, descriptor)
            os.dup2(log.fileno(), descriptor)
        stack.callback(log.flush)
        faulthandler.enable(2, all_threads=False)
        yield


def _maintain(path: Path, location: Location, known_size: int, ended: threading.Event) -> None:
    """Trim the log, and upload what is new, until the task has ended."""
    uploaded_at, is_last = time.monotonic(), False
    while not is_last:
        is_last = ended.wait(TRIM_SECONDS)
        is_due = is_last or time.monotonic() - uploaded_at > UPLOAD_SECONDS
        with suppress(InputError, OSError):
            logs.trim(path)
            if location != path and is_due and path.stat().st_size != known_size:
                put(location, content := path.read_bytes())
                known_size, uploaded_at = len(content), time.monotonic()
