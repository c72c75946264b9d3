"""Read a scan as a `View` shows it, and hash what it then shows."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from capsbench.data.cases import Case, Cases
from capsbench.data.entries import files_digest
from capsbench.data.formats.base import HOUNSFIELD
from capsbench.data.reading import read_scan, scans_in
from capsbench.data.scan import Scan, ScanFiles
from capsbench.errors import InputError
from capsbench.hashing import digest, stamp
from capsbench.preparation.neighbours import with_neighbours
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.view import View


def read_view(files: ScanFiles, view: View, scan: Scan | None = None) -> Scan:
    """The scan with the view's channels. A 2D frame's neighbours become further channels.

    Give `scan` if the files have been read already.
    """
    scan, planes = scan or read_scan(files), []
    for frame in with_neighbours(files, view.context):
        shown = scan if frame == files else read_scan(frame)
        if shown.geometry.shape != scan.geometry.shape:
            raise InputError(
                f"{frame.path}: differs in size from its neighbour {files.path.name}; resize it, "
                "or set train.context to 0"
            )
        pixels = _channels(shown, frame, view)
        planes.append(_standardised(pixels, frame, view) if any(view.standardised) else pixels)
    return replace(scan, pixels=np.concatenate(planes) if len(planes) > 1 else planes[0])


def read_case(case: Case, view: View) -> tuple[Scan, np.ndarray]:
    """A case's scan as the view shows it, and its class numbers."""
    return read_view(case.files, view), case.read_mask()


def _channels(scan: Scan, files: ScanFiles, view: View) -> np.ndarray:
    """Colours become grey, or grey is repeated."""
    pixels = scan.grey[None] if view.channels == 1 else scan.pixels
    if len(pixels) not in (1, view.channels):
        cause = f"has {len(pixels)} channels, where {view.channels} are expected"
        raise InputError(f"{files.path}: {cause}")
    if scan.stored_as == HOUNSFIELD:
        pixels = pixels / view.dicom_ct_divisor
    return pixels if len(pixels) == view.channels else pixels.repeat(view.channels, 0)


def _standardised(pixels: np.ndarray, files: ScanFiles, view: View) -> np.ndarray:
    """For this, a file of several frames counts as one volume."""
    if files.frame is None:
        count, total, squares = _sums(pixels)
    else:
        whole = ScanFiles(files.paths)
        count, total, squares = _sums_of_file(whole, view, tuple(map(stamp, files.paths)))
    mean, square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    shift = np.where(view.standardised, mean, 0)
    scale = np.where(view.standardised & (deviation > 0), deviation, 1)
    shape = (-1, *[1] * (pixels.ndim - 1))
    return (pixels - shift.astype(np.float32).reshape(shape)) / scale.astype(np.float32).reshape(
        shape
    )


def _sums(pixels: np.ndarray) -> np.ndarray:
    """Each channel's count, sum and sum of squares. Zeros, as padding or a removed skull, add 0."""
    sums = np.zeros((3, len(pixels)))
    for planes in pixels.reshape(len(pixels), -1, *pixels.shape[-2:]).swapaxes(0, 1):
        values = planes.astype(np.float64)
        sums += [each.sum((1, 2)) for each in (values != 0, values, values**2)]
    return sums


@lru_cache(maxsize=4096)
def _sums_of_file(files: ScanFiles, view: View, version: object) -> np.ndarray:
    return np.sum([_sums(_channels(read_scan(each), each, view)) for each in scans_in(files)], 0)


def _reads_other_frames(case: Case, view: View) -> bool:
    is_in_stack = case.files.frame is not None
    has_neighbours = view.context > 0 and not case.geometry.is_volume
    return has_neighbours or (is_in_stack and any(view.standardised))


def _image_digest(case: Case, view: View) -> str:
    """A hash of the case's own pixels, in grey if the view makes them so."""
    return case.survey.grey_digest if view.channels == 1 else case.survey.image_digest


def case_key(case: Case, view: View) -> str:
    """Stands for what `read_case` gives, for the length of a run. It needs no file."""
    # Which other frames are read follows from where the case's own file lies.
    place = str(case.files) if _reads_other_frames(case, view) else ""
    return digest(_image_digest(case, view), case.mask_digest, place, view)


@lru_cache(maxsize=1024)
def images_digest(cases: Cases, view: View, sampling: Sampling | None = None) -> str:
    """A hash of every pixel that the view reads for these cases, and of how they are resampled."""
    other_frames = [
        files_digest(frame)
        for case in cases
        if _reads_other_frames(case, view)
        for frame in with_neighbours(case.files, view.context)
    ]
    shapes: list[tuple[float, ...]] = (
        [sampling.shape_for(case.geometry) for case in cases] if sampling else []
    )
    if sampling and not sampling.input_shape:
        # Another program resamples them.
        shapes = [case.geometry.spacing or (case.geometry.aspect,) for case in cases]
    return digest([_image_digest(case, view) for case in cases], other_frames, shapes)


@lru_cache(maxsize=1024)
def content_digest(cases: Cases, view: View, sampling: Sampling) -> str:
    """A hash of those pixels, and of the cases' masks."""
    return digest(images_digest(cases, view, sampling), [case.mask_digest for case in cases])
