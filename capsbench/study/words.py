"""Settings as words, for the names of cells, variants and candidates."""

import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from capsbench.study.spec import Setup


def value_words(value: Any) -> str:
    if value is None:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def settings_words(settings: Mapping[str, Any]) -> str:
    """Such as 'images 50, capsnet.shape [3,5,7,9]'."""
    return ", ".join(
        f"{path.partition('.')[2] or path} {value_words(value)}"
        for path, value in settings.items()
        if value is not None
    )


def _method_settings(setup: Setup) -> dict[str, Any]:
    """A method's keys, less those that its match or its layout decides."""
    own = {} if setup.match else dict(vars(setup.model))
    if own.get("layout") == "original":
        del own["shape"]
    if "plugin" in own:
        own["args"] = own.pop("plugin").args
    if not isinstance(setup.loss, str):
        own["loss_args"] = setup.loss.args
    recipe = {"loss": str(setup.loss), "lr": setup.lr, "match": setup.match_name}
    return {"model": setup.model.name, **recipe, **own}


def value_at(value: Any, path: tuple[str, ...]) -> Any:
    """The typed setting that a path of a study file's keys leads to."""
    for key in path:
        if isinstance(value, Setup):
            value = {**_method_settings(value), "train": value.train}
        value = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def difference_words(setup: Setup, root: Setup) -> str:
    """What sets a variant apart from its method: the same words in whichever group it recurs."""

    def flat(of: Setup) -> dict[str, Any]:
        train = {**vars(of.train), **vars(of.train.augment), "augment": None}
        own = _method_settings(of)
        for key in ("args", "loss_args"):
            own |= {f"{key}.{name}": value for name, value in own.pop(key, {}).items()}
        return own | train

    before = flat(root)
    return settings_words({key: v for key, v in flat(setup).items() if v != before.get(key)})
