"""The built-in models by name, and the one parser of a model's settings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsbench.errors import InputError, require, suggest
from capsbench.models.base import Model, Shape, study_fields
from capsbench.models.custom.settings import Custom, CustomKeys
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
}
"""Each model's name, which is also its file's, and the `Model` class in that file."""
METHOD_KEYS = ("loss", "loss_args", "loss_takes", "loss_labels", "lr", "train", "evaluate")
"""A method's keys that say how its model is trained and tested, and so are not read here."""

Fill = Callable[[type, Mapping[str, Any]], Any]
"""Makes a dataclass from values. Those of a study file must first be converted from text."""


def model_class(name: str) -> type[Model]:
    return getattr(import_module(f"capsbench.models.{name}.settings"), MODELS[name])


def _fill(settings: type, values: Mapping[str, Any]) -> Any:
    return settings(**{key: tuple(v) if isinstance(v, list) else v for key, v in values.items()})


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
    own = [field.name for field in study_fields(settings)]
    known = ["model", *METHOD_KEYS, *own, "match", *["args"] * is_custom]
    for key in (key for key in method if key not in known):
        remedy = "the module's arguments go under args" if is_custom else suggest(key, known)
        require(False, key, f"is not a known key; {remedy}")
    if (match := method.get("match")) is not None:
        require(settings is UNetRes, "match", "is for unet_res only")
        require(method.get("widths") is None, "match", "and widths are both given; keep one")
        require(isinstance(match, Mapping | tuple), "match", "must hold a model's settings")
        label, target = match if isinstance(match, tuple) else ("", read_model(match, finder))
        return MatchedUNet(target, label)
    filled = fill(settings, {key: method[key] for key in own if key in method})
    if is_custom:
        return Custom(finder.find("model", name, method.get("args") or {}), finder, filled)
    return filled


def restore_model(identity: Mapping[str, Any], finder: Finder, classes: int, shape: Shape) -> Model:
    """The model that had this `identity`. A user's code comes from their files, never the store.

    If `code` is None, nothing is known of that code, and it is taken as it is.
    """
    keys = {key: value for key, value in identity.items() if key not in ("code", "channels")}
    model = replace(read_model(keys, finder), channels=identity["channels"])
    if not isinstance(model, Custom):
        return model
    model = model.for_data(classes, shape)
    if identity["code"] not in (None, model.identity["code"]):
        raise InputError(
            f"{model.name}: its source has changed since training, or a file or an environment "
            "variable that it uses; restore it, or train again"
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
    return replace(model, channels=max(channels, model.channels)).build(classes)
