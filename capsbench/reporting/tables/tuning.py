"""What tuning tried and chose. These tables hold validation scores, and no test score."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from capsbench.reporting.analysis.importance import importances
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.reporting.document import Bold, Row, Table
from capsbench.reporting.grouping import grouped
from capsbench.reporting.wording import FOLD_NOUNS, joined, listed, range_words
from capsbench.store.plan import Comparison, Tried

MOST_CANDIDATES = 5
SETTINGS_NOTE = (
    "'At an end' counts the folds that chose the lowest or highest value, where one further out "
    "may do better. 'Importance' is the share of the variance in validation Dice that the setting "
    "explains by itself. The rest is chance, and settings acting together."
)


def tuning_tables(analysis: Analysis, part: Part) -> Iterator[Table]:
    settings, candidates = list[Row](), list[Row]()
    for number, method in tuned_methods(analysis, part):
        cell = analysis.cells[number]
        name = joined(cell.setting, analysis.name(number, method))
        tried = [each for each in cell.tried if each.method == method]
        settings += [Row(texts, name) for texts in _setting_rows(cell, method, tried)]
        for fold, rivals in grouped(tried, lambda each: each.fold).items():
            group = f"{name}, {FOLD_NOUNS[cell.design]} {fold}, {len(rivals):,} candidates"
            rivals.sort(key=_rank)
            candidates += [Row(_candidate_row(each), group) for each in rivals[:MOST_CANDIDATES]]
    if settings:
        header = ["setting", "tried", "chosen", "at an end", "importance"]
        yield Table(part.titled("Tuned settings"), header, settings, "lllrr", note=SETTINGS_NOTE)
        header = ["candidate", "steps", "validation Dice %", "outcome"]
        note = f"Each fold's best {MOST_CANDIDATES} are shown. All are in search.parquet."
        yield Table(part.titled("Candidates"), header, candidates, "lrrl", note=note)


def tuned_methods(analysis: Analysis, part: Part) -> Iterator[tuple[int, str]]:
    """Each with its cell. A further test set repeats the tuning of the study's own."""
    for number in part.cells:
        cell = analysis.cells[number]
        tuned = set() if cell.further_test else {each.method for each in cell.tried}
        yield from ((number, method) for method in analysis.methods(number) if method in tuned)


def _setting_rows(cell: Comparison, method: str, tried: list[Tried]) -> Iterator[list[str]]:
    winners, shares = [each for each in tried if each.state == "chosen"], importances(cell, method)
    edges = (edge for choice in cell.choices if choice.method == method for edge in choice.edges)
    ends = Counter(map(setting_at_edge, edges))
    for key in tried[0].values:
        limits = cell.methods[method].searched.get(key)
        yield [
            key,
            range_words(limits) if limits else listed(_text(each.values[key]) for each in tried),
            listed(_text(each.values[key]) for each in winners) or "-",
            f"{ends[key]} of {len(winners)}",
            f"{shares[key]:.0%}" if shares else "-",
        ]


def setting_at_edge(edge: str) -> str:
    """`lr`, from 'the highest lr'."""
    return edge.split(" ", 2)[2]


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _rank(tried: Tried) -> tuple[bool, bool, int, float]:
    is_out, dice = tried.state not in ("chosen", "lost"), tried.validation_dice
    return dice is None, is_out, -tried.steps if is_out else 0, -(dice or 0)


def _candidate_row(tried: Tried) -> list[str]:
    dice = "-" if tried.validation_dice is None else f"{100 * tried.validation_dice:.2f}"
    dice = Bold(dice) if tried.state == "chosen" else dice
    return [tried.name, f"{tried.steps:,}", dice, tried.state]
