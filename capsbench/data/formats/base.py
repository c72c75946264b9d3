"""What the decoders share: their result, their errors, and the files that they keep in memory."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from capsbench.data.grid import Grid
from capsbench.errors import InputError
from capsbench.hashing import stamp

MOST_PIXELS = 8192 * 8192
MOST_CHANNELS_LAST = 4
# Two kinds of `Decoded`.
HOUNSFIELD, VOLUME = "DICOM in Hounsfield units", "volume"
MOST_OPEN_FILES, MOST_OPEN_BYTES = 24, 256_000_000
# However large they are, a case's modalities and its mask stay open together.
FEWEST_OPEN_FILES = 6

DICOM_SUFFIXES = (".dcm", ".dicom")
SERIES = "#series"
"""After a DICOM file's name, it stands for the whole series of that file."""
_MILLIMETRES = {
    **dict.fromkeys(["m", "meter", "metre"], 1000.0),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 10.0),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1.0),
    **dict.fromkeys(["um", "\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"], 1e-3),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-6),
}

T = TypeVar("T")

warnings.filterwarnings("ignore", module=r"PIL\.|pydicom\.")


class Decoded(NamedTuple):
    pixels: np.ndarray
    """(rows, columns), perhaps with channels last."""
    palette: np.ndarray | None = None
    """The colour of each value, as (values, 3) uint8."""
    alpha: np.ndarray | None = None
    is_lossy: bool = False
    is_inverted: bool = False
    """Whether 0 is shown as white."""
    kind: str = ""
    """What sets the scale of its values, if their type does not."""
    step: float = 0.0
    """Between the values that the file can hold, if it stores them as scaled whole numbers."""

    def with_slices(self, slices: np.ndarray) -> "Decoded":
        """With these slices as one tall picture, each below the one before."""
        return self._replace(pixels=slices.reshape(-1, *slices.shape[2:]))


class VolumeHeader(NamedTuple):
    """What a volume's header says."""

    grid: Grid
    depth: int
    """The values of each voxel: channels, time points or layers."""
    is_colour: bool = False


class Segment(NamedTuple):
    """One named region of a file that holds several."""

    number: int
    region: np.ndarray
    grid: Grid


def is_series(path: Path) -> bool:
    return path.name.endswith(SERIES) or path.is_dir()


def named_file(path: Path) -> Path:
    """The file by which a series is named. Any other path stays as it is."""
    return path.with_name(path.name.removesuffix(SERIES)) if path.name.endswith(SERIES) else path


def is_dicom_file(path: Path) -> bool:
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    with decoding(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" and path.name != "DICOMDIR"


def millimetres_in(unit: str) -> float:
    """One for what is no unit of length, such as 'pixel'."""
    return _MILLIMETRES.get(unit.casefold().removesuffix("s"), 1.0)


def is_length(unit: str) -> bool:
    return unit.casefold().removesuffix("s") in _MILLIMETRES


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        require_small(path, MOST_PIXELS + 1)
    except UnidentifiedImageError:
        raise InputError(f"{path}: not a PNG, JPEG or other image that can be read") from None
    # Each library has its own errors for a damaged file.
    except Exception as error:
        if isinstance(error, EOFError) or "could the file be damaged" in str(error):
            raise InputError(f"{path}: the file is cut short; copy or download it again") from None
        words = " ".join(str(error).rpartition("ERROR: ")[2].split())[:200]
        cause = getattr(error, "strerror", None) or f"cannot be read ({words})"
        raise InputError(f"{path}: {cause}") from None


def require_small(path: Path, pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise InputError(f"{path}: more than the limit of {MOST_PIXELS:,} pixels")


def cached_by_file(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Keep the last files read, so that a stack is parsed once and not for each of its frames."""
    results: dict[Any, T] = {}
    lock = threading.Lock()

    def is_too_full() -> bool:
        size = sum(getattr(each, "nbytes", 0) for each in results.values())
        return len(results) > (FEWEST_OPEN_FILES if size > MOST_OPEN_BYTES else MOST_OPEN_FILES)

    @wraps(read)
    def read_once(path: Path) -> T:
        key = path, stamp(path)
        with lock:
            results[key] = result = results.pop(key) if key in results else read(path)
            while is_too_full():
                del results[next(iter(results))]
            return result

    return read_once
