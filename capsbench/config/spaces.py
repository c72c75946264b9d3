"""Read what a search samples for a method: the ranges and lists under `tune`, or built-in ones."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from capsbench.config.labels import value_at
from capsbench.config.spec import Setup
from capsbench.config.tuning import Candidate, Point, Search, Space, Tuning
from capsbench.store.plan import Range
from capsbench.yamlfile import Section, natural

BUILT_IN = {"lr": 5, "train.weight_decay": 10}
"""For a method without an entry: by what factor each may differ from the method's own value."""
MOST_BUILT_IN = 10
_RANGE_FORMS = "such as [16, 32], {range: [0, 0.5]} or {log: [1e-4, 1e-2]}"


def built_in_entry(setup: Setup, place: str) -> Section:
    """What the method might have had under `tune`. A setting that is off stays off."""
    entry = Section(place)
    for key, factor in BUILT_IN.items():
        if value := value_at(setup, tuple(key.split("."))):
            ends = value / factor, min(value * factor, MOST_BUILT_IN)
            entry.put(key, limits := Section(place), place)
            limits.put("log", [repr(float(f"{end:.6g}")) for end in ends], place)
    return entry


def read_space(
    entry: Section, name: str, search: Search, read: Callable[[Section], Candidate]
) -> Tuning:
    """`read` gives the method with some of its settings changed."""
    own = read(entry.only([])).setup

    def read_with(key: str, value: Any) -> Candidate:
        change = entry.only([key])
        change[key] = value
        return read(change)

    def is_whole(key: str, ends: list[str]) -> bool:
        # An argument's type is that of what was written, but nobody means 0 and 1 by [0, 1].
        values = [read_with(key, end).values[key] for end in ends]
        return all(type(value) is int for value in values) and values != [0, 1]

    settings = {key: _read_setting(entry, key, ("tune", name), is_whole) for key in entry}

    @cache
    def candidate_at(point: Point) -> Candidate:
        change = entry.only(entry)
        for (key, setting), number in zip(settings.items(), point, strict=True):
            change[key] = repr(number) if isinstance(setting, Range) else entry[key][int(number)]
        return read(change)

    def nearest(key: str, setting: Range | int) -> float:
        value = value_at(own, tuple(key.split(".")))
        if isinstance(setting, Range):
            return setting.rounded(value if type(value) in (int, float) else setting.middle)
        setups = [read_with(key, option).setup for option in entry[key]]
        if len(set(setups)) < len(setups):
            raise entry.error([key], "lists the same value twice; remove one", ("tune", name))
        return setups.index(own) if own in setups else 0

    first = tuple(nearest(*pair) for pair in settings.items())
    examples = dict.fromkeys(map(candidate_at, _extremes(first, settings)))
    trials = min(search.trials, math.prod(map(_size, settings.values())))
    space = Space(settings, int(trials), search.seed, first, candidate_at)
    return Tuning(tuple(examples), space if trials > 1 else None)


def _read_setting(
    entry: Section, key: str, within: tuple[str, ...], is_whole: Callable[[str, list[str]], bool]
) -> Range | int:
    given = entry[key]
    if isinstance(given, list) and given:
        return len(given)
    if not (isinstance(given, Section) and list(given) in (["range"], ["log"])):
        raise entry.error([key], f"must list values or give a range, {_RANGE_FORMS}", within)
    ((kind, ends),) = natural(given).items()
    is_pair = isinstance(ends, list) and len(ends) == 2
    if not (is_pair and all(type(end) in (int, float) for end in ends) and ends[0] < ends[1]):
        cause = f"must have two numbers, the lower first, as in {{{kind}: [0.1, 0.5]}}"
        raise entry.error([key], cause, within)
    if kind == "log" and ends[0] <= 0:
        raise entry.error([key], "must stay above 0 on a log scale; raise it, or use range", within)
    is_log = kind == "log"
    if is_whole(key, given[kind]):
        return Range(int(ends[0]), int(ends[1]), is_log, is_whole=True)
    return Range(ends[0], ends[1], is_log)


def _size(setting: Range | int) -> float:
    if isinstance(setting, int):
        return setting
    return setting.high - setting.low + 1 if setting.is_whole else math.inf


def _extremes(first: Point, settings: dict[str, Range | int]) -> Iterator[Point]:
    """The first point, and then with each setting in turn at its ends, or at each of its values."""
    yield first
    for index, setting in enumerate(settings.values()):
        for number in range(setting) if isinstance(setting, int) else (setting.low, setting.high):
            yield (*first[:index], number, *first[index + 1 :])
