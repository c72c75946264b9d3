"""The answer in a few sentences, and what a reader must know before trusting a table."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.advice import advice
from capsbench.reporting.analysis import Analysis, Part, Score
from capsbench.reporting.comparison import BETTER, EQUIVALENT, MEAN, NO_INTERVAL, UNCLEAR, WORSE
from capsbench.reporting.notes import at_settings, empty_regions
from capsbench.reporting.tables import interval, lead, percent
from capsbench.reporting.wording import counted, listed, span


def findings(analysis: Analysis) -> list[str]:
    lines = [
        f"{part.name}: {sentence}" if part.name else sentence
        for part in analysis.parts
        for sentence in (
            *_answer(analysis, part),
            *_untrained(analysis, part),
            *_gaps(analysis, part),
            *_tuning_at_edges(analysis, part),
            *_identical_weights(analysis, part),
        )
    ]
    shown = (s for part in analysis.parts for s in _gains(analysis, part, analysis.metrics[0]))
    if count := sum(score["verdict"] == NO_INTERVAL for score in shown):
        cause = "an interval needs at least two folds and two test patients"
        lines.insert(0, f"No winner can be named in {counted(count, 'comparison')}: {cause}.")
    faults = analysis.results.folds["kernel_fault"].drop_nulls().unique(maintain_order=True)
    given = listed(t.method for cell in analysis.cells for t in cell.trials if t.params is None)
    if given:
        lines.append(
            f"The masks of {given} come from elsewhere, so capsbench cannot check that the test "
            "patients were kept out of their training."
        )
    lines += [*_transfer_frames(analysis), *(f"{warning}." for warning in analysis.plan.warnings)]
    return [*lines, *_cost(analysis), *(f"In some trials {fault}." for fault in faults)]


def _gains(analysis: Analysis, part: Part, metric: str) -> list[Score]:
    """Return the scores that have a gain: each class's, or their mean if no class is shown."""
    scores = [s for s in analysis.scores_of(part.cells, metric) if s["gain"] is not None]
    return [score for score in scores if score["class"] != MEAN] or scores


def _transfer_frames(analysis: Analysis) -> Iterator[str]:
    frames: dict[str, set[int]] = {}
    for cell in analysis.cells:
        splits = {t.split: t.role == "source" for t in cell.trials if t.params}
        sizes = {
            kind: max(
                (len(analysis.plan.splits[n].train) for n, k in splits.items() if k == kind),
                default=0,
            )
            for kind in (True, False)
        }
        if mode := cell.grid.get("transfer"):
            frames.setdefault(mode, set()).add(sizes[True] + sizes[False] * (mode != "zero_shot"))
    if len({frozenset(counts) for counts in frames.values()}) > 1:
        each = ", ".join(f"{mode.replace('_', '-')} on {span(n)}" for mode, n in frames.items())
        yield (
            f"The transfer modes trained on different numbers of frames ({each}), so a difference "
            "between them may come from the amount of data, and not only from its source."
        )


def _answer(analysis: Analysis, part: Part) -> Iterator[str]:
    gains = {metric: _gains(analysis, part, metric) for metric in analysis.metrics}
    if not any(gains.values()):
        return
    first, *others = (metric for metric, found in gains.items() if found)
    verdicts, metric = Counter(score["verdict"] for score in gains[first]), METRICS[first].title
    base = listed(analysis.name(score["cell"], score["baseline"]) for score in gains[first])
    sentences = [
        _clear(analysis, found, base, part.unit)
        for verdict in (BETTER, WORSE)
        if (found := [s for s in gains[first] if s["verdict"] == verdict])
    ]
    if equal := [score for score in gains[first] if score["verdict"] == EQUIVALENT]:
        rivals = list(
            dict.fromkeys(analysis.name(score["cell"], score["method"]) for score in equal)
        )
        sentences.append(
            f"{listed(rivals)} {'are' if rivals[1:] else 'is'} equivalent to {base}, within "
            f"{analysis.margin_words(part.unit, first)}, in {counted(len(equal), 'comparison')}."
        )
    if verdicts[UNCLEAR]:
        unclear = [score for score in gains[first] if score["verdict"] == UNCLEAR]
        others_named = listed(analysis.name(score["cell"], score["method"]) for score in unclear)
        count = f"{verdicts[UNCLEAR]:,} of {counted(len(gains[first]), 'comparison')}"
        between = "" if sentences else f" between {base} and {others_named}"
        sentences.append(f"No clear difference in {metric}{between} in {count}.")
        sentences += advice(analysis, unclear)
    if untested := [score for score in gains[first] if score["verdict"] == NO_INTERVAL]:
        most = max(untested, key=lambda score: abs(score["gain"]))
        sentences.append(
            f"Without a statistical test, the largest change in {metric} from {base} is "
            f"{percent(most['gain'])}, for "
            f"{analysis.name(most['cell'], most['method'])} on {most['class']}"
            f"{at_settings(analysis, [most['cell']])}."
        )
    names = {analysis.name(score["cell"], score["method"]) for score in gains[first]}
    who = f"{names.pop()} is" if len(names) == 1 else f"against {base} the others are"
    for other in others:
        tally = Counter(score["verdict"] for score in gains[other])
        if clear := " and ".join(f"{v} in {tally[v]:,}" for v in (BETTER, WORSE) if tally[v]):
            total = counted(len(gains[other]), "comparison")
            sentences.append(f"In {METRICS[other].title}, {who} {clear} of {total}.")
    yield " ".join(sentences)


def _clear(analysis: Analysis, scores: list[Score], base: str, unit: str) -> str:
    names = list(dict.fromkeys(analysis.name(score["cell"], score["method"]) for score in scores))
    most = max(scores, key=lambda score: abs(score["gain"]))
    whose = f" for {analysis.name(most['cell'], most['method'])}" * (len(names) > 1)
    return (
        f"{listed(names)} {'are' if names[1:] else 'is'} {most['verdict']} than {base} in "
        f"{METRICS[most['metric']].title} in {counted(len(scores), 'comparison')}: "
        f"{'the largest difference is ' * (len(scores) > 1)}{lead(most, unit)} "
        f"{unit if METRICS[most['metric']].is_distance else 'points'} (95% interval "
        f"{interval(most, unit)}; {percent(most['gain'])}){whose} on "
        f"{most['class']}{at_settings(analysis, [most['cell']])}."
    )


def _untrained(analysis: Analysis, part: Part) -> Iterator[str]:
    folds = analysis.folds_of(part)
    unchecked = pl.col("validation_dice").is_null() & pl.col("best_epoch").is_not_null()
    totals = dict(folds.group_by("method").agg(pl.n_unique("trial")).rows())
    for flag, words in (
        (
            pl.col("not_learned"),
            "has not learned {classes} in {where}, so it is not compared there.",
        ),
        (
            pl.col("still_improving"),
            "is still improving in {where}, so it is not compared there. Train longer, by "
            "raising train.steps or train.epochs.",
        ),
        (
            unchecked,
            "could not be checked for learning {classes} in {where}, because no validation frame "
            "shows that class.",
        ),
    ):
        found = folds.filter(flag).group_by("method", maintain_order=True)
        for method, cells, classes, trials in found.agg(
            "cell", "class", pl.n_unique("trial")
        ).rows():
            where = (
                f"{trials:,} of {counted(totals[method], 'trial')}{at_settings(analysis, cells)}"
            )
            trouble = words.format(classes=listed(classes), where=where)
            yield f"{analysis.name(cells[0], method)} {trouble}"


def _identical_weights(analysis: Analysis, part: Part) -> Iterator[str]:
    folds = analysis.folds_of(part)
    twins = (
        folds.drop_nulls("weights_hash")
        .unique(["cell", "trial"], maintain_order=True)
        .group_by("cell", "weights_hash", maintain_order=True)
        .agg(pl.col("method").unique(maintain_order=True))
        .filter(pl.col("method").list.len() > 1)
    )
    for names in dict.fromkeys(
        listed((analysis.name(cell, method) for method in methods), " and ")
        for cell, _, methods in twins.rows()
    ):
        yield (
            f"{names} ended with identical weights, so the setting in which they differ has no "
            "effect on training."
        )


def _tuning_at_edges(analysis: Analysis, part: Part) -> Iterator[str]:
    choices = [
        (analysis.name(cell, choice.method), choice.edges)
        for cell in part.cells
        for choice in analysis.cells[cell].choices
        if choice.method
    ]
    totals, found = Counter(method for method, _ in choices), dict[str, list[str]]()
    for (method, edge), count in Counter((m, e) for m, edges in choices for e in edges).items():
        found.setdefault(method, []).append(
            f"{edge} in {count:,} of {counted(totals[method], 'fold')}"
        )
    for method, edges in found.items():
        yield (
            f"Tuning of {method} chose {' and '.join(edges)}. A value beyond those tried may do "
            "better."
        )


def _gaps(analysis: Analysis, part: Part) -> Iterator[str]:
    """Trials that failed or are still to run, and structures that were missed."""
    open_trials = {
        trial.id: (analysis.name(cell, trial.method), trial.failure)
        for cell in part.cells
        for trial in analysis.cells[cell].trials
        if not trial.finished and trial.method in analysis.methods(cell)
    }
    for (method, cause), count in Counter(open_trials.values()).items():
        trials = counted(count, "trial")
        yield (
            f"{method} failed in {trials}: {cause}"
            if cause
            else f"{method} has {trials} still to run."
        )
    yield from empty_regions(analysis, part, "missed", "entirely missed or falsely found")


def _cost(analysis: Analysis) -> Iterator[str]:
    ratios: dict[tuple[str, str], list[float]] = {}
    for (cell, method), cost in sorted(analysis.costs.items()):
        base = analysis.baselines[cell] or method
        theirs = analysis.costs.get((cell, base), {}).get("seconds")
        if (
            analysis.cells[cell].varied == "method"
            and method != base
            and method in analysis.methods(cell)
            and theirs
            and cost["seconds"]
        ):
            ratios.setdefault((method, base), []).append(cost["seconds"] / theirs)
    if ratios:
        each = (f"{m} takes {median(r):,.1f} times as long as {b}" for (m, b), r in ratios.items())
        yield f"To train, {listed(each, '; ')}."
