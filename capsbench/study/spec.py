"""A study's typed settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from capsbench.data.splits import Split
from capsbench.errors import require, require_between, suggest
from capsbench.models.settings import MODELS, LossName, Model
from capsbench.training.settings import Train
from capsbench.yamlfile import Section

Profile = Literal["preview", "full"]


@dataclass(frozen=True)
class Header:
    name: str
    data: str
    baseline: str | None = None

    def __post_init__(self) -> None:
        cause = "names a folder: start with a letter or digit, then use those, spaces or . - _"
        require(re.fullmatch(r"[^\W_][\w .-]{0,79}", self.name), "name", cause)
        require(self.data and self.data.isprintable(), "data", "must be a name or a path")


@dataclass(frozen=True)
class Recipe:
    """The keys of a method that are not its model's settings."""

    model: str
    loss: LossName | None = None
    lr: float | None = None
    match: str | None = None

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            require(False, "model", f"'{self.model}' is unknown; {suggest(self.model, MODELS)}")
        require(self.lr != 0, "lr", "must be above 0")
        require_between(self, "lr", 0, 10)


@dataclass(frozen=True)
class Method:
    model: Model
    loss: LossName
    lr: float
    match: str | None
    """The method whose size this one takes, once the data's classes are known."""


@dataclass(frozen=True)
class Cell:
    """One combination of the grid's values, in which all methods meet on the same frames."""

    grid: dict[str, Any]
    header: Header
    split: Split
    train: Train
    methods: dict[str, Method]
    source: Section


@dataclass(frozen=True)
class Study:
    name: str
    profile: Profile
    baseline: str | None
    cells: list[Cell]
    data: dict[str, Path | None]
    """Where each data name points; None for the built-in simulator."""
