"""Read 3D Slicer's .seg.nrrd: named segments, in layers if they overlap, and perhaps cropped."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from capsbench.data.formats import itk, volumes
from capsbench.data.formats.base import Segment, cached_by_file
from capsbench.data.grid import Grid


class _Stored(NamedTuple):
    name: str
    layer: int
    value: int | None
    """None if every value above 0 counts."""


@cached_by_file
def _stored(path: Path) -> dict[int, _Stored]:
    """By their places in the list, from 1."""
    header = itk.header(path)
    fields = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys()}
    sources = (f"Segmentation_{word}Representation" for word in ("Master", "Source"))
    is_fractional = "Fractional labelmap" in map(fields.get, sources)
    found = {}
    for match in filter(None, (re.fullmatch(r"(Segment(\d+))_Name", key) for key in fields)):
        place, value = int(match[2]), fields.get(f"{match[1]}_LabelValue")
        # Before Slicer 4.11, each segment was a layer of its own.
        layer = int(fields.get(f"{match[1]}_Layer", 0 if value else place))
        name = fields[match[0]].strip() or f"segment_{place + 1}"
        found[place + 1] = _Stored(name, layer, int(value) if value and not is_fractional else None)
    return dict(sorted(found.items()))


def holds_segments(path: Path) -> bool:
    return bool(_stored(path)) or (".seg." in path.name.lower() and _is_empty(path))


def _is_empty(path: Path) -> bool:
    """Slicer saves a single voxel if nothing is drawn."""
    return volumes.grid(path).size == (1, 1, 1)


def names(path: Path) -> dict[int, str]:
    return {number: stored.name for number, stored in _stored(path).items()}


def segments(path: Path, image: Path, grid: Grid) -> Iterator[Segment]:
    if _is_empty(path):
        return
    layers = volumes.stored_voxels(path).pixels
    for number, (_, layer, value) in _stored(path).items():
        region = layers[..., layer] > 0 if value is None else layers[..., layer] == value
        yield Segment(number, region, volumes.grid(path))
