"""Settings as words, for the names of cells, variants and candidates.

Different settings always get different words.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

from capsbench.config.spec import Setup
from capsbench.plugins.plugin import CustomLoss, CustomStep, Plugin
from capsbench.yamlfile import natural

_ARGUMENTS = ("args", "loss_args", "step_args", "custom_args", "optimiser_args")


class NoValue(Enum):
    """An argument of a user's own code that is passed as None, and one that is left out."""

    null = "null"
    default = "default"


def value_words(value: Any) -> str:
    if value is None or isinstance(value, NoValue):
        return value.value if value else "not set"
    if isinstance(value, dict):
        given = (f"{key} {_item_words(v)}" for key, v in value.items() if v is not None)
        return f"({', '.join(given)})"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_item_words, value))}]"
    is_plain = isinstance(value, str) and natural(value) == value and value[:1] not in "[("
    if is_plain and value not in ("", "not set", *NoValue.__members__):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _item_words(value: Any) -> str:
    is_unclear = isinstance(value, str) and not set(value).isdisjoint(",])")
    return json.dumps(value, ensure_ascii=False) if is_unclear else value_words(value)


def settings_words(settings: Mapping[str, Any]) -> str:
    """Such as 'images 50, capsnet.shape [3,5,7,9]'. Unset ones are named only if all are."""
    given = {path: value for path, value in settings.items() if value is not None} or settings
    short = [_short_name(path) for path in given]
    names = short if len(set(short)) == len(short) else given
    pairs = zip(names, given.values(), strict=True)
    return ", ".join(f"{name} {value_words(value)}" for name, value in pairs)


def variant_words(values: Mapping[str, Any], changed: Collection[str]) -> str:
    """A row's label, from the `values` of all that its group varies.

    It names only what the row has `changed`, unless two settings would go by the same name.
    """
    if len(values) == 1:
        return value_words(*values.values())
    changes = {path: value for path, value in values.items() if path in changed}
    is_clear = len(set(map(_short_name, values))) == len(values) and None not in changes.values()
    return settings_words(changes if changes and is_clear else values)


def _short_name(path: str) -> str:
    return path.partition(".")[2] or path


def plain_value(value: Any) -> Any:
    return None if isinstance(value, NoValue) else value


def _setup_values(setup: Setup) -> dict[str, Any]:
    keys = ("loss", "lr", "train", "evaluate")
    values = {"model": setup.model.name, "loss": None, "lr": None} | setup.model.values
    values |= _as_written({key: getattr(setup, key) for key in keys})
    return values | {
        "depends_on": setup.depends_on or None,
        "teacher": setup.teacher and setup.teacher.name,
    }


def _as_written(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Typed settings under the keys that a study file has for them."""
    written: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, CustomLoss):
            written |= {"loss_takes": value.takes, "loss_labels": value.labels}
            value = value.plugin
        if isinstance(value, CustomStep):
            key, value = "step", value.plugin
        if isinstance(value, Plugin):
            written |= {key: value.target, f"{key}_args": value.args}
        else:
            written[key] = _as_written(vars(value)) if is_dataclass(value) else value
    return written


def value_at(value: Any, path: tuple[str, ...]) -> Any:
    """The typed setting that a path of a study file's keys leads to."""
    is_argument = False
    for key in path:
        if is_dataclass(value):
            value = _setup_values(value) if isinstance(value, Setup) else _as_written(vars(value))
        if is_argument:
            value = value.get(key, NoValue.default) if isinstance(value, dict) else NoValue.default
            value = NoValue.null if value is None else value
        else:
            value = value.get(key) if isinstance(value, dict) else None
        is_argument |= key in _ARGUMENTS and isinstance(value, dict)
    return _as_written(vars(value)) if is_dataclass(value) else value


def _paths(values: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [
        (key, *rest)
        for key, value in values.items()
        for rest in (_paths(value) if isinstance(value, dict) and value else [()])
    ]


def difference_words(setup: Setup, root: Setup) -> str:
    """What sets a variant apart from its method: the same words in whichever group it recurs."""
    differences = {}
    for path in _paths(_setup_values(setup)):
        value = value_at(setup, path)
        if value != {} and value_words(value) != value_words(value_at(root, path)):
            differences[".".join(path[-2:] if path[0] == "train" else path)] = value
    return settings_words(differences)
