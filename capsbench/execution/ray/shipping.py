"""Send frames to a cluster's nodes through Ray's object store, which copies each piece once."""

import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import ray

from capsbench.data.cases import Case
from capsbench.planning.trials import Task

FRAMES_A_PIECE = 32


class SharedCases:
    """Holds pixels and class numbers only: no file or header travels with them."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[ray.ObjectRef, int, int, int]] = {}

    def add(self, tasks: Iterable[Task]) -> None:
        frames = (case for task in tasks for part in task.cases for case in part)
        new = list({f.content: f for f in frames if f.content not in self._places}.values())
        with ThreadPoolExecutor() as pool:
            for first in range(0, len(new), FRAMES_A_PIECE):
                batch = new[first : first + FRAMES_A_PIECE]
                packed, start = list(pool.map(_pack, batch)), 0
                piece = ray.put(np.frombuffer(b"".join(data for data, _ in packed), np.uint8))
                for frame, (data, size) in zip(batch, packed, strict=True):
                    self._places[frame.content] = piece, start, start + len(data), size
                    start += len(data)

    def load(self, frame: Case) -> tuple[np.ndarray, np.ndarray]:
        piece, start, stop, size = self._places[frame.content]
        file = io.BytesIO(pa.decompress(ray.get(piece)[start:stop], size, "zstd", asbytes=True))
        return np.load(file), np.load(file)


def _pack(frame: Case) -> tuple[bytes, int]:
    file = io.BytesIO()
    for array in frame.load():
        np.save(file, array)
    return pa.compress(file.getvalue(), "zstd", asbytes=True), file.tell()
