"""The answer in a few sentences, and what a reader must know before trusting a table."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.advice import advice
from capsbench.reporting.analysis.comparison import (
    BETTER,
    EQUIVALENT,
    MEAN,
    NO_INTERVAL,
    UNCLEAR,
    WORSE,
)
from capsbench.reporting.analysis.study import Analysis, Part, Score
from capsbench.reporting.grouping import grouped, unique
from capsbench.reporting.tables.results import difference_text, gain_text, interval_text
from capsbench.reporting.tables.tuning import setting_at_edge
from capsbench.reporting.text.notes import empty_regions
from capsbench.reporting.wording import at_settings, counted, joined, listed, span

# By the flag in folds.parquet that they are about.
_TRAINING_FAULTS = {
    "not_learned": "has not learned {classes} in {where}. Its scores there are shown, but get no "
    "verdict.",
    "still_improving": "is still improving in {where}. Its scores there are shown, but "
    "get no verdict. Train longer, by raising train.steps or train.epochs.",
    "unchecked": "could not be checked for learning {classes} in {where}, because no validation "
    "frame shows that class.",
}


def findings(analysis: Analysis) -> Iterator[str]:
    gains = [s for part in analysis.parts for s in _gains(analysis, part, analysis.metrics[0])]
    if count := sum(score["verdict"] == NO_INTERVAL for score in gains):
        cause = "an interval needs at least two folds and two test patients"
        yield f"No winner can be named in {counted(count, 'comparison')}: {cause}."
    for part in analysis.parts:
        for sentence in _part_findings(analysis, part):
            yield joined(part.name, sentence, separator=": ")
    if outside := listed(
        t.method for _, t in analysis.plan.entries() if "predictions" in t.settings
    ):
        yield (
            f"The masks of {outside} come from elsewhere, so capsbench cannot check that the test "
            "patients were kept out of their training."
        )
    yield from _transfer_frames(analysis)
    yield from (f"{warning}." for warning in analysis.plan.warnings)
    yield from _training_times(analysis)
    for fault in unique(analysis.results.folds["kernel_fault"].drop_nulls()):
        yield f"In some trials {fault}."


def _part_findings(analysis: Analysis, part: Part) -> Iterator[str]:
    folds = analysis.folds_of(part)
    if answer := " ".join(_answer(analysis, part)):
        yield answer
    yield from _untrained(analysis, folds)
    yield from _unfinished(analysis, part)
    yield from empty_regions(analysis, folds, "missed", "entirely missed or falsely found")
    yield from _tuning_at_edges(analysis, part)
    yield from _identical_weights(analysis, folds)


def _gains(analysis: Analysis, part: Part, metric: str) -> list[Score]:
    """Return the scores that have a gain: each class's, or their mean if no class is shown."""
    scores = [s for s in analysis.scores(part.cells, metric) if s["gain"] is not None]
    return [score for score in scores if score["class"] != MEAN] or scores


def _names(scores: list[Score]) -> list[str]:
    return unique(score["name"] for score in scores)


def _names_are(scores: list[Score]) -> str:
    names = _names(scores)
    return f"{listed(names)} are" if len(names) > 1 else f"{names[0]} is"


def _largest_gain(scores: list[Score]) -> Score:
    return max(scores, key=lambda score: abs(score["gain"]))


def _answer(analysis: Analysis, part: Part) -> Iterator[str]:
    """The verdicts of the first metric that has any, and then a count for each other metric."""
    by_metric = [gains for m in analysis.metrics if (gains := _gains(analysis, part, m))]
    if not by_metric:
        return
    gains, metric = by_metric[0], by_metric[0][0]["metric"]
    title, verdicts = METRICS[metric].title, grouped(gains, lambda score: score["verdict"])
    base = listed(analysis.name(score["cell"], score["baseline"]) for score in gains)
    yield from (_clear(verdicts[v], base) for v in (BETTER, WORSE) if v in verdicts)
    if equal := verdicts.get(EQUIVALENT):
        yield (
            f"{_names_are(equal)} equivalent to {base}, within "
            f"{analysis.margin_words(part.unit, [metric])}, in {counted(len(equal), 'comparison')}."
        )
    if unclear := verdicts.get(UNCLEAR):
        is_first_sentence = verdicts.keys().isdisjoint([BETTER, WORSE, EQUIVALENT])
        between = f" between {base} and {listed(_names(unclear))}" if is_first_sentence else ""
        count = f"{len(unclear):,} of {counted(len(gains), 'comparison')}"
        yield f"No clear difference in {title}{between} in {count}."
        yield advice(analysis, unclear)
    if untested := verdicts.get(NO_INTERVAL):
        most = _largest_gain(untested)
        yield (
            f"Without a statistical test, the largest change in {title} from {base} is "
            f"{gain_text(most)}, for {most['name']} on {most['subject']}"
            f"{at_settings([most['setting']])}."
        )
    rivals = f"against {base} the others are" if len(_names(gains)) > 1 else _names_are(gains)
    for others in by_metric[1:]:
        tally = Counter(score["verdict"] for score in others)
        if clear := " and ".join(f"{v} in {tally[v]:,}" for v in (BETTER, WORSE) if tally[v]):
            total = counted(len(others), "comparison")
            yield f"In {METRICS[others[0]['metric']].title}, {rivals} {clear} of {total}."


def _clear(scores: list[Score], base: str) -> str:
    most = _largest_gain(scores)
    metric = METRICS[most["metric"]]
    size = f"{difference_text(most)} {metric.difference_unit(most['unit'])}"
    if len(scores) > 1:
        size = f"the largest difference is {size}"
    whose = f" for {most['name']}" if len(_names(scores)) > 1 else ""
    return (
        f"{_names_are(scores)} {most['verdict']} than {base} in {metric.title} in "
        f"{counted(len(scores), 'comparison')}: {size} (95% interval {interval_text(most)}; "
        f"{gain_text(most)}){whose} on {most['subject']}{at_settings([most['setting']])}."
    )


def _untrained(analysis: Analysis, folds: pl.DataFrame) -> Iterator[str]:
    regions = [name for data in analysis.plan.data.values() for name in data.regions]
    folds = folds.with_columns(
        unchecked=pl.col("validation_dice").is_null()
        & pl.col("best_epoch").is_not_null()
        & ~pl.col("class").is_in(regions),
        total=pl.n_unique("trial").over("method"),
    )
    for flag, words in _TRAINING_FAULTS.items():
        flagged = folds.filter(flag).group_by("method", "total", maintain_order=True)
        rows = flagged.agg("cell", "class", pl.n_unique("trial")).rows()
        for method, total, cells, classes, count in rows:
            settings = at_settings(analysis.cells[cell].setting for cell in cells)
            where = f"{count:,} of {counted(total, 'trial')}{settings}"
            fault = words.format(classes=listed(classes), where=where)
            yield f"{analysis.name(cells[0], method)} {fault}"


def _unfinished(analysis: Analysis, part: Part) -> Iterator[str]:
    trials = {
        trial.id: (analysis.name(cell, trial.method), trial.failure)
        for cell in part.cells
        for trial in analysis.cells[cell].trials
        if not trial.finished and trial.method in analysis.methods(cell)
    }
    for (method, failure), count in Counter(trials.values()).items():
        if failure:
            yield f"{method} failed in {counted(count, 'trial')}: {failure}"
        else:
            yield f"{method} has {counted(count, 'trial')} still to run."


def _tuning_at_edges(analysis: Analysis, part: Part) -> Iterator[str]:
    at_edges: dict[str, list[str]] = {}
    for cell in (cell for cell in part.cells if not analysis.cells[cell].further_test):
        for choice in analysis.cells[cell].choices:
            if choice.method in analysis.methods(cell) and choice.edges:
                at_edges.setdefault(analysis.name(cell, choice.method), []).extend(choice.edges)
    for name, edges in at_edges.items():
        yield (
            f"Tuning of {name} reached the end of the values tried for "
            f"{listed(map(setting_at_edge, edges))}. Going further may do better."
        )


def _identical_weights(analysis: Analysis, folds: pl.DataFrame) -> Iterator[str]:
    twins = (
        folds.drop_nulls("weights_hash")
        .unique(["cell", "trial"], maintain_order=True)
        .group_by("cell", "weights_hash", maintain_order=True)
        .agg(pl.col("method").unique(maintain_order=True))
        .filter(pl.col("method").list.len() > 1)
    )
    for names in unique(
        listed((analysis.name(cell, method) for method in methods), " and ")
        for cell, _, methods in twins.rows()
    ):
        yield (
            f"{names} ended with identical weights, so the setting in which they differ has no "
            "effect on training."
        )


def _transfer_frames(analysis: Analysis) -> Iterator[str]:
    frames: dict[str, set[int]] = {}
    for cell in analysis.cells:
        if mode := cell.grid.get("transfer"):
            source, target = [0], [0]
            for trial in cell.trials:
                if trial.params and trial.role != "teacher":
                    sizes = source if trial.role == "source" else target
                    sizes.append(len(analysis.plan.splits[trial.split].train))
            total = max(source) if mode == "zero_shot" else max(source) + max(target)
            frames.setdefault(mode, set()).add(total)
    if len({frozenset(counts) for counts in frames.values()}) > 1:
        each = ", ".join(f"{mode.replace('_', '-')} on {span(n)}" for mode, n in frames.items())
        yield (
            f"The transfer modes trained on different numbers of frames ({each}), so a difference "
            "between them may come from the amount of data, and not only from its source."
        )


def _training_times(analysis: Analysis) -> Iterator[str]:
    ratios: dict[tuple[str, str], list[float]] = {}
    for cell, base in enumerate(analysis.baselines):
        if not base or analysis.cells[cell].varied != "method":
            continue
        seconds = {m: analysis.costs[cell, m]["seconds"] for m in analysis.methods(cell)}
        for method in sorted(seconds.keys() - {base}):
            if seconds[method] and seconds[base]:
                ratios.setdefault((method, base), []).append(seconds[method] / seconds[base])
    if ratios:
        each = (f"{m} takes {median(r):,.1f} times as long as {b}" for (m, b), r in ratios.items())
        yield f"To train, {listed(each, '; ')}."
