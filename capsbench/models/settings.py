"""Each model's settings, layout and parameter count. Planning reads these without torch."""

import math
from bisect import bisect
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple

from capsbench.errors import SettingError, require, require_between, require_literals
from capsbench.kernels.spec import PRIMARY_WINDOW, LayerSpec, PoseTreatment, Routing

LossName = Literal["spread", "generalized_dice"]

MATCH_TOLERANCE = 0.02
MOST_LEVELS = 8
MOST_WIDTH = 4096


class Layer(NamedTuple):
    """One capsule layer. A `skip` output is kept until a later layer `joins` it to its input."""

    children: int
    parents: int
    spec: LayerSpec
    skip: bool = False
    joins: bool = False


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
    window: int = 5
    pose_size: int = 4
    appearance_size: int = 5
    pose_treatment: PoseTreatment = "scale_coordinates"
    routing: Routing = "dual"
    iterations: int = 3
    kernel: Literal["fused", "reference"] = "fused"

    def __post_init__(self) -> None:
        _require_levels("shape", self.shape, 128)
        require(self.window in (1, 3, 5, 7, 9), "window", "must be 1, 3, 5, 7 or 9")
        require_between(self, "iterations", 1, 8)
        require_between(self, "pose_size", 2, 6)
        require_between(self, "appearance_size", 2, 6)
        require_literals(self)

    @property
    def levels(self) -> int:
        return len(self.shape)

    @property
    def capsule(self) -> LayerSpec:
        shared = {field.name for field in fields(self)} & {f.name for f in fields(LayerSpec)}
        return LayerSpec(**{name: getattr(self, name) for name in shared})

    def layout(self, classes: int) -> list[Layer]:
        shape, same = self.shape, self.capsule
        down, up = replace(same, resample="down"), replace(same, window=2, resample="up")
        layers = [Layer(shape[0], shape[0], same, skip=True)]
        for level, (above, types) in enumerate(pairwise(shape), start=1):
            layers.append(Layer(above, types, down))
            layers.append(Layer(types, types, same, skip=level < self.levels - 1))
        for level in reversed(range(self.levels - 1)):
            layers.append(Layer(layers[-1].parents, shape[level], up))
            parents = shape[level - 1] if level else classes
            spec = same if level else replace(same, window=1, scores=True)
            layers.append(Layer(2 * shape[level], parents, spec, joins=True))
        return layers

    def parameter_count(self, classes: int) -> int:
        primary = self.shape[0] * self.capsule.appearance_size**2 * (PRIMARY_WINDOW**2 + 2)
        return primary + sum(
            layer.children * layer.parents * sum(map(math.prod, layer.spec.pair_shapes))
            for layer in self.layout(classes)
        )

    def forward_flop(self, classes: int, size: int) -> int:
        """Two for each multiply-add of the primary layer, windows, votes and routing."""
        capsule = self.capsule
        primary = capsule.appearance_size**2 * (PRIMARY_WINDOW**2 + capsule.appearance_size)
        total, sizes = size**2 * self.shape[0] * primary, [size]
        for children, parents, spec, *_ in self.layout(classes):
            if spec.resample == "down":
                sizes.append(spec.output_size(sizes[-1]))
            elif spec.resample == "up":
                sizes.pop()
            passes = spec.taps_per_output + 2 * spec.iterations - 1
            pair = spec.entries * passes + spec.pose_size**3 + spec.appearance_size**3
            total += sizes[-1] ** 2 * children * parents * pair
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


Model = Matwo | UNetRes
MODELS: dict[str, type[Model]] = {model.name: model for model in (Matwo, UNetRes)}


@cache
def matching_unet(target: Model, classes: int) -> UNetRes:
    """The U-Net with as many levels and parameters as `target`, its widths doubling most nearly."""
    wanted, levels = target.parameter_count(classes), target.levels

    def gap(unet: UNetRes) -> float:
        return unet.parameter_count(classes) / wanted - 1

    def doubling(deepest: int) -> list[int]:
        return [max(1, round(deepest / 2**level)) for level in reversed(range(levels))]

    ideal = 1 + bisect(range(1, MOST_WIDTH - 32), 0.0, key=lambda w: gap(UNetRes((*doubling(w),))))
    # Whole widths rarely hit the count, so the deepest one strays, by as little as will do.
    for stray in range(13):
        for width in range(max(1, ideal - stray - 1), ideal + stray + 1):
            *upper, deepest = doubling(width)
            nudged = range(max(1, deepest - stray), deepest + stray + 1)
            unet = min((UNetRes((*upper, last)) for last in nudged), key=lambda u: abs(gap(u)))
            if abs(gap(unet)) <= MATCH_TOLERANCE:
                return unet
    raise SettingError("match", f"finds no U-Net within 2% of {wanted:,} parameters; give widths")
