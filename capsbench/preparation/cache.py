"""Prepared cases on a node's disk, so that a run decodes each file once for all its trials."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from capsbench.data.cases import Case
from capsbench.data.scan import Scan
from capsbench.errors import DiskFullError
from capsbench.hashing import digest
from capsbench.preparation.cases import CaseFormat, PreparedCase, prepare_case
from capsbench.preparation.reading import case_key
from capsbench.preparation.view import View

MOST_MAPPED_BYTES, MOST_MAPPED_FILES = 100_000_000, 5000

CaseReader = Callable[[Case, View], tuple[Scan, np.ndarray]]
"""`read_case`, or what stands in for it on a node that lacks the files."""


class CachedCases(Sequence[PreparedCase]):
    """Prepares the cases that `folder` lacks, and maps their files into memory when asked.

    Only the first few stay mapped, so that a dataset need not fit in memory.
    """

    def __init__(
        self,
        folder: Path,
        cases: Sequence[Case],
        form: CaseFormat,
        read: CaseReader,
        teaching: str = "",
    ) -> None:
        """`teaching` names the masks that `read` gives, if they are not the cases' own."""
        self._mapped: dict[int, PreparedCase] = {}
        self._mapped_bytes = 0
        self._geometries = [case.geometry for case in cases]
        self._paths = [folder / f"{_key(case, form)}{teaching}.safetensors" for case in cases]
        for case, path in zip(cases, self._paths, strict=True):
            if not path.exists():
                _write(path, prepare_case(*read(case, form.view), form))

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: Any) -> Any:
        if number in self._mapped:
            return self._mapped[number]
        case = PreparedCase(self._geometries[number], **load_file(self._paths[number]))
        if (
            self._mapped_bytes + case.images.nbytes <= MOST_MAPPED_BYTES
            and len(self._mapped) < MOST_MAPPED_FILES
        ):
            self._mapped[number] = case
            self._mapped_bytes += case.images.nbytes
        return case


def _key(case: Case, form: CaseFormat) -> str:
    return digest(case_key(case, form.view), form, form.sampling.shape_for(case.geometry))


def _write(path: Path, case: PreparedCase) -> None:
    """Other workers see the file whole or not at all. It need not outlast a power cut."""
    tensors = {name: value for name, value in case._asdict().items() if name != "geometry"}
    draft = path.with_suffix(f".{secrets.token_hex(6)}")
    try:
        save_file(tensors, draft)
        draft.replace(path)
    except (OSError, SafetensorError) as error:
        remedy = "free some space, or name another folder in TMPDIR"
        raise DiskFullError(f"{path.parent}: {error}; {remedy}") from None
