"""A resolved study in words, for `plan`, the progress view and the report."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

Resolved = Mapping[str, Any]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def megabytes(count: float) -> str:
    return f"{count / 1000:,.1f} GB" if count >= 1000 else f"{count:.{int(count < 10)}f} MB"


def trial_name(cell: Resolved, trial: Resolved) -> str:
    seed = f"seed {trial['seed']}" if cell["has_seeds"] else ""
    place = f"source on {cell['source']}" if trial["role"] == "source" else cell["title"]
    words = [trial["method"], trial["candidate"], f"fold {trial['fold']}", seed, place]
    return ", ".join(filter(None, words))


def span(numbers: Iterable[int]) -> str:
    low, high = min(numbers := list(numbers)), max(numbers)
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"


def labels(study: Resolved, data: Iterable[str]) -> list[str]:
    simulated = any(study["data"][name]["origin"] == "simulated" for name in data)
    return ["simulated"] * simulated + ["preview"] * (study["profile"] == "preview")


def tagged(text: str, tags: list[str]) -> str:
    return f"{text} ({', '.join(tags)})" if tags else text


def study_title(study: Resolved) -> str:
    return tagged(study["name"], labels(study, study["data"]))


def study_lines(study: Resolved) -> list[str]:
    lines = [
        f"Data: {name}, {counted(data['frames'], data['origin'] + ' frame')} of "
        f"{counted(data['patients'], 'patient')}."
        for name, data in study["data"].items()
    ]
    trials = {trial["id"]: trial for cell in study["cells"] for trial in cell["trials"]}.values()
    finished = sum(trial["finished"] for trial in trials)
    failed = sum(trial["failure"] is not None for trial in trials)
    ending = f", {failed:,} failed"
    if later := study["later_trials"]:
        ending += f"; up to {later:,} more depend on their results"
    lines.append(f"Trials: {finished:,} of {len(trials):,} finished{ending}.")
    return [*lines, *filter(None, [study["note"]])]


def cell_labels(study: Resolved, cell: Resolved) -> list[str]:
    return labels(study, filter(None, [cell["data"], cell["source"]]))


def cell_title(study: Resolved, cell: Resolved) -> str:
    return tagged(cell["title"] or study["name"], cell_labels(study, cell))


def cell_lines(study: Resolved, cell: Resolved) -> list[str]:
    trials = [trial for trial in cell["trials"] if trial["role"] != "source"]
    trained = [trial for trial in trials if trial["params"] is not None]
    sources = [trial for trial in cell["trials"] if trial["role"] == "source"]
    repeats = counted(len({trial["fold"] for trial in trials}), "fold")
    if (seeds := len({trial["seed"] for trial in trained})) > 1:
        repeats += f" x {seeds} seeds"
    lines = [
        f"Frames (patients): {_frames(study, trials, 'train', 'validation', 'test')}.",
        f"{repeats} of {_budget(trained) if trained else 'given masks'}.",
    ]
    if sources:
        lines.append(
            f"Source: {_frames(study, sources, 'train', 'validation')}; {_budget(sources)}."
        )
    if withheld := cell["withheld_patients"]:
        lines.append(f"Kept out of the source: up to {counted(withheld, 'patient')} a fold.")
    if cell["published"] and not any(cell["published"].values()):
        lines.append("The named tables have no published value for these networks and frames.")
    return lines


def parameter_line(cell: Resolved) -> str:
    sizes: dict[str, set[int]] = {}
    for trial in cell["trials"]:
        if trial["params"] is not None:
            sizes.setdefault(cell["methods"][trial["method"]], set()).add(trial["params"])
    if len(sizes) > 1 and len(alike := set().union(*sizes.values())) == 1:
        sizes = {"each": alike}
    counts = "; ".join(f"{span(counts)} for {label}" for label, counts in sizes.items())
    return f"Parameters: {counts or 'none'}."


def _frames(study: Resolved, trials: list[Resolved], *parts: str) -> str:
    splits = [study["splits"][number] for number in {trial["split"] for trial in trials}]
    return ", ".join(
        f"{part} {span(len(split[part]) for split in splits)} "
        f"({span(len(set(split[part].values())) for split in splits)})"
        for part in parts
    )


def _budget(trials: list[Resolved]) -> str:
    size = span(trial["size"] for trial in trials)
    return f"{span(trial['steps'] for trial in trials)} steps at {size} x {size}"


def choice_lines(cell: Resolved) -> list[str]:
    """What was chosen in a cell, on validation data."""
    lines, tuned = [], dict[str, list[str]]()
    for choice in cell["choices"]:
        if choice["method"]:
            tuned.setdefault(cell["methods"][choice["method"]], []).append(choice["chosen"])
            continue
        scores = "; ".join(
            f"{cell['methods'][name]}: {100 * dice:.2f}{' (chosen)' * (name == choice['chosen'])}"
            for name, dice in choice["validation_dice"].items()
        )
        lines.append(f"Validation Dice %: {scores}.")
    for method, chosen in tuned.items():
        tally = (f"{name} in {counted(n, 'fold')}" for name, n in Counter(chosen).most_common())
        lines.append(f"On validation data, {method} chose {' and '.join(tally)}.")
    return lines


def path_lines(study: Resolved) -> list[str]:
    """Each decided stage with its winner."""
    return [
        f"{cell['title']}: {choice['chosen']} ({100 * max(choice['validation_dice'].values()):.2f})"
        for cell in study["cells"]
        for choice in cell["choices"]
        if choice["method"] is None
    ]
