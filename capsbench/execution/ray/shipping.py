"""Bring scans to a cluster's nodes. Each node fetches a scan when it first needs it, and keeps it.

Only pixels and class numbers travel: no file or header does.
"""

import fcntl
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsbench.data.cases import Case
from capsbench.data.scan import Scan
from capsbench.errors import DiskFullError
from capsbench.execution.scratch import run_folder
from capsbench.preparation.reading import case_key, read_case
from capsbench.preparation.view import View

SCANS_AT_ONCE = 4


class SharedCases:
    """Made by the driver, whose node is the only one that must have the files."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._node = run_id, ray.get_runtime_context().get_node_id()
        actor: Any = ray.remote(ScanReader)
        self._reader = actor.options(
            num_cpus=0,
            max_concurrency=SCANS_AT_ONCE,
            max_restarts=-1,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self._node, soft=False),
        ).remote(run_folder(run_id))

    def read(self, case: Case, view: View) -> tuple[Scan, np.ndarray]:
        """As `read_case` does."""
        if ray.get_runtime_context().get_node_id() == self._node:
            return read_case(case, view)
        path = _cached(run_folder(self._run_id), case, view, self._fetch, "fetched")
        with pa.input_stream(path, "zstd") as file:
            pixels = np.lib.format.read_array(file)
            return Scan(pixels, pixels[0], case.geometry), np.lib.format.read_array(file)

    def _fetch(self, case: Case, view: View) -> bytes:
        try:
            return ray.get(self._reader.packed.remote(case, view))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None


class ScanReader:
    """The actor beside the files. It decodes each scan once, for all the other nodes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def packed(self, case: Case, view: View) -> bytes:
        return _cached(self._folder, case, view, _pack, "packed").read_bytes()


def _pack(case: Case, view: View) -> bytes:
    (scan, mask), file = read_case(case, view), io.BytesIO()
    np.save(file, scan.pixels)
    np.save(file, mask)
    return pa.compress(file.getbuffer(), "zstd", asbytes=True)


def _cached(
    folder: Path, case: Case, view: View, make: Callable[[Case, View], bytes], suffix: str
) -> Path:
    """The case's file. Of all who ask for it at once, one makes it and the others wait."""
    path = folder / f"{case_key(case, view)}.{suffix}"
    with Path(f"{path}-lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            content, draft = make(case, view), Path(f"{path}-draft")
            try:
                draft.write_bytes(content)
            except OSError as error:
                cause = f"has no room for a scan ({error.strerror})"
                raise DiskFullError(f"{folder} {cause}; set TMPDIR to a larger disk") from None
            draft.replace(path)
    return path
