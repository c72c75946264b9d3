"""The page that `predict --report` writes for each pullback or volume."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from capsbench.data.reading import read_scan
from capsbench.geometry import union
from capsbench.ivus.measures import lumen_number
from capsbench.ivus.pullback import REFERENCE_MM, Frame, Pullback
from capsbench.prediction.recordings import Recording, Segmented, recordings
from capsbench.reporting.document import Block, Bullets, Heading, Paragraph, Picture, Row, Table
from capsbench.reporting.figures.overlays import pixel_aspect
from capsbench.reporting.figures.recording import Overlay, along, sheet
from capsbench.reporting.formats import html
from capsbench.reporting.wording import counted, size_words
from capsbench.store.plan import DataSummary

MOST_OVERLAYS, MOST_CUT_COLUMNS = 9, 600
DEFINITIONS = (
    "The vessel is the lumen and the wall together, and plaque is the vessel without its lumen. "
    "Diameters pass through the centre, and the mean one is that of a circle with the same area. "
    "The reference area is the mean of the largest lumen on each side of the minimum, within "
    f"{REFERENCE_MM} mm if positions are known. Area stenosis is 1 - minimum / reference."
)


def write_pages(
    data: DataSummary,
    notes: list[str],
    frame_mm: float | None,
    folder: Path,
    scans: list[Segmented],
) -> None:
    """`notes` say which networks made the masks."""
    for recording in recordings(scans, frame_mm):
        page = _Page(recording, data)
        is_cine = recording.scans[0].files.time is not None
        body = page.pullback() if lumen_number(data.classes) and not is_cine else page.sizes()
        blocks = [Heading(recording.name, 1), Bullets([*notes, page.extent]), *body]
        (folder / f"{recording.name}.html").write_text(html.render(blocks), encoding="utf-8")


class _Page:
    def __init__(self, recording: Recording, data: DataSummary) -> None:
        self._recording, self._data, self._geometry = recording, data, recording.scans[0].geometry
        self._slices = [(scan, n) for scan in recording.scans for n in range(scan.geometry.slices)]
        self._unit = "mm" if self._geometry.spacing else "px"
        self._length_unit = "mm" if recording.is_in_mm else "frames"
        self._masks = lru_cache(1)(lambda scan: np.reshape(scan.mask, (-1, *self._geometry.plane)))
        self._pixels = lru_cache(1)(lambda scan: read_scan(scan.files).pixels)

    @property
    def extent(self) -> str:
        scans = self._recording.scans
        noun = "volume" if self._geometry.is_volume else "frame"
        names = f", from {scans[0].name} to {scans[-1].name}" if scans[1:] else ""
        return f"{counted(len(scans), noun)}{names}."

    def _mask(self, index: int) -> np.ndarray:
        scan, number = self._slices[index]
        return self._masks(scan)[number]

    def _image(self, index: int) -> np.ndarray:
        scan, number = self._slices[index]
        pixels = self._pixels(scan)
        return pixels.reshape(len(pixels), -1, *self._geometry.plane)[:, number]

    def _name(self, index: int) -> str:
        scan, number = self._slices[index]
        return f"{scan.name}, slice {number + 1}" if self._geometry.is_volume else scan.name

    def _overlays(self, titles: dict[int, str]) -> Picture:
        aspect = pixel_aspect(self._geometry)
        shown = [
            Overlay(title, self._image(n), self._mask(n), aspect) for n, title in titles.items()
        ]
        draw = partial(sheet, "Predicted contours", shown, self._data.classes)
        return Picture("overlays", "A selection, spread evenly over what was found.", draw)

    def _some_slices(self, most: int = MOST_OVERLAYS) -> dict[int, str]:
        everything = range(len(self._slices))
        marked = [index for index in everything if self._mask(index).any()] or everything
        return {index: self._name(index)[-36:] for index in _spread(marked, most)}

    def sizes(self) -> Iterator[Block]:
        data, geometry, rows = self._data, self._geometry, []
        regions = {name: (n,) for n, name in enumerate(data.classes, start=1)} | data.regions
        for scan in self._recording.scans:
            pixel = math.prod(scan.geometry.spacing or (1,))
            group = scan.name if len(self._recording.scans) > 1 else ""
            for name, classes in regions.items():
                size = pixel * int(np.count_nonzero(union(self._masks(scan), classes)))
                rows.append(Row([name, size_words(size, size)], group))
        kind, power = ("volume", "³") if geometry.is_volume else ("area", "²")
        unit = f"mm{power}" if geometry.spacing else "px"
        yield self._overlays(self._some_slices())
        yield Table(f"Each class's {kind}", ["class", f"{kind}, {unit}"], rows, "lr")

    def pullback(self) -> Iterator[Block]:
        spacing, lumen = (self._geometry.spacing or (1, 1))[-2:], lumen_number(self._data.classes)
        positions = self._recording.positions.tolist()
        frames = [
            Frame.of(at, self._mask(n), lumen or 0, spacing) for n, at in enumerate(positions)
        ]
        if not any(frame.lumen.area for frame in frames):
            yield Paragraph("No lumen was found in any frame, so nothing is measured.")
            yield self._overlays(self._some_slices())
            return
        pullback = Pullback(frames, self._recording.is_in_mm)
        narrowest = frames.index(pullback.narrowest)
        yield Table(
            "Measurements",
            ["measure", "value", "unit"],
            list(self._summary(pullback, narrowest)),
            "lrl",
        )
        yield from map(Paragraph, self._caveats(len(frames) - len(pullback.measured)))
        yield from self._along(frames, pullback.narrowest)
        chosen = sorted({narrowest, *self._some_slices(MOST_OVERLAYS - 1)})
        titles = {n: f"at {self._position(frames[n])}" for n in chosen}
        titles[narrowest] += ", minimum lumen area"
        yield self._overlays(titles)
        yield self._frame_table(frames)
        yield Paragraph(DEFINITIONS, quiet=True)

    def _along(self, frames: list[Frame], narrowest: Frame) -> Iterator[Picture]:
        """Of frames at one position, only the first is drawn."""
        moving = np.unique(self._recording.positions, return_index=True)[1].tolist()
        if len(shown := _spread(moving, MOST_CUT_COLUMNS)) < 2:
            return
        middle, pixel_height = self._geometry.plane[1] // 2, (self._geometry.spacing or (1, 1))[-2]
        image = np.stack([self._image(n)[:, :, middle].mean(0) for n in shown], 1)
        mask = np.stack([self._mask(n)[:, middle] for n in shown], 1)
        cut, units = Overlay("", image, mask, pixel_height), (self._length_unit, self._unit)
        draw = partial(along, [frames[n] for n in shown], narrowest, cut, units, self._data.classes)
        caption = (
            "A longitudinal cut through the middle of the frames, over their measurements. "
            "The bands run from the least to the greatest diameter."
        )
        yield Picture("along", caption, draw)

    def _position(self, frame: Frame) -> str:
        return (
            f"{frame.position:.2f} mm"
            if self._recording.is_in_mm
            else f"{frame.position:.0f} frames"
        )

    def _summary(self, pullback: Pullback, narrowest: int) -> Iterator[Row]:
        frame, unit, along_unit = pullback.narrowest, self._unit, self._length_unit
        area = "mm²" if unit == "mm" else unit
        groups: dict[str, list[tuple[str, float | None, str]]] = {
            f"At the minimum lumen area, in {self._name(narrowest)}": [
                ("position", frame.position, along_unit),
                ("minimum lumen area", frame.lumen.area, area),
                ("least lumen diameter", frame.lumen.least_diameter, unit),
                ("greatest lumen diameter", frame.lumen.greatest_diameter, unit),
                ("vessel area", frame.vessel.area, area),
                ("mean vessel diameter", frame.vessel.mean_diameter, unit),
                ("plaque burden", frame.plaque_burden, "%"),
                ("reference lumen area", pullback.reference_area, area),
                ("area stenosis", pullback.area_stenosis, "%"),
            ],
            "Over the pullback": [("length", pullback.length, along_unit)],
        }
        if unit == along_unit == "mm" and pullback.length:
            lumen, vessel = pullback.volumes
            groups["Over the pullback"] += [
                ("lumen volume", lumen, "mm³"),
                ("vessel volume", vessel, "mm³"),
                ("plaque volume", vessel - lumen, "mm³"),
                ("plaque's share of the vessel volume", 1 - lumen / vessel, "%"),
            ]
        for group, measures in groups.items():
            yield from (Row([name, _number(value, of), of], group) for name, value, of in measures)

    def _caveats(self, without_lumen: int) -> Iterator[str]:
        if without_lumen:
            yield (
                f"No lumen was found in {counted(without_lumen, 'frame')}, which these numbers "
                "leave out. Look at them: the vessel may be closed there, or the networks wrong."
            )
        if not self._recording.is_in_mm:
            yield "The distance between frames is unknown. For volumes, give --frame-spacing-mm."
        if self._unit != "mm":
            yield "The size of a pixel is unknown. For millimetres, give --spacing-mm."

    def _frame_table(self, frames: list[Frame]) -> Table:
        rows = []
        for index, frame in enumerate(frames):
            sizes = [_number(size or None, "") for size in (*frame.lumen, *frame.vessel)]
            position = _number(frame.position, self._length_unit)
            rows.append(
                Row([self._name(index), position, *sizes, _number(frame.plaque_burden, "%")])
            )
        sizes = [
            f"{name} {size}"
            for name in ("lumen", "vessel")
            for size in ("area", "least diameter", "greatest diameter")
        ]
        header = ["frame", f"position, {self._length_unit}", *sizes, "plaque burden, %"]
        caption = f"Every frame, with sizes in {'mm² and mm' if self._unit == 'mm' else 'pixels'}"
        return Table(caption, header, rows, "l".ljust(len(header), "r"), is_appendix=True)


def _number(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return f"{100 * value:.1f}" if unit == "%" else f"{value:,.{0 if unit == 'frames' else 2}f}"


def _spread(indices: Sequence[int], most: int) -> list[int]:
    places = np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(int)
    return [indices[place] for place in places]
