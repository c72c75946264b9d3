"""Read the changes to a method that `vary` and `tune` list."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

from capsbench.config.conflicts import of_method
from capsbench.config.labels import value_at
from capsbench.config.overrides import MOST_TRIALS, Keys, leaves, merge, nested, subsection
from capsbench.config.spaces import BUILT_IN
from capsbench.config.spec import Setup
from capsbench.yamlfile import Section


def read_changes(parent: Section, key: str, *within: str) -> list[Section]:
    """Changes to a method: every combination of a mapping of lists, or a list of mappings."""
    value = parent.get(key)
    if isinstance(value, list) and value and all(isinstance(item, Section) for item in value):
        return value
    if not (isinstance(value, Section) and value):
        cause = "must give the settings to try, such as {lr: [1e-3, 1e-2]}"
        raise parent.error([key], cause, within)
    for setting, options in value.items():
        if (
            within == ("tune",)
            and isinstance(options, Section)
            and options.keys() & {"range", "log"}
        ):
            cause = "is a range, which only a search can sample; add 'search: {trials: 16}'"
            raise value.error([setting], cause, [*within, key])
        if not isinstance(options, list) or not options:
            raise value.error(
                [setting], "must list the values to try, such as [a, b]", [*within, key]
            )
    if math.prod(map(len, value.values())) > MOST_TRIALS:
        raise parent.error(
            [key], f"makes more than the limit of {MOST_TRIALS:,} trials; list fewer values", within
        )
    changes = [value.only(value) for _ in product(*value.values())]
    for change, options in zip(changes, product(*value.values()), strict=True):
        change.update(zip(value, options, strict=True))
    return changes


def _expanded(change: Section) -> Section:
    expanded = Section(change.place)
    for key, value in change.items():
        expanded = merge(expanded, nested(tuple(key.split(".")), value, change.places[key]))
    return expanded


def apply_change(document: Section, name: str, change: Section) -> Section:
    return merge(document, nested(("methods", name), _expanded(change), change.place))


def changed_paths(changes: Iterable[Section]) -> list[Keys]:
    return list(dict.fromkeys(path for change in changes for path in leaves(_expanded(change))))


def values_of(setup: Setup, paths: Iterable[Keys]) -> dict[str, Any]:
    return {".".join(path): value_at(setup, path) for path in paths}


def tuned_settings(document: Section, name: str) -> list[Keys]:
    """Those that the method's entry under `tune` names."""
    tune = subsection(document, "tune")
    if not has_search(document):
        return changed_paths(read_changes(tune, name, "tune"))
    if not (isinstance(tune[name], Section) and tune[name]):
        cause = "must give each setting's values or range, such as {lr: {log: [1e-4, 1e-2]}}"
        raise tune.error([name], cause, ["tune"])
    return [tuple(key.split(".")) for key in tune[name]]


def has_search(document: Section) -> bool:
    return document.get("search") is not None


def listed_tuning(document: Section) -> list[Keys]:
    names = subsection(document, "tune").given()
    return [path for name in names for path in of_method(name, tuned_settings(document, name))]


def has_built_in_space(document: Section, name: str) -> bool:
    """Masks from elsewhere cannot be tuned, and a tool configures itself."""
    method = subsection(document["methods"], name, "methods")
    is_trained_here = not (method.get("predictions") or method.get("tool"))
    is_listed = subsection(document, "tune").get(name) is not None
    return has_search(document) and is_trained_here and not is_listed


def tuned_paths(document: Section) -> list[Keys]:
    """All that tuning may set, from the top of the study."""
    others = (name for name in document["methods"].given() if has_built_in_space(document, name))
    built_in = [("methods", name, *key.split(".")) for name in others for key in BUILT_IN]
    return listed_tuning(document) + built_in
