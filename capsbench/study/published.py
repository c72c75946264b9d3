"""The paper's tables, matched to the trials that repeat them."""

from collections.abc import Collection
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from capsbench.data.challenge import SETS
from capsbench.models.matching import matching_unet
from capsbench.models.settings import Matwo
from capsbench.study.expansion import Slot

CLASSES = ("wall", "lumen")
MM_PER_PIXEL_AT_20_MHZ = 0.026


@cache
def paper() -> dict[str, Any]:
    return yaml.safe_load((files(__package__) / "published.yaml").read_text(encoding="utf-8"))


def row_model(table: dict[str, Any], row: dict[str, Any]) -> Matwo:
    """The capsule network that a row measures, or that its U-Net is as large as."""
    settings = table.get("base", {}) | row["settings"]
    return Matwo(**settings | {"shape": tuple(settings["shape"])})


def published_values(tables: Collection[int], slot: Slot) -> list[dict[str, Any]]:
    """The tables' values for this network and pool size, with Dice from 0 to 1."""
    trial, values = slot.trial, []
    images = len(trial.fold.train) + len(trial.fold.validation)
    for number in tables:
        table = paper()["tables"][number]
        if (slot.dataset.challenge_set or SETS.get(slot.dataset.name)) not in (
            None,
            SETS[table["data"]],
        ):
            continue
        for row in table["rows"]:
            model = row_model(table, row)
            measured = matching_unet(model, 1 + len(CLASSES)) if row.get("unet") else model
            if (trial.model, images) != (measured, row.get("images", table.get("images"))):
                continue
            for metric in row.keys() & {"dice", "hd", "ahd"}:
                unit, scale = (None, 0.01) if metric == "dice" else (table["unit"], 1)
                if (unit, slot.dataset.unit) == ("px", "mm"):
                    unit, scale = "mm", MM_PER_PIXEL_AT_20_MHZ
                values += [
                    {"table": number, "class": name, "metric": metric, "unit": unit}
                    | {"mean": scale * mean, "sd": scale * sd}
                    for name, (mean, sd) in zip(CLASSES, row[metric], strict=True)
                ]
    return sorted(values, key=lambda value: (value["table"], value["metric"]))
