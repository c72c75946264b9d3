"""Each model's settings, layout and parameter count. Planning reads these without torch."""

import math
from dataclasses import dataclass, fields, replace
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import ClassVar, Literal

from capsbench.errors import require, require_between, require_literals
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, PoseTreatment, Routing
from capsbench.models import layouts
from capsbench.models.layouts import Layer
from capsbench.models.plugin import Plugin

LossName = Literal["spread", "generalized_dice"]

DECODER_WIDTHS = (64, 128, 1)
MOST_LEVELS = 8
MOST_WIDTH = 4096


def _require_levels(key: str, sizes: tuple[int, ...], largest: int) -> None:
    require(2 <= len(sizes) <= MOST_LEVELS, key, f"must list 2 to {MOST_LEVELS} levels")
    require(all(1 <= size <= largest for size in sizes), key, f"must be from 1 to {largest} each")


@dataclass(frozen=True)
class Matwo:
    """Matwo-CapsNet, with `shape` capsule types at each level."""

    name: ClassVar[str] = "matwo"
    default_loss: ClassVar[LossName] = "spread"
    default_lr: ClassVar[float] = 1e-3

    shape: tuple[int, ...] = (3, 6, 12, 24, 48)
    layout: Literal["default", "original"] = "default"
    window: int = 5
    pose_size: int = 4
    appearance_size: int = 5
    pose_treatment: PoseTreatment = "scale_coordinates"
    routing: Routing = "dual"
    iterations: int = 3
    reconstruction: Literal["none", "all_classes", "positive_classes", "lowest_level"] = "none"
    reconstruction_weight: float = 0.005
    kernel: Literal["fused", "reference"] = "fused"

    def __post_init__(self) -> None:
        _require_levels("shape", self.shape, 128)
        require(self.window in (1, 3, 5, 7, 9), "window", "must be 1, 3, 5, 7 or 9")
        require_between(self, "iterations", 1, 8)
        require_between(self, "pose_size", 2, 6)
        require_between(self, "appearance_size", 2, 6)
        require_between(self, "reconstruction_weight", 0, 1000)
        require_literals(self)
        own_shape = self.layout == "default" or self.shape == Matwo.shape
        require(own_shape, "shape", "is fixed by the original layout; leave it out")

    @property
    def levels(self) -> int:
        return len(self.types)

    @property
    def capsule(self) -> LayerSpec:
        shared = {field.name for field in fields(self)} & {f.name for f in fields(LayerSpec)}
        return LayerSpec(**{name: getattr(self, name) for name in shared})

    @property
    def types(self) -> tuple[int, ...]:
        return layouts.ORIGINAL_SHAPE if self.layout == "original" else self.shape

    def layers(self, classes: int) -> list[Layer]:
        if self.layout == "original":
            *inner, last = layouts.original_layout(self.capsule, classes)
        else:
            *inner, last = layouts.default_layout(self.shape, self.capsule, classes)
        scores = self.reconstruction not in ("all_classes", "positive_classes")
        return [*inner, last._replace(spec=replace(last.spec, scores=scores))]

    def decoder_widths(self, classes: int) -> tuple[int, ...]:
        """The reconstruction decoder's channels, from its input on; none without a decoder."""
        types = {
            "all_classes": classes,
            "positive_classes": classes - 1,
            "lowest_level": self.types[-1],
        }
        if self.reconstruction == "none":
            return ()
        return (types[self.reconstruction] * self.capsule.entries, *DECODER_WIDTHS)

    def parameter_count(self, classes: int) -> int:
        primary = self.types[0] * self.appearance_size**2 * (PRIMARY_WINDOW**2 + 2)
        decoder = sum((a + 1) * b for a, b in pairwise(self.decoder_widths(classes)))
        return (
            primary
            + decoder
            + sum(
                layer.children * layer.parents * sum(map(math.prod, layer.spec.pair_shapes))
                for layer in self.layers(classes)
            )
        )

    def forward_flop(self, classes: int, size: int) -> int:
        """Two for each multiply-add of the primary layer, windows, votes and routing."""
        primary = self.appearance_size**2 * (PRIMARY_WINDOW**2 + self.appearance_size)
        total = size**2 * self.types[0] * primary
        for layer, pixels in layouts.output_pixels(self.layers(classes), size):
            passes = layer.spec.taps_per_output + 2 * layer.spec.iterations - 1
            pair = layer.spec.entries * passes + self.pose_size**3 + self.appearance_size**3
            total += pixels * layer.children * layer.parents * pair
        return 2 * total


@dataclass(frozen=True)
class SegCaps:
    """Vector capsules with dynamic routing."""

    name: ClassVar[str] = "segcaps"
    default_loss: ClassVar[LossName] = "spread"
    default_lr: ClassVar[float] = 1e-3
    levels: ClassVar[int] = 4

    iterations: int = 3

    def __post_init__(self) -> None:
        require_between(self, "iterations", 1, 8)

    def layers(self, classes: int) -> list[Layer]:
        return layouts.segcaps_layout(LayerSpec(iterations=self.iterations), classes)

    def parameter_count(self, classes: int) -> int:
        return sum(
            (layer.spec.window**2 * layer.child_length + 1) * layer.parents * layer.length
            for layer in self.layers(classes)
        )

    def forward_flop(self, classes: int, size: int) -> int:
        """Two for each multiply-add of the votes."""
        total = 0
        for layer, pixels in layouts.output_pixels(self.layers(classes), size):
            pair = layer.spec.taps_per_output * layer.child_length * layer.length
            total += pixels * layer.children * layer.parents * pair
        return 2 * total


@dataclass(frozen=True)
class UNetRes:
    """A U-Net of residual blocks, with `widths` channels at each level."""

    name: ClassVar[str] = "unet_res"
    default_loss: ClassVar[LossName] = "generalized_dice"
    default_lr: ClassVar[float] = 2e-4

    widths: tuple[int, ...] = (8, 16, 32, 64)

    def __post_init__(self) -> None:
        _require_levels("widths", self.widths, MOST_WIDTH)

    @property
    def levels(self) -> int:
        return len(self.widths)

    def parameter_count(self, classes: int) -> int:
        def block(inputs: int, outputs: int) -> int:
            return (10 * inputs + 9 * outputs + 5) * outputs

        return (
            sum(block(*step) for step in pairwise((1, *self.widths)))
            + sum((4 * wide + 1) * w + block(2 * w, w) for w, wide in pairwise(self.widths))
            + (self.widths[0] + 1) * classes
        )

    def forward_flop(self, classes: int, size: int) -> int:
        """Two for each multiply-add of the convolutions."""
        total = size**2 * self.widths[0] * classes
        for level, (above, width) in enumerate(pairwise((1, *self.widths))):
            weights = (10 * above + 9 * width) * width
            if level < self.levels - 1:
                weights += (self.widths[level + 1] + 29 * width) * width
            total += math.ceil(size / 2**level) ** 2 * weights
        return 2 * total


@dataclass(frozen=True)
class CustomKeys:
    """A user's model's settings, besides its `args`."""

    levels: int = 4
    """For a U-Net that matches it."""
    softmax: bool | None = None
    """By default, unless its output already is probabilities."""

    def __post_init__(self) -> None:
        require_between(self, "levels", 2, MOST_LEVELS)


@dataclass(frozen=True, kw_only=True)
class Custom(CustomKeys):
    """A user's torch module. Only building it tells its size, so here planning does load torch."""

    default_loss: ClassVar[LossName] = "generalized_dice"
    default_lr: ClassVar[float] = 1e-3

    plugin: Plugin

    @property
    def name(self) -> str:
        return self.plugin.target

    def parameter_count(self, classes: int) -> int:
        return _custom().parameter_count(self, classes)

    def forward_flop(self, classes: int, size: int) -> int:
        return _custom().forward_flop(self, classes, size)

    def tried(self, classes: int, size: int) -> "Custom":
        """With `softmax` settled. Raises `SettingError` if the module does not work."""
        self.parameter_count(classes)
        return replace(self, softmax=_custom().needs_softmax(self, classes, size))


def check_loss(loss: Plugin, classes: int) -> None:
    _custom().check_loss(loss, classes)


def _custom() -> ModuleType:
    return import_module("capsbench.models.custom")


BuiltIn = Matwo | SegCaps | UNetRes
Model = BuiltIn | Custom
Loss = LossName | Plugin
MODELS: dict[str, type[BuiltIn]] = {model.name: model for model in (Matwo, SegCaps, UNetRes)}
