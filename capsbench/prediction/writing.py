"""Write masks, contours and areas. All come from pixels and spacing, never from other fields."""

import math
from collections.abc import Sequence
from itertools import chain, tee
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from contourpy import contour_generator
from imagecodecs import PNG, png_encode

from capsbench.data.formats.decoders import decoder, suffix_of
from capsbench.data.labels.masks import COLOUR, count_values, value_colours
from capsbench.data.scan import Geometry
from capsbench.files import Track, Warn
from capsbench.geometry import Spacing, bounding_box
from capsbench.ivus import measures as ivus
from capsbench.outputs import filling, require_empty
from capsbench.prediction.ensemble import Ensemble
from capsbench.prediction.inputs import Inputs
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
) -> int:
    """`data` is what the networks trained on. Returns the number of scans."""
    require_empty(to)
    inputs, rows = Inputs(images, ensemble, data, pixel_mm, warn), []
    lumen, names = (
        ivus.lumen_number(data.classes),
        escape_formulas(pl.Series(data.classes)).to_list(),
    )
    scans, to_segment = tee(map(inputs.prepared, inputs.scans.values()))
    results = zip(inputs.scans.items(), scans, ensemble.segment(to_segment), strict=True)
    with filling(to) as draft:
        for (name, files), (_, geometry), mask in track(results, len(inputs.scans), "Segmenting"):
            write_mask(draft / name, mask, data.mask_values, geometry, suffix_of(files.path))
            vessel = ivus.vessel(mask) if lumen and not geometry.is_volume else None
            if not geometry.is_volume:
                table = draft / "contours" / f"{name}.csv"
                table.parent.mkdir(parents=True, exist_ok=True)
                table.write_text(contours(mask, names, vessel).write_csv(), encoding="utf-8")
            rows.append(
                {"frame": name, **measure(mask, data.classes, geometry.spacing, vessel), **labels}
            )
        measured = pl.DataFrame(rows, infer_schema_length=None)
        (draft / MEASUREMENTS).write_text(as_csv(measured), encoding="utf-8")
    return len(rows)


def write_mask(
    stem: Path, mask: np.ndarray, values: Sequence[int], geometry: Geometry, suffix: str
) -> None:
    """With the data's own values. A volume keeps its image's format and geometry."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    in_colour = max(values) >= COLOUR
    numbers = range(len(values)) if in_colour else values
    stored = np.array(numbers, np.uint8 if max(numbers) < 256 else np.uint16).take(mask)
    if geometry.grid:
        suffix = {".mhd": ".mha", ".nhdr": ".nrrd"}.get(suffix, suffix)
        decoder("volumes").write(Path(f"{stem}{suffix}"), stored, geometry.grid)
    elif geometry.is_volume:
        decoder("tiff").write_volume(Path(f"{stem}.tif"), stored, geometry.spacing)
    else:
        pixels = value_colours(values)[mask] if in_colour else stored
        # A mask's rows are much like those above, and trying other filters takes 4 times as long.
        content = png_encode(pixels, filter=PNG.FILTER.UP, strategy=PNG.STRATEGY.RLE)
        Path(f"{stem}.png").write_bytes(content)


def contours(
    mask: np.ndarray, classes: Sequence[str], vessel: np.ndarray | None = None
) -> pl.DataFrame:
    """Closed outlines between pixels, 1-based, for each class; for IVUS also the vessel's."""
    regions = ((name, mask == number) for number, name in enumerate(classes, start=1))
    names, numbers, points = list[str](), [np.empty(0, int)], [np.empty((0, 2))]
    for name, region in chain(regions, [] if vessel is None else [("vessel", vessel)]):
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


def measure(
    mask: np.ndarray, classes: Sequence[str], spacing: Spacing | None, vessel: np.ndarray | None
) -> dict[str, Any]:
    """Each class's area or volume. For IVUS, the areas of the lumen and of the vessel."""
    pixel, unit = (math.prod(spacing), f"mm{mask.ndim}") if spacing else (1.0, "px")
    if vessel is None:
        counts = dict(zip(*count_values(mask), strict=True))
        size = "volume" if mask.ndim == 3 else "area"
        sizes = {
            f"{size}_{name}": float(counts.get(n, 0) * pixel) for n, name in enumerate(classes, 1)
        }
        return {**sizes, "unit": unit}
    lumen = int(np.count_nonzero(mask == ivus.lumen_number(classes)))
    whole = int(np.count_nonzero(vessel))
    return {
        "lumen_area": lumen * pixel,
        "vessel_area": whole * pixel,
        "plaque_burden": ivus.plaque_burden(lumen, whole),
        "unit": unit,
    }
