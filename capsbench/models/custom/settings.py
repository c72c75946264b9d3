"""The settings of a user's own model."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from capsbench.errors import SettingError, require_between
from capsbench.models.base import MOST_LEVELS, Model, Shape
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import Plugin

SHAPE_WITHOUT_DATA = (64, 64)


@dataclass(frozen=True)
class CustomKeys:
    """Its keys in a study file, besides `args` and `depends_on`."""

    levels: int = 4
    """For a U-Net that matches it."""
    dims: int = 2
    softmax: bool | None = None
    """By default, unless its output already is probabilities."""
    output: str | None = None
    """Which of several outputs is the prediction: its key, or its place from 0."""

    def __post_init__(self) -> None:
        require_between(self, "levels", 2, MOST_LEVELS)


class Measures(NamedTuple):
    """Of the prediction for one image of this shape."""

    shape: Shape
    parameters: int
    frozen_parameters: int
    flop: int


@dataclass(frozen=True)
class Custom(Model):
    """A user's model. `for_data` runs it to fill in the last fields, and so imports torch."""

    network, has_3d = "CustomNet", True

    plugin: Plugin
    finder: Finder
    keys: CustomKeys = CustomKeys()
    measures: Measures | None = None
    guessed_output: str | None = field(default=None, compare=False)
    unused_hooks: tuple[str, ...] = field(default=(), compare=False)
    """Its methods that Lightning would call, and capsbench does not."""
    trace: dict[str, Any] | None = field(default=None, compare=False)
    """The hashes of what it computes in training and in prediction, and how they were taken."""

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
        optional = {"output": self.keys.output, "depends_on": list(self.plugin.code.depends_on)}
        return {
            "model": self.name,
            "channels": self.channels,
            "dims": self.dims,
            "softmax": self.keys.softmax,
            "args": self.plugin.args,
            "code": self.plugin.code.id,
            "trace": self.trace,
            **{key: value for key, value in optional.items() if value},
        }

    def for_data(self, classes: int, shape: Shape) -> "Custom":
        from capsbench.models.custom.trying import tried_model

        return tried_model(self, classes, shape)

    def _measured(self, classes: int, shape: Shape = SHAPE_WITHOUT_DATA) -> Measures:
        measures = self.measures or self.for_data(classes, shape).measures
        assert measures
        return measures

    def parameter_count(self, classes: int) -> int:
        """Only those that the prediction is computed from."""
        with suppress(SettingError):
            return self._measured(classes).parameters
        # Without data, the size of image that the model needs is unknown.
        return super().parameter_count(classes)

    def frozen_parameter_count(self, classes: int) -> int:
        return self._measured(classes).frozen_parameters

    def forward_flop(self, classes: int, shape: Shape) -> int:
        measures = self._measured(classes, shape)
        return measures.flop * math.prod(shape) // math.prod(measures.shape)
