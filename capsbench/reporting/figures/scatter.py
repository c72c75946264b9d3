"""Accuracy against cost, Bland-Altman plots, and how much each tuned setting mattered."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.agreement import Agreement
from capsbench.reporting.analysis.importance import importances, scored_candidates
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.reporting.figures.style import COLOURS, add_key, folded, looks, panels, styled
from capsbench.reporting.grouping import unique
from capsbench.reporting.wording import FOLD_NOUNS, joined, with_prefix

COST_AXES = {
    "params": "parameters",
    "flop": "FLOPs for one {noun}",
    "seconds": "training, s",
    "inference_ms": "prediction of one {noun}, ms",
}
# Further dots are drawn as pixels, which keeps a PDF small.
MOST_VECTOR_DOTS = 500


def _use_log_scale(axis: Axes) -> None:
    """With plain labels, since the usual ones need mathematical text."""
    axis.set_xscale("log")
    low, high = axis.get_xlim()
    if high / low < 3:
        # From zero, so that a small difference looks small.
        axis.set(xscale="linear", xlim=(0, 1.1 * high))
        axis.locator_params("x", nbins=4)
    else:
        steps = (1, 2, 5) if high / low < 20 else (1, 3) if high / low < 200 else (1,)
        axis.xaxis.set_major_locator(LogLocator(subs=steps))
    axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: with_prefix(value)))
    axis.xaxis.set_minor_formatter(NullFormatter())


@styled()
def cost(analysis: Analysis, part: Part, cell: int) -> Figure:
    name, subject = analysis.metrics[0], analysis.summary_class(cell)
    metric, noun = METRICS[name], analysis.plan.data[analysis.cells[cell].data].noun
    scores = [analysis.score(cell, method, subject, name) for method in analysis.methods(cell)]
    scores = [
        s for s in scores if s["mean"] is not None and analysis.costs[cell, s["method"]]["seconds"]
    ]
    keys = [k for k in COST_AXES if any(analysis.costs[cell, s["method"]][k] for s in scores)]
    title = joined(
        f"{metric.title} against cost", scores[0]["subject"], analysis.cells[cell].setting
    )
    figure, axes = panels(part.titled(title), len(keys), 2.3)
    styles = looks(score["method"] for score in scores)
    for axis, key in zip(axes, keys, strict=True):
        for score in scores:
            if x := analysis.costs[cell, score["method"]][key]:
                y, margin = metric.scale * score["mean"], metric.scale * (score["sd"] or 0)
                fill = "white" if score["fault"] else None
                axis.errorbar(x, y, margin, elinewidth=0.8, mfc=fill, **styles[score["method"]])
        axis.set(xlabel=COST_AXES[key].format(noun=noun), ylabel=metric.heading(part.unit))
        _use_log_scale(axis)
    add_key(
        figure, {analysis.marked_name(cell, m): look | {"ls": ""} for m, look in styles.items()}
    )
    return figure


@styled()
def bland_altman(analysis: Analysis, part: Part, found: Sequence[Agreement]) -> Figure:
    """A row for each method, and a column for each subject, whose panels share their axes."""
    cell, methods = found[0].cell, unique(each.method for each in found)
    subjects = unique(each.subject for each in found)
    title = part.titled(joined("Bland-Altman plots", analysis.cells[cell].setting))
    figure, axes = panels(title, len(methods) * len(subjects), 1.9, len(subjects))
    for each in found:
        column = subjects.index(each.subject)
        axis = axes[methods.index(each.method) * len(subjects) + column]
        if axis is not axes[column]:
            axis.sharex(axes[column])
            axis.sharey(axes[column])
        means, differences = (each.predicted + each.true) / 2, each.predicted - each.true
        is_dense = len(means) > MOST_VECTOR_DOTS
        axis.plot(
            means, differences, "o", color=COLOURS[0], ms=3, alpha=0.5, mew=0, rasterized=is_dense
        )
        axis.axhline(0, color="#BBBBBB", linewidth=0.6)
        axis.axhline(each.bias, color=COLOURS[5], linewidth=1)
        for limit in each.limits:
            axis.axhline(limit, color=COLOURS[5], linewidth=1, linestyle="--")
        width = 64 // len(subjects)
        axis.set_title(folded(analysis.marked_name(cell, each.method), width))
        axis.set_xlabel(folded(f"{each.subject}, {each.unit}", width + 3))
        axis.set_ylabel("" if column else "predicted - true")
        axis.locator_params("x", nbins=4)
    lines = {"bias": "-", "95% limits of agreement": "--"}
    add_key(figure, {name: {"color": COLOURS[5], "ls": style} for name, style in lines.items()})
    return figure


@styled()
def search(analysis: Analysis, part: Part, number: int, method: str) -> Figure:
    cell = analysis.cells[number]
    tried, shares = scored_candidates(cell, method), importances(cell, method)
    title = joined(f"What mattered in tuning {analysis.name(number, method)}", cell.setting)
    count = len(shares) + 1
    figure, (bars, *axes) = panels(part.titled(title), count, 2.1, 2 if count in (2, 4) else 3)
    keys = sorted(shares, key=shares.__getitem__, reverse=True)
    bars.barh(range(len(keys)), [100 * shares[key] for key in keys], color=COLOURS[0])
    bars.set_yticks(range(len(keys)), [folded(key.rpartition(".")[2], 20) for key in keys])
    bars.set(xlabel="importance, %", xlim=(0, 100), ylim=(len(keys) - 0.5, -0.5))
    folds = {each.fold: f"{FOLD_NOUNS[cell.design]} {each.fold}" for each in tried}
    styles = looks(folds.values())
    for look in styles.values():
        look.update(ls="", ms=4)
    styles["chosen"] = {"color": "black", "marker": "o", "ls": "", "ms": 9, "mfc": "none"}
    for axis, key in zip(axes, keys, strict=True):
        limits = cell.methods[method].searched.get(key)
        order = sorted({each.values[key] for each in tried}, key=lambda v: (isinstance(v, str), v))
        for each in tried:
            x = each.values[key] if limits else order.index(each.values[key])
            y = 100 * (each.first_dice or 0)
            axis.plot(x, y, **styles[folds[each.fold]])
            if each.state == "chosen":
                axis.plot(x, y, **styles["chosen"])
        axis.set(xlabel=folded(key, 28), ylabel="validation Dice %")
        axis.margins(0.1)
        if not limits:
            axis.set_xticks(range(len(order)), [folded(str(value), 10) for value in order])
        elif limits.is_log:
            _use_log_scale(axis)
    add_key(figure, styles)
    return figure
