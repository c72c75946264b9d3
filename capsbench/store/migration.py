"""Open what format 1 stored. Nothing else knows how that format differed.

There, a trial's id included its test frames, and its folder held their predicted masks.
"""

import json
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import polars as pl

from capsbench.data.splits.folds import Fold
from capsbench.errors import InputError
from capsbench.hashing import digest
from capsbench.models.base import Model
from capsbench.models.custom.settings import Custom
from capsbench.plugins.plugin import CustomLoss
from capsbench.store import formats
from capsbench.store.location import put
from capsbench.store.plan import Plan
from capsbench.store.trials import TrialFolder, TrialStore
from capsbench.training.settings import Loss

NUMERICS_VERSION = 1


def migrated_plan(stored: dict[str, Any]) -> dict[str, Any]:
    if stored[formats.FORMAT_KEY] > 1:
        return stored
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
        origins = {
            stored["data"][name]["origin"] for name in (cell["data"], cell["source"]) if name
        }
        for trial in cell["trials"]:
            on_source = trial["role"] == "source" or trial["settings"].get("zero_shot")
            trial["train_set"] = cell["source"] if on_source else cell["data"]
            trial["origin"] = "simulated" if "simulated" in origins else "real"
            trial["evaluation"] = trial["stored_under"] = trial["id"]
    return stored


def is_from_first_release(plan: Plan) -> bool:
    """Only then was a trial its own evaluation."""
    return any(trial.id == trial.stored_under == trial.evaluation for _, trial in plan.entries())


def migrated_table(content: bytes, labels: Mapping[str, str]) -> pl.DataFrame | bytes:
    if int(labels[formats.FORMAT_KEY]) > 1:
        return content
    table = pl.read_parquet(content)
    added = {"weights_hash": pl.lit(None, pl.String)} if "cell" in table else {}
    return table.with_columns(evaluation=pl.col("trial"), **added)


def _old_method(method: dict[str, Any], model: Model, loss: Loss) -> dict[str, Any]:
    """Own code went by the text of its modules. One that also reads files finds no old trial."""
    old = dict(method)
    if isinstance(model, Custom) and not model.plugin.code.files:
        old["code"] = model.plugin.code.text_hash
    if isinstance(loss, CustomLoss) and not loss.plugin.code.files:
        old["loss_code"] = loss.plugin.code.text_hash
        if (loss.takes, loss.labels) == (
            "logits" if loss.got_logits_before else "scores",
            "one_hot",
        ):
            del old["loss_takes"], old["loss_labels"]
    return old


class OldTrials:
    """Finds a study's trials under their format 1 ids."""

    def __init__(self, store: TrialStore, finished: set[str]) -> None:
        self._store, self.finished = store, finished
        self._stored = finished | store.work.checkpointed() | store.work.failures().keys()
        self._ids: dict[str, str] = {}
        self._content = cache(
            lambda fold: digest({k: [c.content for c in part] for k, part in fold.parts.items()})
        )

    def find(
        self, trial_id: str, settings: dict[str, Any], model: Model, loss: Loss, fold: Fold
    ) -> str | None:
        """The old id, if anything is stored under it. Ask for a source before its children."""
        if not self._stored:
            return None
        settings = settings | {"method": _old_method(settings["method"], model, loss)}
        if "source" in settings:
            settings = settings | {"source": self._ids[settings["source"]], "zero_shot": False}
        self._ids[trial_id] = old_id = digest(NUMERICS_VERSION, settings, self._content(fold))
        return old_id if old_id in self._stored else None

    def adopt(
        self, old_id: str, trial_id: str, settings: dict[str, Any], evaluation_id: str | None
    ) -> None:
        """Store it under its new id. A finished trial is copied, as older results still name it."""
        store, old = self._store, self._store[old_id]
        if old_id not in self.finished:
            for ending in ("checkpoint.safetensors", "failure.json"):
                with suppress(FileNotFoundError):
                    source = store.work.path / f"{old_id}.{ending}"
                    put(store.work.path / f"{trial_id}.{ending}", source.read_bytes())
                    source.unlink(missing_ok=True)
            return
        # What is damaged is left behind, and so is made again.
        with suppress(InputError):
            record = old.record() | {"settings": settings}
            with store.adding(trial_id) as new:
                new.write(_labelled_weights(old), old.history(), record)
            if evaluation_id:
                masks = list(store.evaluation(old_id, old_id).masks()[0])
                inference_ms = record["outcome"]["inference_ms"]
                store.evaluation(trial_id, evaluation_id).write_masks(masks, inference_ms)


def _labelled_weights(old: TrialFolder) -> bytes:
    """A safetensors file is the length of its JSON header, that header, and the tensors."""
    content = old.weights()
    with formats.reading(old.path, ""):
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:end])
        header["__metadata__"] |= formats.LABELS
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + content[end:]
