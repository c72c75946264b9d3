"""Numbers, lists and titles in words, for reports and for the commands' messages."""

import math
from collections.abc import Iterable

from capsbench.errors import first_few
from capsbench.reporting.grouping import unique
from capsbench.store.plan import Comparison, Plan, PlannedTrial, Range

MOST_NAMED = 4
FOLD_NOUNS = {"folds": "fold", "repeats": "repeat", "draws": "draw", "cross_validation": "fold"}


def joined(*texts: str, separator: str = ", ") -> str:
    """Join the texts that are not empty."""
    return separator.join(filter(None, texts))


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Iterable[str], separator: str = ", ") -> str:
    """Each name once. Of a long list, only the first few."""
    return first_few(unique(filter(None, names)), MOST_NAMED, separator)


def span(numbers: Iterable[int]) -> str:
    numbers = list(numbers)
    low, high = min(numbers), max(numbers)
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def megabytes(count: float) -> str:
    if count >= 1000:
        return f"{count / 1000:,.1f} GB"
    return f"{count:.1f} MB" if count < 10 else f"{count:.0f} MB"


def with_prefix(number: float) -> str:
    """Such as 1.23 M, to three digits."""
    rounded = float(f"{number:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, 4)
    return f"{rounded / 1000**power:g} {' kMGT'[power]}".strip()


def size_words(value: float, usual: float, sign: str = "") -> str:
    """With as many decimals as give a value of the `usual` size four digits."""
    decimals = max(0, 3 - math.floor(math.log10(usual or 1)))
    return f"{value:{sign}z,.{decimals}f}"


def range_words(limits: Range) -> str:
    return f"{limits.low:g} to {limits.high:g}" + (" (log)" if limits.is_log else "")


def loss_and_dice(loss: float, dice: float) -> str:
    return f"loss {loss:.3g}, validation Dice {dice:.1%}"


def at_settings(settings: Iterable[str]) -> str:
    """The end of a sentence that holds in these cells of a grid. Empty without a grid."""
    text = listed(settings, "; ")
    return f" at {text}" if text else ""


def trial_name(cell: Comparison, trial: PlannedTrial) -> str:
    fold = f"{FOLD_NOUNS[cell.design]} {trial.fold}"
    seed = f"seed {trial.seed}" if cell.has_seeds else ""
    place = f"source on {cell.source}" if trial.role == "source" else cell.title
    name = f"teacher of {trial.method}" if trial.role == "teacher" else trial.method
    length = f"first {counted(trial.steps, 'step')}" if trial.role == "search" else ""
    return joined(name, trial.candidate, length, fold, seed, place)


def caveats(plan: Plan, origins: Iterable[str]) -> list[str]:
    """The tags that mark results from simulated data, or from a preview."""
    applies = {"simulated": "simulated" in origins, "preview": plan.profile == "preview"}
    return [tag for tag in applies if applies[tag]]


def tagged(text: str, tags: list[str]) -> str:
    return f"{text} ({', '.join(tags)})" if tags else text


def study_title(plan: Plan) -> str:
    return tagged(plan.name, caveats(plan, (data.origin for data in plan.data.values())))


def cell_title(plan: Plan, cell: Comparison) -> str:
    names = {cell.data, *(trial.train_set for trial in cell.trials)}
    return tagged(cell.title or plan.name, caveats(plan, (plan.data[n].origin for n in names)))
