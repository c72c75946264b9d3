"""The built-in models by name, and the one parser of a model's settings."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsbench.errors import InputError, SettingError, require, suggest
from capsbench.models.base import Model, Shape, study_fields
from capsbench.models.custom.settings import Custom, CustomKeys
from capsbench.models.dino.settings import Dino
from capsbench.models.unet_res.settings import MatchedUNet, UNetRes
from capsbench.plugins.finder import Finder

if TYPE_CHECKING:
    from torch import nn

MODELS = {
    "matwo": "Matwo",
    "segcaps": "SegCaps",
    "unet_res": "UNetRes",
    "unet_fast": "UNetFast",
    "nnunet": "NNUNet",
    "unet_pretrained": "UNetPretrained",
    "dino": "Dino",
}
"""Each model's name, which is also its folder's, and the `Model` class in its `settings.py`."""
METHOD_KEYS = (
    *("loss", "loss_args", "loss_takes", "loss_labels", "step", "step_args"),
    *("lr", "teacher", "train", "evaluate"),
)
"""A method's keys that say how its model is trained and tested, and so are not read here."""

Fill = Callable[[type, Mapping[str, Any]], Any]
"""Makes a dataclass from values. Those of a study file must first be converted from text."""


def model_class(name: str) -> type[Model]:
    return getattr(import_module(f"capsbench.models.{name}.settings"), MODELS[name])


def _fill(settings: type, values: Mapping[str, Any]) -> Any:
    return settings(**{key: _as_tuples(value) for key, value in values.items()})


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def read_model(method: Mapping[str, Any], finder: Finder, fill: Fill = _fill) -> Model:
    """The model that a method's keys describe. Raises `SettingError`.

    `match` holds the settings of another model, or its name and the model itself.
    """
    name = str(method.get("model") or "")
    is_custom = ":" in name
    require(name, "model", "is missing")
    remedy = "write your own as package.module:Name" if "." in name else suggest(name, MODELS)
    require(is_custom or name in MODELS, "model", f"'{name}' is unknown; {remedy}")
    settings = CustomKeys if is_custom else model_class(name)
    keys = [field.name for field in study_fields(settings)]
    known = ["model", *METHOD_KEYS, *keys, "match", "depends_on", *(["args"] if is_custom else [])]
    if unknown := next((key for key in method if key not in known), None):
        remedy = "the module's arguments go under args" if is_custom else suggest(unknown, known)
        raise SettingError(unknown, f"is not a known key; {remedy}")
    if (match := method.get("match")) is not None:
        require(settings is UNetRes, "match", "is for unet_res only")
        require(method.get("widths") is None, "match", "and widths are both given; keep one")
        require(isinstance(match, Mapping | tuple), "match", "must hold a model's settings")
        label, target = match if isinstance(match, tuple) else ("", read_model(match, finder))
        cause = "follows from match; set it for the method that is matched"
        for key in ("dims", "strides"):
            require(method.get(key) is None, key, cause)
        return MatchedUNet(target, label, dims=target.dims if target.has_3d else 2)
    filled = fill(settings, {key: method[key] for key in keys if key in method})
    require(filled.dims in (2, 3, "auto"), "dims", "must be 2, 3 or auto")
    require(
        filled.dims != 3 or is_custom or filled.has_3d,
        "dims",
        f"must be 2, since {name} is a 2D network",
    )
    if is_custom:
        args, depends_on = method.get("args") or {}, method.get("depends_on") or ()
        return Custom(
            finder.find("model", name, args, depends_on), finder, filled, dims=filled.dims
        )
    return replace(filled, folders=tuple(finder.folders)) if isinstance(filled, Dino) else filled


def restore_model(identity: Mapping[str, Any], finder: Finder, classes: int, shape: Shape) -> Model:
    """The model that had this `identity`. A user's code comes from their files, never the store.

    If `code` is None, nothing is known of that code, and it is taken as it is.
    """
    derived = ("code", "trace", "loss_code", "channels", "weights")
    keys = {key: value for key, value in identity.items() if key not in derived}
    model = replace(read_model(keys, finder), channels=identity["channels"])
    if isinstance(model, Dino):
        return replace(model, weights=identity["weights"])
    if not isinstance(model, Custom):
        return model
    stored = identity.get("trace") or {}
    model = model.for_data(classes, tuple(stored.get("shape", shape)))
    trace, code = model.identity["trace"], model.plugin.code
    if identity["code"] not in (None, code.id):
        names = f" ({', '.join(sorted(code.variables))})" if code.variables else ""
        raise InputError(
            f"{model.name}: its source has changed since training, or a file that it reads, a "
            f"package's version or an environment variable{names}; restore it, or train again"
        )
    # Another release of torch may run other operations for the same layers.
    is_comparable = stored.get("torch") == trace["torch"] and stored["prediction"]
    if is_comparable and stored["prediction"] != trace["prediction"]:
        raise InputError(
            f"{model.name}: it computes something else than in training, so a file, a package or "
            "an environment variable that it reads has changed; restore it, or train again"
        )
    return model


def build_model(
    settings: Mapping[str, Any] | Model, classes: int, channels: int = 1
) -> "nn.Module":
    """Make the module that training uses: (N, channels, H, W) to scores (N, classes, H, W).

    `settings` names the `model` and its settings, as a method in a study file does. A U-Net's
    `match` holds the settings of the model to match. `classes` counts the background.
    Wrong settings raise `ValueError`.
    """
    require(classes >= 2, "classes", "must be at least 2, as it counts the background")
    require(not isinstance(settings, str), "settings", "must be a mapping, as {'model': 'matwo'}")
    model = read_model(settings, Finder([Path()])) if isinstance(settings, Mapping) else settings
    if isinstance(model, Custom) and "" not in sys.path:
        # Its forward pass may import more modules from the current folder.
        sys.path.append("")
    return replace(model, channels=max(channels, model.channels)).build(classes)
