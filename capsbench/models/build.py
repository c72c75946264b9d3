"""Turn a model's settings into a torch module."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import nn

from capsbench.errors import require, suggest
from capsbench.models.custom import CustomNet
from capsbench.models.matching import matching_unet
from capsbench.models.matwo import MatwoCapsNet
from capsbench.models.plugin import Finder
from capsbench.models.segcaps import SegCapsNet
from capsbench.models.settings import MODELS, Custom, Matwo, Model, SegCaps, UNetRes
from capsbench.models.unet_res import ResidualUNet

_MODULES = {Matwo: MatwoCapsNet, SegCaps: SegCapsNet, UNetRes: ResidualUNet, Custom: CustomNet}


def build_model(settings: Mapping[str, Any] | Model, classes: int) -> nn.Module:
    """Make the module that training uses: images (N, 1, H, W) to scores (N, classes, H, W).

    `settings` names the `model` and its settings, as a method in a study file does. A U-Net's
    `match` holds the settings of the model to match. `classes` counts the background.
    Wrong settings raise `ValueError`.
    """
    require(classes >= 2, "classes", "must be at least 2, as it counts the background")
    require(not isinstance(settings, str), "settings", "must be a mapping, as {'model': 'matwo'}")
    model = _model(settings, classes) if isinstance(settings, Mapping) else settings
    return _MODULES[type(model)](model, classes)


def _model(settings: Mapping[str, Any], classes: int) -> Model:
    values: dict[str, Any] = {
        key: tuple(v) if isinstance(v, list) else v for key, v in settings.items()
    }
    values = {key: value for key, value in values.items() if key not in ("loss", "loss_args", "lr")}
    name = str(values.pop("model", ""))
    if ":" in name:
        plugin = Finder([Path()]).find("model", name, values.pop("args", {}))
        for key in values:
            require(key in ("levels", "softmax"), key, "belongs under args")
        return Custom(plugin=plugin, **values)
    require(name in MODELS, "model", f"'{name}' is unknown; {suggest(name, MODELS)}")
    if MODELS[name] is UNetRes and list(values) == ["match"]:
        require(isinstance(values["match"], Mapping), "match", "must hold a model's settings")
        return matching_unet(_model(values["match"], classes), classes)
    known = [field.name for field in fields(MODELS[name])]
    for key in values:
        require(key in known, key, f"is not a setting of {name}; {suggest(key, known)}")
    return MODELS[name](**values)


def kernel_in_use(module: nn.Module) -> tuple[str, str | None]:
    """What computes the module's layers on its device, and the fault if that is a stand-in."""
    if isinstance(module, MatwoCapsNet):
        return module.backend.name, module.backend.fault
    return "torch", None
