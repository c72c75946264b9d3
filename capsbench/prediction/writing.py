"""Write masks, contours and sizes. Only a DICOM SEG takes more of a header than its geometry."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, tee
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from contourpy import contour_generator
from imagecodecs import PNG, png_encode

from capsbench.data.formats.decoders import decoder, dicom_headers
from capsbench.data.labels.values import COLOUR, value_colours
from capsbench.data.scan import Geometry
from capsbench.errors import InputError
from capsbench.files import Track, Warn
from capsbench.geometry import Spacing, bounding_box, union
from capsbench.ivus import measures as ivus
from capsbench.outputs import filling, require_empty
from capsbench.prediction.ensemble import Ensemble
from capsbench.prediction.inputs import Inputs
from capsbench.prediction.packed import PackedMask
from capsbench.prediction.recordings import Segmented
from capsbench.store.formats import as_csv, escape_formulas
from capsbench.store.plan import DataSummary
from capsbench.training.cuda import repeatable_float32

MEASUREMENTS = "measurements.csv"


@repeatable_float32()
def write_predictions(
    ensemble: Ensemble,
    data: DataSummary,
    images: Path,
    to: Path,
    pixel_mm: float | None,
    labels: dict[str, str],
    track: Track,
    warn: Warn,
    as_dicom_seg: bool = False,
    write_pages: Callable[[Path, list[Segmented]], object] | None = None,
) -> int:
    """`data` is what the networks trained on. Returns the number of scans.

    `write_pages` gets the folder to write into, and all the masks.
    """
    require_empty(to)
    inputs, rows = Inputs(images, ensemble, data, pixel_mm, warn), []
    segmented: list[Segmented] = []
    if as_dicom_seg and not any(dicom_headers(files.path) for files in inputs.scans.values()):
        raise InputError(f"{images}: holds no DICOM image, so there is no use for --dicom-seg")
    scans, to_segment = tee(map(inputs.prepared, inputs.scans.values()))
    results = zip(inputs.scans.items(), scans, ensemble.segment(to_segment), strict=True)
    tracked = track(results, len(inputs.scans), "Segmenting")
    with filling(to) as draft:
        for image, of_file in groupby(tracked, key=lambda result: result[0][1].path):
            wants_seg, kept = as_dicom_seg and bool(dicom_headers(image)), []
            for (name, files), (_, geometry), mask in of_file:
                rows.append({"frame": name, **measure(mask, data, geometry.spacing), **labels})
                if write_pages:
                    patient = inputs.patient_of(files)
                    segmented.append(Segmented(name, files, geometry, PackedMask(mask), patient))
                if files.time is None:
                    write_masks(draft / name, [mask], data.mask_values, geometry, image)
                if not geometry.is_volume:
                    _write_contours(draft / "contours" / f"{name}.csv", mask, data)
                if wants_seg or files.time is not None:
                    kept.append(mask)
            is_one_of_several = files.time is not None or files.frame is not None
            stem = draft / (name.rpartition("_")[0] if is_one_of_several else name)
            if files.time is not None:
                write_masks(stem, kept, data.mask_values, geometry, image)
            if wants_seg:
                decoder("dicom_seg_writer").write(stem, kept, image, data.classes, labels)
        measured = pl.DataFrame(rows, infer_schema_length=None)
        (draft / MEASUREMENTS).write_text(as_csv(measured), encoding="utf-8")
        if write_pages:
            write_pages(draft, segmented)
    return len(rows)


def write_masks(
    stem: Path, masks: list[np.ndarray], values: Sequence[int], geometry: Geometry, image: Path
) -> None:
    """With the data's own values. There is one mask, unless the image has several time points."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    in_colour = max(values) >= COLOUR
    numbers = range(len(values)) if in_colour else values
    table = np.array(numbers, np.min_scalar_type(max(numbers)))
    stored = [table[mask] for mask in masks]
    if geometry.grid:
        decoder("volumes").write(stem, stored, image)
    elif geometry.is_volume:
        decoder("tiff").write_volume(Path(f"{stem}.tif"), stored[0], geometry.spacing)
    else:
        pixels = value_colours(values)[masks[0]] if in_colour else stored[0]
        # A mask's rows are much like those above, and trying other filters takes 4 times as long.
        content = png_encode(pixels, filter=PNG.FILTER.UP, strategy=PNG.STRATEGY.RLE)
        Path(f"{stem}.png").write_bytes(content)


def _regions(mask: np.ndarray, data: DataSummary) -> Iterator[tuple[str, np.ndarray]]:
    """Each class, and each region. In IVUS frames, the vessel has no holes."""
    regions = {name: (number,) for number, name in enumerate(data.classes, start=1)} | data.regions
    is_ivus = ivus.lumen_number(data.classes) and mask.ndim == 2
    for name, classes in regions.items():
        if not (is_ivus and name == ivus.VESSEL):
            yield name, union(mask, classes)
    if is_ivus:
        yield ivus.VESSEL, ivus.vessel(mask)


def _write_contours(path: Path, mask: np.ndarray, data: DataSummary) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    regions = ((_as_text(name), region) for name, region in _regions(mask, data))
    path.write_text(contours(regions).write_csv(), encoding="utf-8")


@cache
def _as_text(name: str) -> str:
    return escape_formulas(pl.Series([name])).item()


def contours(regions: Iterable[tuple[str, np.ndarray]]) -> pl.DataFrame:
    """Closed outlines between pixels, 1-based, for each named region."""
    names, numbers, points = list[str](), [np.empty(0, int)], [np.empty((0, 2))]
    for name, region in regions:
        if region.any():
            outlines, corners = _outlines(region)
            numbers.append(outlines)
            points.append(corners)
            names += [name] * len(corners)
    x, y = np.concatenate(points).T
    labels = {"class": pl.Series(names, dtype=pl.String), "contour": np.concatenate(numbers)}
    return pl.DataFrame({**labels, "x": x, "y": y})


def _outlines(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's outline, numbered from the longest, and its x and y."""
    rows, columns = bounding_box(region)
    # The padding closes outlines at the edge, and makes the coordinates 1-based.
    tracer: Any = contour_generator(
        z=np.pad(region[rows, columns], 1), line_type="ChunkCombinedOffset"
    )
    (points,), (starts,) = tracer.lines(0.5)
    # An outline ends with its first point again.
    lengths = np.diff(starts.astype(int)) - 1
    order = np.argsort(-lengths, kind="stable")
    places = np.repeat(np.arange(len(order)), lengths := lengths[order])
    chosen = np.arange(len(places)) + (starts[order] - (lengths.cumsum() - lengths))[places]
    return places + 1, points.take(chosen, 0) + np.array([columns.start, rows.start])


def measure(mask: np.ndarray, data: DataSummary, spacing: Spacing | None) -> dict[str, Any]:
    """Each class's and region's area or volume. For IVUS, the lumen's and the vessel's area."""
    pixel, unit = (math.prod(spacing), f"mm{mask.ndim}") if spacing else (1.0, "px")
    lumen_number = ivus.lumen_number(data.classes)
    if mask.ndim == 3 or not lumen_number:
        size = "volume" if mask.ndim == 3 else "area"
        sizes = {f"{size}_{name}": pixel * np.count_nonzero(r) for name, r in _regions(mask, data)}
        return {**sizes, "unit": unit}
    lumen, whole = (
        int(np.count_nonzero(each)) for each in (mask == lumen_number, ivus.vessel(mask))
    )
    return {
        "lumen_area": lumen * pixel,
        "vessel_area": whole * pixel,
        "plaque_burden": ivus.plaque_burden(lumen, whole),
        "unit": unit,
    }
