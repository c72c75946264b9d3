"""Scarcity curves, forest plots, learning curves and differences by patient."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capsbench.metrics.definitions import METRICS
from capsbench.reporting import comparison
from capsbench.reporting.analysis import Analysis, Part, Score
from capsbench.reporting.figures.style import COLOURS, add_key, folded, looks, panels, styled
from capsbench.reporting.scarcity import Curve


@styled()
def scarcity(part: Part, curves: list[Curve]) -> Figure:
    figure, axes = panels(part.titled(f"{curves[0].heading} by training images"), len(curves), 2.6)
    styles = looks(method for curve in curves for method in curve.lines)
    for axis, curve in zip(axes, curves, strict=True):
        for index, (method, line) in enumerate(curve.lines.items()):
            scale = METRICS[next(iter(line.values()))["metric"]].scale
            # Side by side, so that the intervals do not hide each other.
            images = np.array(list(line)) * 1.035 ** (index - (len(curve.lines) - 1) / 2)
            means, margins = (
                scale * np.array([score[key] for score in line.values()], float)
                for key in ("mean", "margin")
            )
            axis.errorbar(images, means, np.nan_to_num(margins), elinewidth=0.8, **styles[method])
            untrained = [bool(score["fault"]) for score in line.values()]
            axis.plot(
                images[untrained],
                means[untrained],
                ls="",
                mfc="white",
                zorder=3,
                **styles[method],
            )
        sizes = sorted({images for line in curve.lines.values() for images in line})
        axis.set(xscale="log", title=folded(curve.title, 45), xlabel="images", ylabel=curve.heading)
        axis.set_xticks(sizes, map(str, sizes))
        axis.minorticks_off()
    add_key(figure, styles)
    return figure


def _rows(
    analysis: Analysis, title: str, scores: list[Score], label: str
) -> tuple[Figure, list[tuple[Axes, int, Score]]]:
    """A panel for each class, and in it a line for each method and setting."""
    classes = list(dict.fromkeys(score["class"] for score in scores))
    lines = list(dict.fromkeys((score["cell"], score["method"]) for score in scores))
    names = [
        folded(
            ", ".join(filter(None, [analysis.name(cell, method), analysis.cells[cell].setting])), 34
        )
        for cell, method in lines
    ]
    height = 0.8 + len(lines) * (0.14 + 0.14 * max(name.count("\n") + 1 for name in names))
    figure, axes = panels(title, len(classes), height)
    for number, (axis, name) in enumerate(zip(axes, classes, strict=True)):
        axis.axvline(0, color="#777777", linewidth=0.8)
        axis.set(title=folded(name, 30), xlabel=label, ylim=(len(lines) - 0.5, -0.5))
        axis.set_yticks(range(len(lines)), [name * (number % 2 == 0) for name in names])
    return figure, [
        (axes[classes.index(s["class"])], lines.index((s["cell"], s["method"])), s) for s in scores
    ]


def _say_withheld(axis: Axes, line: int, score: Score) -> None:
    place: dict[str, Any] = {
        "transform": axis.get_yaxis_transform(),
        "ha": "center",
        "va": "center",
    }
    axis.text(
        0.5,
        line,
        score["verdict"] or "no shared fold",
        color="#555555",
        backgroundcolor="white",
        **place,
    )


@styled()
def forest(analysis: Analysis, part: Part, scores: list[Score]) -> Figure:
    title = part.titled(f"Gain in {METRICS[scores[0]['metric']].title}")
    figure, places = _rows(analysis, title, scores, "gain over the base, %")
    for axis, line, score in places:
        if score["gain"] is None:
            _say_withheld(axis, line, score)
            continue
        is_clear = score["verdict"] in (comparison.BETTER, comparison.WORSE, comparison.EQUIVALENT)
        margin = 0 if score["gain_high"] is None else score["gain_high"] - score["gain"]
        fill_colour = COLOURS[0] if is_clear else "white"
        axis.errorbar(
            100 * score["gain"], line, xerr=100 * margin, fmt="o", color=COLOURS[0], mfc=fill_colour
        )
    return figure


@styled()
def patients(analysis: Analysis, part: Part, scores: list[Score]) -> Figure:
    measure = METRICS[metric := scores[0]["metric"]]
    parts = analysis.fold_parts.filter(pl.col("cell").is_in(part.cells), metric=metric)
    differences = (
        comparison.paired(parts)
        .group_by(*comparison.KEYS, "patient", maintain_order=True)
        .agg(pl.mean("patient_value"))
        .drop_nulls()
    )
    label = f"improvement, {part.unit if measure.is_distance else 'points'}"
    figure, places = _rows(
        analysis, part.titled(f"Difference in {measure.title} by patient"), scores, label
    )
    for axis, line, score in places:
        if score["gain"] is None:
            _say_withheld(axis, line, score)
            continue
        values = differences.filter(**{key: score[key] for key in comparison.KEYS})["patient_value"]
        offsets = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
        axis.plot(
            measure.scale * values, line + offsets, "o", color=COLOURS[0], ms=3.5, alpha=0.6, mew=0
        )
    return figure


@styled()
def learning(analysis: Analysis, part: Part, cells: list[int], column: str) -> Figure:
    """`column` is the history's `validation_dice` or `loss`."""
    label, scale = ("training loss", 1) if column == "loss" else ("validation Dice %", 100)
    figure, axes = panels(
        part.titled("Loss curves" if column == "loss" else "Learning curves"),
        len(cells),
        2.2,
        3 if len(cells) % 3 == 0 else 2,
    )
    styles = looks(analysis.name(cell, m) for cell in cells for m in analysis.methods(cell))
    values = analysis.results.history.group_by("trial", "step").agg(value=scale * pl.mean(column))
    by_trial = values.sort("step").partition_by("trial", as_dict=True)
    for axis, cell in zip(axes, cells, strict=True):
        for method in analysis.methods(cell):
            trials = analysis.costs.get((cell, method), {}).get("trials", [])
            for curve in (by_trial[trial,] for trial in trials if (trial,) in by_trial):
                look = styles[analysis.name(cell, method)]
                axis.plot(
                    curve["step"], curve["value"], lw=0.8, alpha=0.8, ms=3, markevery=[-1], **look
                )
        axis.set(title=folded(analysis.cells[cell].setting, 30), xlabel="step")
    axes[0].set_ylabel(label)
    add_key(figure, styles)
    return figure
