"""Settings as words, for the names of cells, variants and candidates."""

import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from capsbench.study.spec import Setup


def value_words(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def settings_words(settings: Mapping[str, Any]) -> str:
    """Such as 'images 50, capsnet.shape [3,5,7,9]'."""
    return ", ".join(
        f"{path.partition('.')[2] or path} {value_words(value)}"
        for path, value in settings.items()
        if value is not None
    )


def value_at(value: Any, path: tuple[str, ...]) -> Any:
    """The typed setting that a path of a study file's keys leads to."""
    for key in path:
        if isinstance(value, Setup) and key in ("model", "match"):
            model = getattr(value, key)
            return model and (model.name if key == "model" else asdict(model))
        if isinstance(value, Setup) and not hasattr(value, key):
            value = value.model
        value = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def difference_words(setup: Setup, root: Setup) -> str:
    """What sets a variant apart from its method: the same words in whichever group it recurs."""

    def flat(of: Setup) -> dict[str, Any]:
        train = {**vars(of.train), **vars(of.train.augment), "augment": None}
        recipe = {key: value_at(of, (key,)) for key in ("model", "loss", "lr", "match")}
        return recipe | (vars(of.model) if of.match is None else {}) | train

    before = flat(root)
    return settings_words({key: v for key, v in flat(setup).items() if v != before.get(key)})
