"""A plan in words: its data, splits, training settings, and what was chosen on validation data."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from capsbench.config.labels import value_words
from capsbench.config.tuning import EARLY_SHARE
from capsbench.models.tool import USUAL_EPOCHS, USUAL_STEPS
from capsbench.reporting.analysis.designs import shared_training
from capsbench.reporting.grouping import grouped, unique
from capsbench.reporting.wording import FOLD_NOUNS, counted, range_words, span
from capsbench.store.plan import Comparison, Plan, PlannedTrial
from capsbench.training.settings import Train

_TOLD_ELSEWHERE = ("epochs", "steps", "size", "seed", "checkpoint_seconds", "stall_seconds")


def study_lines(plan: Plan) -> Iterator[str]:
    for name, data in plan.data.items():
        frames = counted(data.frames, f"{data.origin} {data.noun}")
        yield f"Data: {name}, {frames} of {counted(data.patients, 'patient')}."
    trials = [trial for _, trial in plan.distinct().values()]
    if recipes := unique(trial.recipe for trial in trials if trial.params):
        yield f"Recipe: {' and '.join(recipes)}."
    finished = sum(trial.finished for trial in trials)
    failed = sum(trial.failure is not None for trial in trials)
    progress = f"{finished:,} of {len(trials):,} finished, {failed:,} failed"
    if plan.later_trials:
        progress += f"; up to {plan.later_trials:,} more depend on their results"
    yield f"Trials: {progress}."
    if plan.overrides:
        yield f"Overrides: {' '.join(plan.overrides)}."
    if plan.note:
        yield plan.note


def cell_lines(plan: Plan, cell: Comparison) -> Iterator[str]:
    trials = [trial for trial in cell.trials if trial.evaluation]
    trained = [trial for trial in trials if trial.params is not None]
    frames = _frames(plan, trials, "train", "validation", "test")
    yield f"{plan.data[cell.data].noun.title()}s (patients): {frames}."
    repeats = counted(len({trial.fold for trial in trials}), FOLD_NOUNS[cell.design])
    if (seeds := len({trial.seed for trial in trained})) > 1:
        repeats += f" x {seeds} seeds"
    yield f"{repeats} of {_budget(trained) if trained else 'masks from another program'}."
    yield from _unlabelled_lines(plan, cell, trials)
    tools = {t.method: t.settings["method"] for t in trials if t.params is None and t.steps}
    for method, tool in tools.items():
        yield (
            f"{cell.label(method)} is nnU-Net {tool['version']} ({tool['configuration']}), trained "
            f"for {counted(tool['epochs'], 'epoch')} of {counted(tool['steps_per_epoch'], 'step')}"
            f". Its own default is {USUAL_EPOCHS:,} epochs of {USUAL_STEPS}."
        )
    if sources := [trial for trial in cell.trials if trial.role == "source"]:
        yield f"Source: {_frames(plan, sources, 'train', 'validation')}; {_budget(sources)}."
    if cell.design == "draws" and (shared := shared_training(plan, cell)):
        yield (
            f"There are too few patients for separate draws, so two draws share {shared:.0%} of "
            "their training patients on average."
        )
    if cell.untested_patients:
        patients = counted(cell.untested_patients, "patient")
        yield f"Not tested, since the networks may have trained on them: {patients}."
    if cell.withheld_patients:
        yield (
            "Kept out of the source's training, because the target validates or tests on them: "
            f"up to {counted(cell.withheld_patients, 'patient')} per fold."
        )
    published = [m.published for m in cell.methods.values() if m.published is not None]
    if published and not any(published):
        yield (
            "The paper's tables that the study names have no value for these networks at this "
            "number of frames."
        )


def _unlabelled_lines(plan: Plan, cell: Comparison, trials: list[PlannedTrial]) -> Iterator[str]:
    if learners := [trial for trial in trials if trial.unlabelled]:
        ways = unique(
            cell.label(t.method) + (f" (teacher {t.teacher})" if t.teacher else "")
            for t in learners
        )
        counts = _frames(plan, learners, "unlabelled").removeprefix("unlabelled ")
        noun = plan.data[cell.data].noun
        yield f"Unlabelled {noun}s (patients): {counts}, for {', '.join(ways)}."


def _frames(plan: Plan, trials: list[PlannedTrial], *parts: str) -> str:
    splits = [vars(plan.splits[number]) for number in {trial.split for trial in trials}]
    return ", ".join(
        f"{part} {span(len(split[part]) for split in splits)} "
        f"({span(len(set(split[part].values())) for split in splits)})"
        for part in parts
    )


def _budget(trials: list[PlannedTrial]) -> str:
    shapes = [t.size if isinstance(t.size, tuple) else (t.size, t.size) for t in trials]
    sizes = (
        " x ".join(map(span, zip(*alike, strict=True))) for alike in grouped(shapes, len).values()
    )
    return f"{span(trial.steps for trial in trials)} steps at {' or '.join(sizes)}"


def search_lines(cell: Comparison) -> Iterator[str]:
    for name, method in cell.methods.items():
        if method.searched:
            ranges = (f"{k} {range_words(r)}" if r else k for k, r in method.searched.items())
            trials, finalists = method.search_counts
            yield (
                f"Search for {cell.label(name)}: {', '.join(ranges)}. In each "
                f"{FOLD_NOUNS[cell.design]}, {trials:,} candidates train for {EARLY_SHARE:.0%} of "
                f"the steps. The first, and the best {finalists:,} of the others, train in full."
            )


def chosen_lines(cell: Comparison) -> Iterator[str]:
    """Each setting that was chosen from the training data, and why."""
    choices = [
        (pair, name) for name, m in cell.methods.items() for pair in (m.chosen or {}).items()
    ]
    everyone = [name for name, method in cell.methods.items() if method.chosen is not None]
    for (key, reason), rows in grouped(choices, lambda row: row[0]).items():
        names = [name for _, name in rows]
        whose = "" if names == everyone else f" for {_labels(cell, names)}"
        yield f"Chosen from the data{whose}: {key} {reason}."


def parameter_line(cell: Comparison) -> str:
    networks = [t for t in cell.trials if t.params is not None and t.role != "teacher"]
    by_label = grouped(networks, lambda trial: cell.label(trial.method))
    if len(by_label) > 1 and len({(t.params, t.frozen_params) for t in networks}) == 1:
        by_label = {"each": networks}
    sizes = []
    for label, trials in by_label.items():
        size = span((trial.params or 0) - trial.frozen_params for trial in trials)
        if any(trial.frozen_params for trial in trials):
            size += f" trainable and {span(trial.frozen_params for trial in trials)} frozen"
        sizes.append(f"{size} for {label}")
    return f"Parameters: {'; '.join(sizes) or 'none'}."


def training_lines(cell: Comparison) -> Iterator[str]:
    """What all the methods share, and then how each differs. What is off is left out.

    Like the choices from the data, these are the settings of the first fold.
    """
    networks = [trial for trial in cell.trials if trial.evaluation and trial.params]
    folds = grouped(networks, lambda trial: (trial.method, trial.candidate))
    candidates = {key: _settings(trials[0]) for key, trials in folds.items()}
    for (method, _), settings in candidates.items():
        searched = (key.removeprefix("train.") for key in cell.methods[method].searched)
        settings.update({key: "searched" for key in searched if key in settings})
    everyone = list(candidates.values())
    keys = unique(key for settings in everyone for key in settings)
    shared = [key for key in keys if all(s.get(key) == everyone[0].get(key) for s in everyone)]
    if shared:
        yield f"Training: {_settings_words(shared, everyone)}."
    differing = [key for key in keys if key not in shared]
    differences = {
        method: _settings_words(differing, [candidates[name] for name in names])
        for method, names in grouped(candidates, lambda key: key[0]).items()
    }
    for words, methods in grouped(differences, lambda method: differences[method]).items():
        if words:
            yield f"Training of {_labels(cell, methods)}: {words}."


def _labels(cell: Comparison, methods: list[str]) -> str:
    *others, last = map(cell.label, methods)
    return f"{', '.join(others)} and {last}" if others else last


def _settings(trial: PlannedTrial) -> dict[str, Any]:
    """Under the keys that a study file has for them."""
    method, stored = trial.settings["method"], trial.settings["train"]
    train = dict(vars(Train.of(stored)))
    custom = stored.get("augment", {}).get("custom") or {}
    augment = vars(train.pop("augment")) | {"custom": custom.get("target")}
    if isinstance(optimiser := stored.get("optimiser"), dict):
        train |= {"momentum": None, "optimiser_args": optimiser.get("args")}
    return (
        {"recipe": trial.recipe}
        | {
            key: method.get(key)
            for key in ("loss", "step", "lr", "loss_takes", "loss_labels", "output")
        }
        | {key: value for key, value in train.items() if key not in ("recipe", *_TOLD_ELSEWHERE)}
        | {"workers": trial.settings.get("workers")}
        | {f"augment.{key}": value for key, value in augment.items()}
        | {f"evaluate.{key}": value for key, value in trial.evaluate.items()}
    )


def _settings_words(paths: list[str], candidates: list[dict[str, Any]]) -> str:
    """Such as 'lr 0.01 or 0.1, batch 2; augment: rotate 15'."""
    sections: dict[str, list[str]] = {}
    for path in paths:
        if any(values := [settings.get(path) for settings in candidates]):
            section, _, key = path.rpartition(".")
            options = " or ".join(unique(map(value_words, values)))
            sections.setdefault(f"{section}: " if section else "", []).append(f"{key} {options}")
    return "; ".join(prefix + ", ".join(words) for prefix, words in sections.items())


def choice_lines(cell: Comparison) -> Iterator[str]:
    for method, choices in grouped(cell.choices, lambda choice: choice.method).items():
        if method:
            tally = Counter(choice.chosen for choice in choices).most_common()
            chosen = " and ".join(f"{name} in {counted(count, 'fold')}" for name, count in tally)
            # With several settings, the table says it better.
            if not cell.tried or ", " not in chosen:
                yield f"On validation data, {cell.label(method)} chose {chosen}."
            continue
        for stage in choices:
            scores = {name: f"{100 * dice:.2f}" for name, dice in stage.validation_dice.items()}
            scores[stage.chosen] += " (chosen)"
            words = "; ".join(f"{cell.label(name)}: {score}" for name, score in scores.items())
            yield f"Validation Dice %: {words}."


def stage_winners(plan: Plan) -> list[str]:
    return [
        f"{cell.title}: {choice.chosen} ({100 * max(choice.validation_dice.values()):.2f})"
        for cell in plan.cells
        for choice in cell.choices
        if choice.method is None and not cell.further_test
    ]
