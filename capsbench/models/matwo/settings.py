"""Matwo-CapsNet's settings and size."""

import math
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, Literal

from capsbench.errors import require, require_between, require_literals
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, PoseTreatment, Routing
from capsbench.models.base import Model, Shape, require_levels
from capsbench.models.capsules import layouts
from capsbench.models.capsules.layouts import Layer

DECODER_WIDTHS = (64, 128)


@dataclass(frozen=True)
class Matwo(Model):
    """Matwo-CapsNet, with `shape` capsule types at each level."""

    network = "MatwoCapsNet"
    standard_lr, paper_loss, has_bfloat16 = 5e-3, "spread", False
    is_per_image = True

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
        require_levels("shape", self.shape, 128)
        require(self.window in (1, 3, 5, 7, 9), "window", "must be 1, 3, 5, 7 or 9")
        require_between(self, "iterations", 1, 8)
        require_between(self, "pose_size", 2, 6)
        require_between(self, "appearance_size", 2, 6)
        require_between(self, "reconstruction_weight", 0, 1000)
        require_literals(self)
        is_allowed = self.layout == "default" or self.shape == Matwo.shape
        require(is_allowed, "shape", "is fixed by the original layout; leave it out")

    @property
    def values(self) -> dict[str, Any]:
        fixed = ["shape"] if self.layout == "original" else []
        return {key: value for key, value in super().values.items() if key not in fixed}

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

    @property
    def _primary_taps(self) -> int:
        return self.channels * PRIMARY_WINDOW**2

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
        return (types[self.reconstruction] * self.capsule.entries, *DECODER_WIDTHS, self.channels)

    def parameter_count(self, classes: int) -> int:
        primary = self.types[0] * self.appearance_size**2 * (self._primary_taps + 2)
        decoder = sum((a + 1) * b for a, b in pairwise(self.decoder_widths(classes)))
        return (
            primary
            + decoder
            + sum(
                layer.children * layer.parents * sum(map(math.prod, layer.spec.pair_shapes))
                for layer in self.layers(classes)
            )
        )

    def forward_flop(self, classes: int, shape: Shape) -> int:
        """Two for each multiply-add of the primary layer, windows, votes and routing."""
        primary = self.appearance_size**2 * (self._primary_taps + self.appearance_size)
        total = math.prod(shape) * self.types[0] * primary
        for layer, pixels in layouts.output_pixels(self.layers(classes), shape):
            passes = layer.spec.taps_per_output + 2 * layer.spec.iterations - 1
            pair = layer.spec.entries * passes + self.pose_size**3 + self.appearance_size**3
            total += pixels * layer.children * layer.parents * pair
        return 2 * total
