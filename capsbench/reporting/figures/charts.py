"""Scarcity curves, forest plots, learning curves and differences by patient."""

from collections.abc import Callable

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.comparison import BETTER, EQUIVALENT, KEYS, WORSE, paired
from capsbench.reporting.analysis.scarcity import Curve
from capsbench.reporting.analysis.study import Analysis, Part, Score
from capsbench.reporting.figures.style import COLOURS, add_key, folded, looks, panels, styled
from capsbench.reporting.grouping import grouped
from capsbench.reporting.wording import joined

LINE_INCHES = 0.2


@styled()
def scarcity(part: Part, curves: list[Curve], names: dict[str, str]) -> Figure:
    """`names` has the lines to draw, each with its label."""
    heading, scale = curves[0].metric.heading(part.unit), curves[0].metric.scale
    figure, axes = panels(part.titled(f"{heading} by training images"), len(curves), 2.6)
    styles = looks(names)
    for axis, curve in zip(axes, curves, strict=True):
        lines = {name: line for name, line in curve.lines.items() if name in names}
        for index, (method, line) in enumerate(lines.items()):
            # Side by side, so that the intervals do not hide each other.
            x = np.array(list(line)) * 1.035 ** (index - (len(lines) - 1) / 2)
            y = scale * np.array([score["mean"] for score in line.values()])
            margins = [scale * (score["margin"] or 0) for score in line.values()]
            axis.errorbar(x, y, margins, elinewidth=0.8, **styles[method])
            untrained = [bool(score["fault"]) for score in line.values()]
            axis.plot(x[untrained], y[untrained], ls="", mfc="white", zorder=3, **styles[method])
        axis.set(xscale="log", title=folded(curve.title, 45), xlabel="images", ylabel=heading)
        axis.set_xticks(curve.sizes, map(str, curve.sizes))
        axis.minorticks_off()
        if curve.metric.higher_is_better:
            axis.set_ylim(np.clip(axis.get_ylim(), -2, 102).tolist())
    add_key(figure, {names[name]: look for name, look in styles.items()})
    return figure


def _comparisons(
    title: str, xlabel: str, scores: list[Score], draw: Callable[[Axes, float, Score], None]
) -> Figure:
    """A panel for each class. In it, `draw` fills a line for each method and setting."""
    by_class = grouped(scores, lambda score: score["subject"])
    lines = {(s["cell"], s["method"]): folded(joined(s["name"], s["setting"]), 34) for s in scores}
    heights = np.array([1 + 0.65 * name.count("\n") for name in lines.values()])
    places = dict(zip(lines, heights.cumsum() - heights / 2, strict=True))
    columns = 3 if len(by_class) == 3 else 2
    figure, axes = panels(title, len(by_class), 0.8 + LINE_INCHES * heights.sum(), columns)
    for number, (axis, subject) in enumerate(zip(axes, by_class, strict=True)):
        axis.axvline(0, color="#777777", linewidth=0.8)
        axis.set(
            title=folded(subject, 30),
            xlabel=folded(xlabel, 70 // columns),
            ylim=(heights.sum(), 0),
        )
        axis.set_yticks(list(places.values()), lines.values())
        axis.tick_params(labelleft=number % columns == 0)
        for score in by_class[subject]:
            line = places[score["cell"], score["method"]]
            if score["gain"] is not None:
                draw(axis, line, score)
                continue
            reason = axis.text(0.5, line, score["verdict"] or "no shared fold", color="#555555")
            reason.set(transform=axis.get_yaxis_transform(), ha="center", va="center")
            reason.set_backgroundcolor("white")
    return figure


@styled()
def forest(analysis: Analysis, part: Part, scores: list[Score]) -> Figure:
    metric = METRICS[scores[0]["metric"]]

    def draw(axis: Axes, line: float, score: Score) -> None:
        difference, high = score["difference"], score["difference_high"]
        margin = 0 if high is None else metric.scale * (high - difference)
        fill = COLOURS[0] if score["verdict"] in (BETTER, WORSE, EQUIVALENT) else "white"
        x = metric.scale * difference
        axis.errorbar(x, line, xerr=margin, fmt="o", color=COLOURS[0], mfc=fill)

    title = part.titled(f"{metric.title} against {analysis.baseline_names(part.cells)}")
    return _comparisons(title, f"improvement, {metric.difference_unit(part.unit)}", scores, draw)


@styled()
def patients(analysis: Analysis, part: Part, scores: list[Score]) -> Figure:
    metric = METRICS[scores[0]["metric"]]
    parts = analysis.fold_parts.filter(pl.col("cell").is_in(part.cells), metric=scores[0]["metric"])
    by_patient = paired(parts).group_by(*KEYS, "patient", maintain_order=True)
    differences = by_patient.agg(value=metric.scale * pl.mean("patient_value")).drop_nulls()

    def draw(axis: Axes, line: float, score: Score) -> None:
        values = differences.filter(**{key: score[key] for key in KEYS})["value"]
        offsets = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
        axis.plot(values, line + offsets, "o", color=COLOURS[0], ms=3.5, alpha=0.6, mew=0)

    title = part.titled(f"{metric.title} against {analysis.baseline_names(part.cells)}, by patient")
    return _comparisons(title, f"improvement, {metric.difference_unit(part.unit)}", scores, draw)


@styled()
def learning(
    analysis: Analysis, part: Part, cells: list[int], column: str, names: dict[str, str]
) -> Figure:
    """`column` is the history's `validation_dice` or `loss`. `names` is as for `scarcity`."""
    title, label, scale = "Learning curves", "validation Dice %", 100
    if column == "loss":
        title, label, scale = "Loss curves", "training loss", 1
    figure, axes = panels(part.titled(title), len(cells), 2.2, 3 if len(cells) % 3 == 0 else 2)
    styles = looks(names)
    values = analysis.results.history.group_by("trial", "step").agg(value=scale * pl.mean(column))
    by_trial = values.sort("step").partition_by("trial", as_dict=True)
    for axis, cell in zip(axes, cells, strict=True):
        for method in analysis.methods(cell):
            look = styles.get(analysis.name(cell, method), {})
            for trial in analysis.costs[cell, method]["trials"] if look else ():
                if (curve := by_trial.get((trial,))) is not None:
                    x, y = curve["step"], curve["value"]
                    axis.plot(x, y, lw=0.8, alpha=0.8, ms=3, markevery=[-1], **look)
        axis.set(title=folded(analysis.cells[cell].setting, 30), xlabel="step")
    axes[0].set_ylabel(label)
    add_key(figure, {names[name]: look for name, look in styles.items()})
    return figure
