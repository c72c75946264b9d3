"""What the store knows of unfinished trials: checkpoints, failures, and who is training them."""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from capsbench.errors import InputError
from capsbench.store import formats
from capsbench.store.location import Location

RENEWAL_SECONDS = 10
STALE_SECONDS = 60
MOST_RACES = 4


class Failure(NamedTuple):
    kind: Literal["diverged", "memory", "error"]
    cause: str

    @property
    def lasts(self) -> bool:
        """Whether the trial would fail in the same way again, so that it needs --retry-failed."""
        return self.kind != "error"


class Claim(NamedTuple):
    """Says that a process is training a trial. It spares other runs the same work."""

    run: str
    attempt: str
    place: str
    host: str
    pid: int
    step: int = 0
    time: float = 0
    loss: float | None = None
    dice: float | None = None
    folder: str = ""
    """In the mark of a whole run: the name of its results folder."""
    stamp: str = ""
    """In the mark of a whole run: the stamp of the results that it found in that folder."""

    @staticmethod
    def of_this_process(run: str, attempt: str, place: str) -> "Claim":
        return Claim(run, attempt, place, socket.gethostname(), os.getpid())

    @property
    def is_live(self) -> bool:
        died_here = self.host == socket.gethostname() and not psutil.pid_exists(self.pid)
        return time.time() - self.time < STALE_SECONDS and not died_here


@dataclass(frozen=True)
class Work:
    path: Location

    def checkpoint(self, trial_id: str) -> Location:
        return self.path / f"{trial_id}.checkpoint.safetensors"

    def checkpointed(self) -> set[str]:
        return self._ids("checkpoint.safetensors")

    def _ids(self, ending: str) -> set[str]:
        return {file.name.partition(".")[0] for file in self.path.glob(f"[!.]*.{ending}")}

    def _read(self, trial_id: str, ending: str, kind: Any) -> Any:
        """None for a note that has just gone, or is damaged."""
        with suppress(InputError, TypeError):
            stored = formats.read_json(self.path / f"{trial_id}.{ending}", "")
            return kind(**{key: stored[key] for key in kind._fields if key in stored})
        return None

    def failure(self, trial_id: str) -> Failure | None:
        return self._read(trial_id, "failure.json", Failure)

    def failures(self) -> dict[str, Failure]:
        return {key: found for key in self._ids("failure.json") if (found := self.failure(key))}

    def fail(self, trial_id: str, failure: Failure) -> None:
        formats.write_json(self.path / f"{trial_id}.failure.json", failure._asdict())
        if failure.kind == "diverged":
            self.checkpoint(trial_id).unlink(missing_ok=True)

    def clear_failure(self, trial_id: str) -> None:
        (self.path / f"{trial_id}.failure.json").unlink(missing_ok=True)

    def _claim(self, trial_id: str) -> Claim | None:
        return self._read(trial_id, "claim.json", Claim)

    def live_claims(self) -> dict[str, Claim]:
        claims = {key: self._claim(key) for key in self._ids("claim.json")}
        return {key: claim for key, claim in claims.items() if claim and claim.is_live}

    def claim(self, trial_id: str, claim: Claim) -> Claim | None:
        """Take or renew a claim, unless another run holds the trial: then return that one's."""
        file, renewed = self.path / f"{trial_id}.claim.json", claim._replace(time=time.time())
        for _ in range(MOST_RACES):
            version = file.exists() if isinstance(file, Path) else file.version()
            other = self._claim(trial_id)
            if other and other.run != claim.run and other.is_live:
                return other
            if _write_if_first(file, version, renewed):
                return None
        # Some stores refuse every conditional write.
        formats.write_json(file, renewed._asdict())
        return None

    def release(self, trial_id: str, claim: Claim) -> None:
        held = self._claim(trial_id)
        if held and (held.run, held.attempt) == (claim.run, claim.attempt):
            (self.path / f"{trial_id}.claim.json").unlink(missing_ok=True)

    @contextmanager
    def running(self, run: str, folder: str = "", stamp: str = "") -> Iterator[Location]:
        """Keep a file that says that a command runs. Nodes look for it, to know the store.

        After an error it stays, as if the run were killed, so that `status` does not take the
        folder's earlier results for this run's.
        """
        marker, ended, stays = self.path / f"{run}.run", threading.Event(), False
        claim = Claim.of_this_process(run, "", "")._replace(folder=folder, stamp=stamp)

        def write() -> None:
            formats.write_json(marker, claim._replace(time=time.time())._asdict())

        def renew() -> None:
            while not ended.wait(RENEWAL_SECONDS):
                with suppress(InputError):
                    write()

        write()
        (renewer := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield marker
        except Exception:
            stays = bool(stamp)
            raise
        finally:
            ended.set()
            renewer.join()
            with suppress(InputError, OSError):
                if stays:
                    formats.write_json(marker, claim._asdict())
                else:
                    marker.unlink(missing_ok=True)

    def runs(self) -> list[Claim]:
        """The marks of the live runs, and of those that died since the last sweep."""
        return [mark for key in self._ids("run") if (mark := self._read(key, "run", Claim))]

    def has_live_run(self) -> bool:
        return any(mark.is_live for mark in self.runs()) or bool(self.live_claims())

    def sweep(self) -> None:
        """Remove the marks and claims of processes that have died."""
        for ending in ("run", "claim.json"):
            for key in self._ids(ending):
                claim = self._read(key, ending, Claim)
                if not (claim and claim.is_live):
                    (self.path / f"{key}.{ending}").unlink(missing_ok=True)


def _write_if_first(file: Location, version: Any, claim: Claim) -> bool:
    """Of several processes that found no file, or in S3 the same version, one succeeds."""
    if not isinstance(file, Path):
        content = json.dumps(claim._asdict() | {formats.FORMAT_KEY: formats.FORMAT})
        return file.upload_unless_changed(version, content.encode())
    if version:
        formats.write_json(file, claim._asdict())
        return True
    draft = file.with_name(f".draft-{secrets.token_hex(6)}.json")
    formats.write_json(draft, claim._asdict())
    try:
        # A link never replaces a file.
        file.hardlink_to(draft)
    except OSError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True
