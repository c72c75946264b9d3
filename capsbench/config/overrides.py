"""Lay a preview's or a grid's values over a study."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import Any

from capsbench.errors import suggest
from capsbench.yamlfile import Section

METHOD_SECTIONS = ("train", "evaluate")
"""A method may have these too, and they are then laid over the study's."""
SECTIONS = ("data", "where", "split", *METHOD_SECTIONS, "methods")
MOST_TRIALS = 100_000

ALTERNATIVES_IN_TRAIN = ({"epochs", "steps"}, {"size", "spacing"}, {"size", "patch"})
"""Pairs of keys of which each replaces the other."""

Keys = tuple[str, ...]


def _displaced(base: Section, override: Section, path: Keys) -> set[str]:
    """Return the keys of `base` that the override replaces, as `steps` replaces `epochs`."""
    alternatives = set()
    match path:
        case () if "grid" in override:
            return {"grid"}
        case ("methods", _):
            if override.get("model") not in (None, base.get("model")):
                return base.keys() - {*METHOD_SECTIONS, "teacher"}
            return _displaced_in_method(base, override)
        case ("groups" | "stages", _):
            alternatives = {"vary"}
        case ("tune", _, _):
            alternatives = {"range", "log"}
        case (*_, "train"):
            given = {key for key, value in override.items() if value not in (None, "auto")}
            others = {key for pair in ALTERNATIVES_IN_TRAIN if pair & given for key in pair - given}
            is_new_optimiser = override.get("optimiser") not in (None, base.get("optimiser"))
            # A mapping of rates is one setting, and is replaced whole.
            return (
                others
                | ({"lr_scale"} & given)
                | ({"optimiser_args"} if is_new_optimiser else set())
            )
        case (*_, "split"):
            alternatives = {"folds", "draws"}
        case (*_, "split", "test" | "validation"):
            alternatives = {"images", "patients"}
    return alternatives if any(override.get(key) for key in alternatives) else set()


def _displaced_in_method(base: Section, override: Section) -> set[str]:
    displaced = {"shape"} if override.get("layout") == "original" else set()
    if override.get("match") or override.get("widths"):
        displaced |= {"match", "widths"}
    if override.get("loss") or override.get("step") not in (None, base.get("step")):
        displaced |= {"step", "step_args"}
    if override.get("step"):
        displaced |= {"loss", "loss_args", "loss_takes", "loss_labels"}
    return displaced


def merge(base: Section, override: Section, path: Keys = ()) -> Section:
    """Mappings merge; anything else replaces. Neither argument changes."""
    merged = base.without(*_displaced(base, override, path))
    for key, value in override.items():
        if isinstance(value, Section) and isinstance(merged.get(key), Section):
            value = merge(merged[key], value, (*path, key))
        merged.put(key, value, override.places[key])
    return merged


def subsection(parent: Section, key: str, *within: str) -> Section:
    value = parent.get(key)
    if value is None:
        return Section(parent.places.get(key, parent.place))
    if not isinstance(value, Section):
        raise parent.error([key], "must be a mapping such as {key: value}", within)
    return value


class Grid:
    """Yields the study under each combination of the values in its `grid`."""

    def __init__(self, study: Section) -> None:
        grid = subsection(study, "grid")
        self._study, self._axes = study, [_axis(study, grid, key) for key in grid]
        # Every cell shows every path that an axis touches, also where it leaves one as it was.
        self.paths_by_axis = [
            list(dict.fromkeys(path for override in axis for path in leaves(override)))
            for axis in self._axes
        ]
        self.paths = [path for paths in self.paths_by_axis for path in paths]
        if (count := math.prod(map(len, self._axes))) > MOST_TRIALS:
            cause = f"has {count:,} combinations, but the limit is {MOST_TRIALS:,} trials"
            raise study.error(["grid"], f"{cause}; list fewer values")

    def __iter__(self) -> Iterator[Section]:
        for overrides in product(*self._axes):
            yield reduce(merge, overrides, self._study)


def _axis(study: Section, grid: Section, key: str) -> list[Section]:
    """An override for each of the values that the grid lists under `key`."""
    if not isinstance(grid[key], list) or not grid[key]:
        raise grid.error([key], "must list the values to try, such as [a, b]", ["grid"])
    path = _path(study, grid, key)
    return [nested(path, value, grid.places[key]) for value in grid[key]]


def _path(study: Section, grid: Section, key: str) -> Keys:
    section, _, rest = key.partition(".")
    if section not in SECTIONS or (section == "data" and rest):
        cause = "must start with the section that it changes, as train.steps does"
        raise grid.error([key], f"{cause}; {suggest(section, SECTIONS)}", ["grid"])
    if section != "methods" or not rest:
        return tuple(key.split("."))
    methods = subsection(study, "methods")
    if path := method_path(methods, rest):
        return section, *path
    raise grid.error([key], f"matches no method; {suggest(rest.split('.')[0], methods)}", ["grid"])


def method_path(methods: Section, dotted: str) -> Keys:
    """A method's name, which may itself hold dots, and the keys after it. Empty if none fits."""
    for name in sorted(methods, key=len, reverse=True):
        if f"{dotted}.".startswith(f"{name}."):
            return name, *dotted[len(name) :].split(".")[1:]
    return ()


def nested(path: Keys, value: Any, place: str) -> Section:
    section = Section(place)
    section.put(path[0], nested(path[1:], value, place) if path[1:] else value, place)
    return section


def leaves(section: Section) -> Iterator[Keys]:
    for key, value in section.items():
        if isinstance(value, Section):
            yield from ((key, *leaf) for leaf in leaves(value))
        else:
            yield (key,)
