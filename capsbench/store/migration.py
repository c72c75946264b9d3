"""Read what formats 1 and 2 stored, as if it were of today's. The files themselves never change.

Both left out every setting that had its default, and their weights had no description. In format 1,
a trial was also its own evaluation.
"""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from capsbench.store import formats

_TRAIN_DEFAULTS = {
    "epochs": None,
    "steps": None,
    "size": 256,
    "spacing": None,
    "patch": None,
    "batch": 1,
    "last_batch": "short",
    "seed": 0,
    "optimiser": "adam",
    "weight_decay": 0.0,
    "momentum": 0.9,
    "warmup": 0,
    "schedule": "constant",
    "weights": "best",
    "precision": "float32",
    "normalise": "auto",
    "grey": False,
    "context": 0,
    "labels": "hard",
    "validation": "resized",
}
_CHANGES = ("scale", "shift", "elastic", "gamma", "gain", "shading", "noise")
_AUGMENT_DEFAULTS = {"rotate": 180.0, "flip": True, **dict.fromkeys(_CHANGES, 0.0), "custom": None}
_MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "matwo": {
        "shape": [3, 6, 12, 24, 48],
        "layout": "default",
        "window": 5,
        "pose_size": 4,
        "appearance_size": 5,
        "pose_treatment": "scale_coordinates",
        "routing": "dual",
        "iterations": 3,
        "reconstruction": "none",
        "reconstruction_weight": 0.005,
        "kernel": "fused",
    },
    "segcaps": {"iterations": 3},
    "unet_res": {"widths": [8, 16, 32, 64]},
    "unet_fast": {"widths": [16, 32, 48, 64]},
    "nnunet": {"deep_supervision": True},
    "unet_pretrained": {"encoder": "resnet18.a1_in1k", "pretrained": True},
}
_DICOM_CT_DIVISOR = 4095


def migrated_plan(stored: dict[str, Any]) -> dict[str, Any]:
    if stored[formats.FORMAT_KEY] >= 3:
        return stored
    if stored[formats.FORMAT_KEY] == 1:
        _upgrade_first_plan(stored)
    for cell in stored["cells"]:
        for trial in cell["trials"]:
            if "method" in trial["settings"]:
                trial["settings"] = _with_defaults(trial["settings"])
    return stored | {"is_outdated": True}


def _upgrade_first_plan(stored: dict[str, Any]) -> None:
    stored["file"], _, content = stored["file"].rpartition(" (")
    stored["digest"] = content.removesuffix(")")
    for cell in stored["cells"]:
        published = {
            name: [value | {"class_name": value["class"]} for value in values]
            for name, values in cell["published"].items()
        }
        cell["methods"] = {
            name: {
                "name": name,
                "label": label.removesuffix(" (base)"),
                "is_base": label.endswith(" (base)"),
                "published": published.get(name),
            }
            for name, label in cell["methods"].items()
        }
        names = filter(None, (cell["data"], cell["source"]))
        is_simulated = any(stored["data"][name]["origin"] == "simulated" for name in names)
        for trial in cell["trials"]:
            on_source = trial["role"] == "source" or trial["settings"].get("zero_shot")
            trial["train_set"] = cell["source"] if on_source else cell["data"]
            trial["origin"] = "simulated" if is_simulated else "real"
            trial["evaluation"] = trial["stored_under"] = trial["id"]


def _with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    method, train = settings["method"], settings["train"]
    augment = _AUGMENT_DEFAULTS | train.get("augment", {})
    return settings | {
        "method": {"channels": 1, "dims": 2} | _MODEL_DEFAULTS.get(method["model"], {}) | method,
        "train": _TRAIN_DEFAULTS | train | {"augment": augment},
    }


def migrated_table(content: bytes, labels: Mapping[str, str]) -> pl.DataFrame | bytes:
    if int(labels[formats.FORMAT_KEY]) > 1:
        return content
    table = pl.read_parquet(content)
    added = {"weights_hash": pl.lit(None, pl.String)} if "cell" in table else {}
    return table.with_columns(evaluation=pl.col("trial"), **added)


def masks_name(trial_id: str, evaluation_id: str) -> str:
    return "masks.npz" if evaluation_id == trial_id else f"masks-{evaluation_id}.npz"


def migrated_weights(content: bytes, record: dict[str, Any]) -> bytes:
    """Format 1 had a further prefix before the weights of a user's model."""
    if record[formats.FORMAT_KEY] > 1:
        return content
    header, tensors = formats.split_safetensors(content)
    renamed = {name.replace("network.module.", "network.", 1): t for name, t in header.items()}
    text = json.dumps(renamed).encode()
    return len(text).to_bytes(8, "little") + text + tensors


def model_description(record: dict[str, Any]) -> dict[str, Any]:
    """What today's weights say of themselves, from an old trial's record."""
    settings = _with_defaults(record["settings"])
    model = {k: v for k, v in settings["method"].items() if k != "lr" and not k.startswith("loss")}
    if "code" in model:
        # Its hash was made by other rules than today's, so it cannot be compared.
        model["code"] = None
    train, size = settings["train"], settings["train"]["size"]
    channels, kinds = model["channels"] // (1 + 2 * train["context"]), train["normalise"]
    kinds = kinds if isinstance(kinds, list) else [kinds] * channels
    view = {
        "channels": channels,
        "context": train["context"],
        "standardised": [kind == "volume" for kind in kinds],
        "dicom_ct_divisor": _DICOM_CT_DIVISOR,
    }
    size = size if isinstance(size, list) else [size, size]
    return {
        "model": model,
        "classes": settings["classes"],
        "precision": train["precision"],
        "preparation": {
            "view": view,
            "sampling": {"size": size},
            "per_image": "image" in kinds,
            "scales": [],
        },
    }
