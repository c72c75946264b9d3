"""A scan with its mask and patient as a dataset lists them, and the hashes of their files."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from capsbench.data.formats.decoders import stored_files
from capsbench.data.labels.annotation import Annotation
from capsbench.data.scan import ScanFiles
from capsbench.errors import InputError
from capsbench.hashing import digest, stamp


@dataclass(frozen=True)
class Entry:
    """A case before its pixels are read and checked."""

    files: ScanFiles
    annotation: Annotation
    patient: str
    columns: Mapping[str, str] = field(default_factory=dict)
    """The manifest's other columns."""

    def file_digest(self) -> str:
        return digest(files_digest(self.files), files_digest(self.annotation))


def files_digest(stored: ScanFiles | Annotation) -> str:
    """A hash of the files' bytes, and of what each one stands for."""
    # A stack is hashed once for all its frames, and a DICOM SEG for all its images.
    is_shared = stored.frame is not None or (
        isinstance(stored, Annotation) and stored.rules.segments
    )
    hashed = _hash_stack if is_shared else _hash_file
    try:
        hashes = [hashed(file) for path in stored.paths for file in stored_files(path)]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return digest(hashes, stored.frame, stored.roles if isinstance(stored, Annotation) else ())


def _hash_file(path: Path) -> str:
    """This is quicker than `hashlib.file_digest` for small files."""
    hashed = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while part := file.read(2**16):
            hashed.update(part)
    return hashed.hexdigest()


def _hash_stack(path: Path) -> str:
    return _hash_version(path, stamp(path))


@lru_cache(maxsize=4096)
def _hash_version(path: Path, version: object) -> str:
    return _hash_file(path)
