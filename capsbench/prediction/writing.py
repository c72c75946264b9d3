"""Write masks, contours and areas. All come from pixels and spacing, never from other fields."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from contourpy import contour_generator
from imagecodecs import PNG, png_encode

from capsbench.data.formats.decoders import decoder, format_of, slice_spacing, suffix_of
from capsbench.data.labels.masks import COLOUR, count_values, value_colours
from capsbench.files import Track, Warn
from capsbench.geometry import Spacing, bounding_box
from capsbench.ivus import measures as ivus
from capsbench.outputs import filling, require_empty
from capsbench.prediction.ensemble import Ensemble
from capsbench.prediction.inference import Input, classify_inputs, joined_mask
from capsbench.prediction.inputs import Reader, check_neighbours, list_scans, spacing_finder
from capsbench.store.formats import as_csv, defused
from capsbench.store.plan import DataSummary
from capsbench.training.cuda import repeatable_float32

MEASUREMENTS = "measurements.csv"


@repeatable_float32()
def write_predictions(
    ensemble: Ensemble,
    data: DataSummary,
    images: Path,
    to: Path,
    spacing: Spacing | None,
    labels: dict[str, str],
    track: Track,
    warn: Warn,
) -> int:
    """`data` is what the networks trained on. Returns the number of frames or volumes."""
    require_empty(to)
    reader, spacing_of = Reader(ensemble, data), spacing_finder(images)
    scans = list_scans(images, data.modalities, reader.check, warn)
    check_neighbours(images, scans, ensemble.view.context, warn)
    rows, unfamiliar = [], dict[str, None]()
    lumen, names = ivus.lumen_number(data.classes), defused(pl.Series(data.classes)).to_list()

    def inputs(name: str) -> Iterator[Input]:
        for frame in scans[name]:
            given = reader.take(frame)
            if frame is scans[name][len(scans[name]) // 2] and ensemble.is_unfamiliar(given.images):
                unfamiliar[name] = None
            yield given

    masks = classify_inputs(chain.from_iterable(map(inputs, scans)), ensemble.members)
    with filling(to) as draft:
        for name, frames in track(scans.items(), len(scans), "Segmenting"):
            mask = joined_mask(list(islice(masks, len(frames))), ensemble.members)
            first, file = frames[0], frames[0].files[0]
            own = spacing or spacing_of(file, first.place)
            write_mask(draft / name, mask, data.mask_values, file)
            vessel = ivus.vessel(mask) if lumen and mask.ndim == 2 else None
            if step := slice_spacing(file):
                own = own and (step, *own)
            else:
                (table := draft / "contours" / f"{name}.csv").parent.mkdir(
                    parents=True, exist_ok=True
                )
                table.write_text(contours(mask, names, vessel).write_csv(), encoding="utf-8")
            rows.append({"frame": name, **areas(mask, data.classes, own, vessel), **labels})
        measured = pl.DataFrame(rows, infer_schema_length=None)
        (draft / MEASUREMENTS).write_text(as_csv(measured), encoding="utf-8")
    if unfamiliar:
        warn(
            f"{len(unfamiliar):,} frame(s), such as {next(iter(unfamiliar))}, have grey levels on "
            "another scale than the training data's"
        )
    return len(scans)


def write_mask(stem: Path, mask: np.ndarray, values: Sequence[int], image: Path) -> None:
    """With the data's own values. A volume keeps its image's format and geometry."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    in_colour = max(values) >= COLOUR
    numbers = range(len(values)) if in_colour else values
    stored = np.array(numbers, np.uint8 if max(numbers) < 256 else np.uint16).take(mask)
    if format_of(image) == "volumes":
        suffix = {".mhd": ".mha", ".nhdr": ".nrrd"}.get(suffix_of(image), suffix_of(image))
        slices = stored.reshape(-1, *mask.shape[-2:])
        decoder("volumes").write_like(Path(f"{stem}{suffix}"), slices, image)
    elif mask.ndim == 3:
        decoder("tiff").write_like(Path(f"{stem}.tif"), stored, image)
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
            own_numbers, own_points = _outlines(region)
            numbers.append(own_numbers)
            points.append(own_points)
            names += [name] * len(own_points)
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


def areas(
    mask: np.ndarray, classes: Sequence[str], spacing: Spacing | None, vessel: np.ndarray | None
) -> dict[str, Any]:
    pixel = math.prod(spacing or [1.0])
    row: dict[str, Any]
    if vessel is not None:
        lumen = mask == ivus.lumen_number(classes)
        inner, whole = int(np.count_nonzero(lumen)), int(np.count_nonzero(vessel))
        row = {
            "lumen_area": float(inner * pixel),
            "vessel_area": float(whole * pixel),
            "plaque_burden": ivus.plaque_burden(inner, whole),
        }
    else:
        counts, size = (
            dict(zip(*count_values(mask), strict=True)),
            ("area", "volume")[mask.ndim - 2],
        )
        row = {
            f"{size}_{name}": float(counts.get(n, 0) * pixel) for n, name in enumerate(classes, 1)
        }
    return row | {"unit": f"mm{mask.ndim}" if spacing else "px"}
