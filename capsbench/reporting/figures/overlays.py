"""Contours drawn on frames: predictions beside the truth, and a dataset's contact sheet."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from capsbench.data.cases import Case, Dataset
from capsbench.data.reading import read_scan
from capsbench.data.scan import Geometry
from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.reporting.figures.style import COLOURS, WIDTH_INCHES, add_key, folded, panels, styled
from capsbench.reporting.grouping import grouped
from capsbench.reporting.tables.cases import case_scores
from capsbench.reporting.wording import joined
from capsbench.store.plan import PlannedTrial
from capsbench.store.trials import TrialStore

SHEET_CASES = 16
# The palette's colours that show on a dark frame.
BRIGHT = (COLOURS[4], COLOURS[1], COLOURS[2], COLOURS[3], "#F0E442", COLOURS[5])
# With the colours, these tell 24 classes apart.
DASHES = ("solid", "dashed", "dotted", "dashdot")
TRUTH = {"color": "white", "path_effects": [withStroke(linewidth=2.6, foreground="black")]}
IGNORED: dict[str, Any] = {"color": "#BBBBBB", "alpha": 0.5}


def show(axis: Axes, image: np.ndarray, title: str, aspect: float = 1) -> None:
    """Three channels from 0 to 1 are colours. Of others, the mean is shown."""
    is_colour = len(image) == 3 and 0 <= image.min() <= image.max() <= 1
    axis.imshow(
        np.moveaxis(image, 0, -1) if is_colour else image.mean(0), cmap="gray", aspect=aspect
    )
    axis.set_title(title, fontsize=8)
    axis.set(xticks=[], yticks=[], frame_on=False)


class _Slice(NamedTuple):
    number: int
    image: np.ndarray
    mask: np.ndarray
    ignored: np.ndarray


def _shown_slice(case: Case) -> _Slice:
    """A frame, or the middle one of a volume's slices that hold a class."""
    scan, plane = read_scan(case.files), case.geometry.plane
    masks = case.read_mask().reshape(-1, *plane)
    ignored = masks >= case.labelling.classes
    masks[ignored] = 0
    marked = np.flatnonzero(masks.any((1, 2))).tolist() or list(range(len(masks)))
    number = marked[len(marked) // 2]
    image = scan.pixels.reshape(len(scan.pixels), -1, *plane)[:, number]
    return _Slice(number, image, masks[number], ignored[number])


def _show_slice(axis: Axes, shown: _Slice, title: str, aspect: float) -> None:
    show(axis, shown.image, title, aspect)
    if shown.ignored.any():
        axis.contourf(shown.ignored, [0.5, 1.5], colors=IGNORED["color"], alpha=IGNORED["alpha"])


def _class_look(number: int) -> dict[str, Any]:
    turn, colour = divmod(number - 1, len(BRIGHT))
    return {"color": BRIGHT[colour], "linestyle": DASHES[turn % len(DASHES)]}


def outline(
    axis: Axes,
    mask: np.ndarray,
    look: dict[str, Any] | None = None,
    grid: Sequence[np.ndarray] = (),
) -> None:
    """Each class in its own colour, unless given a look. `grid` places the columns and rows."""
    for label in np.unique(mask[mask > 0])[::-1]:
        style = dict(look or _class_look(int(label)))
        lines = axis.contour(*grid, mask == label, [0.5], colors=style.pop("color"), linewidths=1.1)
        lines.set(**style)


def class_key(classes: Sequence[str]) -> dict[str, dict[str, Any]]:
    return {name: _class_look(number) for number, name in enumerate(classes, start=1)}


def _trials_testing(analysis: Analysis, cell: int, case: str) -> dict[str, PlannedTrial]:
    """By method, its trial in the first fold that tested the case and that all have finished."""
    methods, splits = analysis.methods(cell), analysis.plan.splits
    results = (t for t in analysis.cells[cell].trials if t.role == "result" and t.finished)
    tested = (t for t in results if t.method in methods and case in splits[t.split].test)
    for trials in grouped(tested, lambda trial: trial.fold).values():
        if len(by_method := {t.method: t for t in reversed(trials)}) == len(methods):
            return by_method
    return {}


def shown_cases(analysis: Analysis, cell: int, wanted: Sequence[str]) -> dict[str, str]:
    """Each with its title. By default they are ranked by all methods, which favours none."""
    if wanted:
        return {name: name for name in wanted if _trials_testing(analysis, cell, name)}
    means = case_scores(analysis, cell, "dice").group_by("frame").agg(pl.mean("value"))
    ranked = [
        name
        for name in means.sort("value", "frame")["frame"]
        if _trials_testing(analysis, cell, name)
    ]
    places = {"best": -1, "median": len(ranked) // 2, "worst": 0} if ranked else {}
    return {ranked[place]: f"{rank}: {ranked[place]}" for rank, place in places.items()}


@styled()
def contours(
    analysis: Analysis,
    part: Part,
    cell: int,
    dataset: Dataset,
    cases: Sequence[tuple[str, str]],
    methods: Sequence[str],
) -> Figure:
    """A row for each of the named and titled cases: its truth, and then each method's masks."""
    store, by_name = TrialStore.beside(analysis.results.folder), {c.name: c for c in dataset.cases}
    columns, title = 1 + len(methods), joined("Contours", analysis.cells[cell].setting)
    width = 100 // max(3, columns)
    height = WIDTH_INCHES / max(3, columns) + 0.35
    figure, axes = panels(part.titled(title), len(cases) * columns, height, columns)
    scores = analysis.results.frames.filter(pl.col("class").is_in(dataset.classes))
    places, key = iter(axes), class_key(dataset.classes) | {"truth, under a prediction": TRUTH}
    for row, (name, heading) in enumerate(cases):
        shown, trials = _shown_slice(by_name[name]), _trials_testing(analysis, cell, name)
        aspect, own = pixel_aspect(by_name[name].geometry), scores.filter(frame=name)
        _show_slice(axis := next(places), shown, "" if row else "truth", aspect)
        outline(axis, shown.mask)
        if shown.ignored.any():
            key["ignored in the score"] = IGNORED | {"linewidth": 7}
        axis.set_ylabel(folded(heading, width), fontsize=7)
        for method in methods:
            trial = trials[method]
            stored = store.evaluation(trial.stored_under, str(trial.evaluation)).masks()[0]
            mask = next(
                islice(stored, list(analysis.plan.splits[trial.split].test).index(name), None)
            )
            dice = own.filter(evaluation=trial.evaluation).select(pl.mean("dice")).item()
            label = "" if row else folded(analysis.marked_name(cell, method), width)
            _show_slice(axis := next(places), shown, label, aspect)
            outline(axis, shown.mask, TRUTH)
            outline(axis, mask[shown.number] if mask.ndim == 3 else mask)
            score = METRICS["dice"].mean_and_sd(dice, None, "")
            axis.set_xlabel(f"Dice {score}, fold {trial.fold}", fontsize=7)
    add_key(figure, key)
    return figure


def pixel_aspect(geometry: Geometry) -> float:
    return geometry.spacing[-2] / geometry.spacing[-1] if geometry.spacing else geometry.aspect


@styled()
def contact_sheet(title: str, dataset: Dataset) -> Figure:
    """Some cases, spread evenly over the patients' order."""
    count = min(SHEET_CASES, len(dataset.cases))
    figure, axes = panels(title, count, WIDTH_INCHES / 4 + 0.3, 4)
    for number, axis in enumerate(axes):
        case = dataset.cases[number * len(dataset.cases) // count]
        shown = _shown_slice(case)
        show(axis, shown.image, f"{case.name[-26:]}\npatient {case.patient[-18:]}")
        outline(axis, shown.mask)
    add_key(figure, class_key(dataset.classes))
    return figure
