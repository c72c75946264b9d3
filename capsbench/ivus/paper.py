"""The published tables of Bargsten, Raschka and Schlaefer (2021)."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from capsbench.models.base import Model
from capsbench.models.matwo.settings import Matwo
from capsbench.models.unet_res.settings import matching_unet

CLASSES = ("wall", "lumen")
MM_PER_PIXEL_AT_20_MHZ = 0.026


@cache
def paper() -> dict[str, Any]:
    return yaml.safe_load((files(__package__) / "paper.yaml").read_text(encoding="utf-8"))


def row_model(table: dict[str, Any], row: dict[str, Any]) -> Matwo:
    """The capsule network that a row measures, or that its U-Net is as large as."""
    settings = table.get("base", {}) | row["settings"]
    return Matwo(**settings | {"shape": tuple(settings["shape"])}, dims=2)


def rows_of(table: dict[str, Any], model: Model, images: int) -> Iterator[dict[str, Any]]:
    """The table's rows that measure this network on a pool of that many images."""
    for row in table["rows"]:
        capsules = row_model(table, row)
        measured = matching_unet(capsules, 1 + len(CLASSES)) if row.get("unet") else capsules
        if (model, images) == (measured, row.get("images", table.get("images"))):
            yield row
