"""Send cases to a cluster's nodes through Ray's object store, which copies each piece once."""

import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import ray

from capsbench.data.cases import Case
from capsbench.data.scan import Scan
from capsbench.planning.trials import Task
from capsbench.preparation.reading import case_key, read_case
from capsbench.preparation.view import View

SLICES_A_PIECE = 32


class _Place(NamedTuple):
    piece: ray.ObjectRef
    part: slice
    unpacked_bytes: int


class SharedCases:
    """Holds pixels and class numbers only: no file or header travels with them."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}

    def add(self, tasks: Iterable[Task]) -> None:
        parts = {(id(part), task.trial.view): part for task in tasks for part in task.cases}
        wanted = {case_key(c, view): (c, view) for (_, view), part in parts.items() for c in part}
        keys = [key for key in wanted if key not in self._places]
        at_once = max(
            1, SLICES_A_PIECE // max((c.geometry.slices for c, _ in wanted.values()), default=1)
        )
        with ThreadPoolExecutor() as pool:
            for first in range(0, len(keys), at_once):
                batch, start = keys[first : first + at_once], 0
                packed = list(pool.map(lambda key: _pack(*wanted[key]), batch))
                piece = ray.put(np.frombuffer(b"".join(data for data, _ in packed), np.uint8))
                for key, (data, size) in zip(batch, packed, strict=True):
                    self._places[key] = _Place(piece, slice(start, start + len(data)), size)
                    start += len(data)

    def read(self, case: Case, view: View) -> tuple[Scan, np.ndarray]:
        """As `read_case` does."""
        piece, part, size = self._places[case_key(case, view)]
        file = io.BytesIO(pa.decompress(ray.get(piece)[part], size, "zstd", asbytes=True))
        pixels = np.load(file)
        return Scan(pixels, pixels[0], case.geometry), np.load(file)


def _pack(case: Case, view: View) -> tuple[bytes, int]:
    (scan, mask), file = read_case(case, view), io.BytesIO()
    np.save(file, scan.pixels)
    np.save(file, mask)
    return pa.compress(file.getvalue(), "zstd", asbytes=True), file.tell()
