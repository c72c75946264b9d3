"""Contours drawn on frames: predictions beside the truth, and a dataset's contact sheet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capsbench.data.cases import Case, Dataset
from capsbench.data.reading import read_scan
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.reporting.figures.style import COLOURS, WIDTH_INCHES, add_key, folded, panels, styled
from capsbench.store.trials import TrialStore

SHEET_CASES = 16
# The palette's colours that show on a dark frame.
BRIGHT = (COLOURS[4], COLOURS[1], COLOURS[2], COLOURS[3], "#F0E442", COLOURS[5])


def _show(axis: Axes, image: np.ndarray, title: str) -> None:
    """Three channels from 0 to 1 are colours. Of others, the mean is shown."""
    is_colour = len(image) == 3 and 0 <= image.min() <= image.max() <= 1
    axis.imshow(np.moveaxis(image, 0, -1) if is_colour else image.mean(0), cmap="gray")
    axis.set_title(title, fontsize=8)
    axis.set_axis_off()


class _Slice(NamedTuple):
    number: int
    image: np.ndarray
    mask: np.ndarray


def _shown_slice(case: Case) -> _Slice:
    """A frame, or the middle one of a volume's slices that hold a class."""
    scan, plane = read_scan(case.files), case.geometry.plane
    masks = case.read_mask().reshape(-1, *plane)
    masks[masks > case.labelling.classes - 1] = 0
    marked = np.flatnonzero(masks.any((1, 2))).tolist() or list(range(len(masks)))
    number = marked[len(marked) // 2]
    return _Slice(
        number, scan.pixels.reshape(len(scan.pixels), -1, *plane)[:, number], masks[number]
    )


def _outline(axis: Axes, mask: np.ndarray, colour: str | None = None, width: float = 1.1) -> None:
    """Each class in its own colour, unless one is given."""
    for label in np.unique(mask[mask > 0])[::-1]:
        line = colour or BRIGHT[(label - 1) % len(BRIGHT)]
        axis.contour(mask == label, [0.5], colors=line, linewidths=width)


def _class_key(classes: Sequence[str]) -> dict[str, dict[str, str]]:
    return {name: {"color": BRIGHT[i % len(BRIGHT)]} for i, name in enumerate(classes[:12])}


def shared_trials(analysis: Analysis, cell: int) -> dict[str, str]:
    """By method, its evaluation in the first fold that they all finished."""
    methods = analysis.methods(cell)
    folds = analysis.folds.filter(pl.col("method").is_in(methods), cell=cell).sort("fold", "seed")
    for _, fold in folds.group_by("fold", maintain_order=True):
        trials = dict(fold.select("method", "evaluation").reverse().rows())
        if len(trials) == len(methods):
            return {method: trials[method] for method in methods}
    return {}


@styled()
def contours(analysis: Analysis, part: Part, cell: int, dataset: Dataset) -> Figure:
    """Frames are ranked by the mean Dice of all methods shown, so that the choice favours none."""
    trials, store = (
        shared_trials(analysis, cell),
        TrialStore.beside(analysis.results.folder),
    )
    scores = analysis.results.frames.filter(
        pl.col("evaluation").is_in(list(trials.values())),
        pl.col("class").is_in(dataset.classes),
        test_set=analysis.cells[cell].test_set,
    )
    ranked = (
        scores.group_by("frame").agg(pl.mean("dice")).drop_nulls().sort("dice", "frame")["frame"]
    )
    chosen = {"best": ranked[-1], "median": ranked[len(ranked) // 2], "worst": ranked[0]}
    planned = {t.evaluation: t for t in analysis.cells[cell].trials[::-1]}
    first = max((planned[key] for key in trials.values()), key=lambda trial: trial.fold)
    order = list(analysis.plan.splits[first.split].test)
    shown = {
        case.name: _shown_slice(case) for case in dataset.cases if case.name in chosen.values()
    }

    title = part.titled(
        ", ".join(filter(None, [analysis.cells[cell].setting, f"fold {first.fold}"]))
    )
    figure, axes = panels(title, 3 * len(trials), WIDTH_INCHES / 3 + 0.3, 3)
    places = iter(axes)
    for method, trial in trials.items():
        stored = store.evaluation(planned[trial].stored_under, trial).masks()[0]
        masks = {
            name: mask[shown[name].number] if mask.ndim == 3 else mask
            for name, mask in zip(order, stored, strict=True)
            if name in shown
        }
        for rank, name in chosen.items():
            dice = scores.filter(evaluation=trial, frame=name).select(pl.mean("dice")).item() or 0
            label = folded(analysis.name(cell, method), 34)
            _show(
                axis := next(places),
                shown[name].image,
                f"{label}\n{rank} {dataset.noun}, Dice {100 * dice:.1f}",
            )
            _outline(axis, shown[name].mask, "black", 2.6)
            _outline(axis, shown[name].mask, "white", 1.4)
            _outline(axis, masks[name])
    add_key(figure, _class_key(dataset.classes))
    return figure


@styled()
def contact_sheet(title: str, dataset: Dataset) -> Figure:
    """Some cases, spread evenly over the patients' order."""
    count = min(SHEET_CASES, len(dataset.cases))
    figure, axes = panels(title, count, WIDTH_INCHES / 4 + 0.3, 4)
    for number, axis in enumerate(axes):
        case = dataset.cases[number * len(dataset.cases) // count]
        shown = _shown_slice(case)
        _show(axis, shown.image, f"{case.name[-26:]}\npatient {case.patient[-18:]}")
        _outline(axis, shown.mask)
    add_key(figure, _class_key(dataset.classes))
    return figure
