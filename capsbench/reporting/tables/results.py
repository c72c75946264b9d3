"""The tables of scores, costs, trials and published values."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from capsbench.metrics.definitions import METRICS, metric_names
from capsbench.reporting.analysis.comparison import BETTER, MEAN, UNCLEAR, WORSE
from capsbench.reporting.analysis.statistics import LEVEL
from capsbench.reporting.analysis.study import Analysis, Part, Score
from capsbench.reporting.document import Bold, Row, Table
from capsbench.reporting.grouping import unique
from capsbench.reporting.wording import duration, joined, megabytes

HOLM_NOTE = (
    "* This interval excludes zero, but with this many comparisons that can happen by chance. The "
    "verdict allows for that, by Holm's correction."
)
_COSTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "missed": ("missed", "{:,}".format),
    "params": ("parameters", "{:,}".format),
    "trainable_params": ("trainable parameters", "{:,}".format),
    "frozen_params": ("frozen parameters", "{:,}".format),
    "seconds": ("training", duration),
    "peak_memory_mb": ("memory", megabytes),
    "inference_ms": ("inference", "{:,.1f} ms".format),
}


def gain_text(score: Score) -> str:
    return "" if score["gain"] is None else f"{score['gain']:+z.1%}"


def difference_text(score: Score, key: str = "difference") -> str:
    """In points, or in the distance's unit."""
    if score[key] is None:
        return ""
    return METRICS[score["metric"]].number(score[key], score["unit"], "+")


def interval_text(score: Score) -> str:
    low, high = difference_text(score, "difference_low"), difference_text(score, "difference_high")
    return joined(low, high, separator=" to ")


def mean_text(score: Score, marks: str = "") -> str:
    """Of one of `rival_scores`."""
    # Masks from elsewhere may be the same in every fold.
    text = METRICS[score["metric"]].mean_and_sd(score["mean"], score["sd"] or None, score["unit"])
    return Bold(text + marks) if score["is_best"] else text + marks


def _verdict_text(score: Score) -> str:
    verdict, p = score["verdict"], score["p_holm"]
    if verdict in (BETTER, WORSE):
        if p < 0.001:
            return f"{verdict}, p < 0.001"
        return f"{verdict}, p < 0.05" if round(p, 3) == LEVEL else f"{verdict}, p = {p:.3f}"
    if verdict == UNCLEAR and score["p"] < LEVEL:
        return f"{UNCLEAR}*"
    is_base = score["method"] == score["baseline"] and score["mean"] is not None
    return verdict or ("base" if is_base else "")


def rival_scores(analysis: Analysis, cell: int, class_name: str, metric: str) -> list[Score]:
    """Each method's score, with `is_best`. None is, unless all are trained on the same folds."""
    scores = [analysis.score(cell, method, class_name, metric) for method in analysis.methods(cell)]
    means = [score["mean"] for score in scores]
    folds = {score[key] for score in scores for key in ("folds", "shared_folds")} - {None}
    is_fair = None not in means and len(folds) == 1 and not any(s["fault"] for s in scores)
    if len(scores) < 2 or not is_fair:
        return [score | {"is_best": False} for score in scores]
    best = max(means) if METRICS[metric].higher_is_better else min(means)
    return [score | {"is_best": score["mean"] == best} for score in scores]


def score_rows(
    analysis: Analysis, part: Part, metric: str, means_only: bool = False
) -> Iterator[Row]:
    for cell in part.cells:
        classes = [name for name, _ in analysis.columns(cell, [metric])]
        for name in [analysis.summary_class(cell)] if means_only else classes:
            scores = rival_scores(analysis, cell, name, metric)
            if all(score["mean"] is None for score in scores):
                continue
            for score in scores:
                texts = [analysis.label(cell, score["method"]), mean_text(score)]
                texts += [difference_text(score), interval_text(score), gain_text(score)]
                ensemble = METRICS[metric].mean_and_sd(score["ensemble"], None, part.unit)
                texts += [_verdict_text(score), ensemble if analysis.ensembles else ""]
                yield Row(texts, joined(score["setting"], score["subject"]))


def _varied(analysis: Analysis, part: Part) -> str:
    return analysis.cells[part.cells[0]].varied


def score_table(analysis: Analysis, part: Part, metric: str, rows: list[Row]) -> Table:
    heading, unit = METRICS[metric].heading(part.unit), METRICS[metric].difference_unit(part.unit)
    header = [_varied(analysis, part), heading, unit, "95% interval", "gain", "verdict", "ensemble"]
    note = HOLM_NOTE if any(f"{UNCLEAR}*" in row.texts[1:] for row in rows) else ""
    filled = [i for i in (6, 2, 3, 4, 5) if any(row.texts[i] for row in rows)]
    return Table(part.titled(heading), header, rows, "lrrrrlr", note=note).select([0, 1, *filled])


def cost_table(analysis: Analysis, part: Part) -> Table:
    shown = [(cell, method) for cell in part.cells for method in analysis.methods(cell)]
    any_frozen = any(analysis.costs[key]["frozen_params"] for key in shown)
    hidden = ["params"] if any_frozen else ["trainable_params", "frozen_params"]
    columns = {key: column for key, column in _COSTS.items() if key not in hidden}
    rows = []
    for cell, method in shown:
        cost = analysis.costs[cell, method]
        trials = [f"{cost['finished']}/{cost['planned']}", str(cost["failed"])]
        costs = ["-" if cost[k] is None else words(cost[k]) for k, (_, words) in columns.items()]
        texts = [analysis.label(cell, method), *trials, *costs]
        rows.append(Row(texts, analysis.cells[cell].setting))
    header = [_varied(analysis, part), "done", "failed", *(name for name, _ in columns.values())]
    return Table(part.titled("Trials and cost"), header, rows, "l".ljust(len(header), "r"))


def trial_table(analysis: Analysis, part: Part) -> Table:
    rows = []
    for cell in part.cells:
        for trial in analysis.cells[cell].trials:
            label = analysis.label(cell, trial.method)
            name = joined(
                f"teacher of {label}" if trial.role == "teacher" else label, trial.candidate
            )
            state = "failed" if trial.failure else "to run"
            if trial.finished:
                state = "finished"
            texts = [name, str(trial.fold), str(trial.seed), trial.role, state, trial.id]
            rows.append(Row(texts, analysis.cells[cell].setting))
    header = [_varied(analysis, part), "fold", "seed", "role", "state", "trial"]
    return Table(part.titled("Trials"), header, rows, "lrrlll", is_appendix=True)


def published_table(analysis: Analysis, part: Part) -> Table | None:
    """The paper's values for the same networks, if the study names any."""
    values = {
        (cell, name, value.class_name, value.metric): value
        for cell in part.cells
        for name, method in analysis.cells[cell].methods.items()
        for value in method.published or []
        if (value.class_name, value.metric) in analysis.columns(cell, analysis.metrics)
    }
    if not values:
        return None
    units = {m: v.unit or "" for m in analysis.metrics for v in values.values() if v.metric == m}

    def rows_of(cell: int, method: str, name: str) -> Iterator[list[str]]:
        """The published values, and below them the differences that can be given."""
        published, differences = dict.fromkeys(units, "-"), {}
        for metric, unit in units.items():
            if value := values.get((cell, method, name, metric)):
                published[metric] = METRICS[metric].mean_and_sd(value.mean, value.sd, unit)
                ours = analysis.score(cell, method, name, metric)["mean"]
                if ours is not None and not part.tags and value.unit in (None, part.unit):
                    differences[metric] = METRICS[metric].number(ours - value.mean, part.unit, "+")
        yield [analysis.label(cell, method), *published.values()]
        if differences:
            yield ["ours minus published", *(differences.get(metric, "-") for metric in units)]

    rows = []
    for cell in unique(cell for cell, *_ in values):
        for name in unique(name for name, _ in analysis.columns(cell, list(units)) if name != MEAN):
            lines = [line for m in analysis.methods(cell) for line in rows_of(cell, m, name)]
            for index, texts in enumerate(lines):
                rows.append(Row(["" if index else name, *texts], analysis.cells[cell].setting))
    headings = [f"published {METRICS[metric].heading(unit)}" for metric, unit in units.items()]
    header = ["class", _varied(analysis, part), *headings]
    caption = joined(part.name, "Published values", separator=": ")
    return Table(caption, header, rows, "ll".ljust(len(header), "r"))


def means_table(scores: pl.DataFrame, frames: int, noun: str) -> Table:
    """For `capsbench score`, whose data has that many frames."""
    metrics, unit = metric_names(needs_ivus=False), scores["unit"][0]
    means = scores.group_by("class", maintain_order=True).agg(pl.mean(*metrics), pl.sum("missed"))
    rows = []
    for row in means.rows(named=True):
        texts = [METRICS[metric].mean_and_sd(row[metric], None, unit) for metric in metrics]
        rows.append(Row([row["class"], *texts, str(row["missed"])]))
    caption = (
        f"Means over the {scores['frame'].n_unique():,} of the data's {frames:,} "
        f"{scores['origin'][0]} {noun}s that have a mask"
    )
    header = ["class", *(METRICS[metric].heading(unit) for metric in metrics), "missed"]
    return Table(caption, header, rows, "l".ljust(len(header), "r"))
