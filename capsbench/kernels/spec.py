"""What defines a capsule layer apart from its numbers of types. Kernels are compiled per spec."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

Resample = Literal["same", "down", "up"]
PoseTreatment = Literal["scale_coordinates", "scale", "none", "original"]
Routing = Literal["dual", "dynamic"]

PRIMARY_WINDOW = 5
COLUMN_EPSILON = 1e-6
SQUASH_EPSILON = 1e-9

T = TypeVar("T")


class Weights(NamedTuple, Generic[T]):
    """A layer's parameters, or their gradients. Each starts with the axes (children, parents)."""

    window: T
    pose: T
    appearance: T
    bias: T


@dataclass(frozen=True)
class LayerSpec:
    window: int = 5
    resample: Resample = "same"
    pose_size: int = 4
    appearance_size: int = 5
    pose_treatment: PoseTreatment = "scale_coordinates"
    routing: Routing = "dual"
    iterations: int = 3
    scores: bool = False
    """Give each capsule's class score, as its only entry, in place of its matrices."""
    scalar_pose: bool = False
    """Each child's pose is a multiple of the identity, and is given as that one entry."""

    @property
    def pose(self) -> slice:
        return slice(0, self.pose_size**2)

    @property
    def appearance(self) -> slice:
        return slice(self.pose.stop, self.entries)

    @cached_property
    def entries(self) -> int:
        return self.pose_size**2 + self.appearance_size**2

    @property
    def input_entries(self) -> int:
        return 1 + self.appearance_size**2 if self.scalar_pose else self.entries

    @property
    def output_entries(self) -> int:
        return 1 if self.scores else self.entries

    @property
    def scales_pose(self) -> bool:
        return self.pose_treatment in ("scale_coordinates", "scale")

    @property
    def stride(self) -> int:
        return 1 if self.resample == "same" else 2

    @property
    def taps_per_output(self) -> int:
        return self.window**2 // (4 if self.resample == "up" else 1)

    @property
    def padding(self) -> int:
        return (self.window - 1) // 2

    @cached_property
    def pair_shapes(self) -> Weights[tuple[int, ...]]:
        """The shapes of the parameters of one child type and one parent type."""
        return Weights((self.window,) * 2, (self.pose_size,) * 2, (self.appearance_size,) * 2, ())

    def primary_shapes(self, types: int, channels: int) -> list[tuple[int, ...]]:
        """The shapes of the primary layer's filters, biases and matrices."""
        features = types * self.appearance_size**2
        filters = (features, channels, PRIMARY_WINDOW, PRIMARY_WINDOW)
        return [filters, (features,), (types, *self.pair_shapes.appearance)]

    def output_size(self, size: int) -> int:
        return {"same": size, "down": (size + 1) // 2, "up": 2 * size}[self.resample]


class Link(NamedTuple):
    """A layer in a chain, whose inputs and then whose layers' outputs are numbered from 0."""

    spec: LayerSpec
    parents: int
    sources: tuple[int, ...]
    """The capsules that it joins by type. They are cut to the height and width of the last."""
