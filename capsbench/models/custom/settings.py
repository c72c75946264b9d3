"""The settings of a user's own model."""

from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from capsbench.errors import require_between
from capsbench.models.base import MOST_LEVELS, Model, Shape
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class CustomKeys:
    """Its keys in a study file, besides `args`."""

    levels: int = 4
    """For a U-Net that matches it."""
    softmax: bool | None = None
    """By default, unless its output already is probabilities."""
    output: str | None = None
    """Which of several outputs is the prediction: its key, or its place from 0."""

    def __post_init__(self) -> None:
        require_between(self, "levels", 2, MOST_LEVELS)


@dataclass(frozen=True)
class Custom(Model):
    """A user's model. Its size is measured by building it, so planning it imports torch."""

    plugin: Plugin
    finder: Finder
    keys: CustomKeys = CustomKeys()
    guessed_output: str | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return self.plugin.target

    @property
    def levels(self) -> int:
        return self.keys.levels

    @property
    def values(self) -> dict[str, Any]:
        return vars(self.keys) | {"args": self.plugin.args}

    @property
    def identity(self) -> dict[str, Any]:
        own: dict[str, Any] = {
            "softmax": self.keys.softmax,
            "args": self.plugin.args,
            "code": self.plugin.code_id,
        }
        own |= {"output": self.keys.output} if self.keys.output else {}
        return {"model": self.name, "channels": self.channels, **own}

    def build(self, classes: int) -> "nn.Module":
        from capsbench.models.custom.network import CustomNet

        return CustomNet(self, classes)

    def for_data(self, classes: int, shape: Shape) -> "Custom":
        from capsbench.models.custom.trying import tried_model

        return tried_model(self, classes, shape)

    def parameter_count(self, classes: int) -> int:
        with redirect_stdout(None):
            return super().parameter_count(classes)

    def forward_flop(self, classes: int, shape: Shape) -> int:
        with redirect_stdout(None):
            return super().forward_flop(classes, shape)
