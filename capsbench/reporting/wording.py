"""A resolved study in words, for `plan`, the progress view and the report."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

Resolved = Mapping[str, Any]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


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
    ending = f", {failed:,} failed." if failed else "."
    return [*lines, f"Trials: {finished:,} of {len(trials):,} finished{ending}"]


def grid_words(grid: Mapping[str, Any]) -> str:
    """Such as 'images 50, capsnet.shape [3,5,7,9]'."""
    return ", ".join(
        f"{path.partition('.')[2] or path} "
        f"{value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for path, value in grid.items()
        if value is not None
    )


def cell_title(study: Resolved, cell: Resolved) -> str:
    return tagged(grid_words(cell["grid"]) or study["name"], labels(study, [cell["data"]]))


def cell_lines(study: Resolved, cell: Resolved) -> list[str]:
    trials = cell["trials"]
    splits = [study["splits"][number] for number in {trial["split"] for trial in trials}]
    parts = [
        f"{part} {span(len(split[part]) for split in splits)} "
        f"({span(len(set(split[part].values())) for split in splits)})"
        for part in ("train", "validation", "test")
    ]
    sizes = {trial["method"]: trial["params"] for trial in trials}
    steps, pixels = span(trial["steps"] for trial in trials), f"{cell['size']} x {cell['size']}"
    return [
        f"Frames (patients): {', '.join(parts)}.",
        f"{counted(len(splits), 'fold')} of {steps} steps at {pixels}. Parameters: "
        f"{', '.join(f'{method} {params:,}' for method, params in sizes.items())}.",
    ]
