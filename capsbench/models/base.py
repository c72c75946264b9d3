"""What every model provides. Planning reads models' settings without importing torch."""

from collections.abc import Sequence
from dataclasses import Field, asdict, dataclass, field, fields
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from capsbench.errors import require

if TYPE_CHECKING:
    from torch import nn

    from capsbench.training.settings import LossName, Precision

MOST_LEVELS, MOST_WIDTH = 8, 4096
DERIVED = {"is_derived": True}
"""Marks a field that is no key of a study file."""

Shape = tuple[int, ...]
"""Height and width, after the depth for a 3D network."""
Strides = tuple[tuple[int, ...], ...]
"""For each level, by how much it shrinks each axis of the level before."""


@dataclass(frozen=True)
class Model:
    """A model's settings. Its fields, but for the derived ones, are its keys in a study file."""

    channels: int = field(default=1, kw_only=True, metadata=DERIVED)
    """Of its input. The data sets it."""
    dims: int | Literal["auto"] = field(default="auto", kw_only=True)
    """Whether it takes 2D or 3D inputs. Without data to choose from, `auto` means 2."""

    network: ClassVar[str]
    """Its class in the `network.py` beside it, which takes these settings and the classes."""
    standard_lr: ClassVar[float] = 1e-3
    paper_lr: ClassVar[float] = 1e-3
    paper_loss: ClassVar["LossName"] = "generalized_dice"
    """Each recipe's defaults. The standard recipe has one loss for all models."""
    standard_steps: ClassVar[int | None] = None
    """If it needs another number than the standard recipe's."""
    batch_uses: ClassVar[int] = 1
    """How often training shows it each batch. A frozen encoder then runs only the first time."""
    has_bfloat16: ClassVar[bool] = True
    gains_from_bfloat16: ClassVar[bool] = False
    """Whether `precision: auto` trains it in bfloat16, on devices that are quick at that."""
    has_3d: ClassVar[bool] = False
    is_per_image: ClassVar[bool] = False
    """Whether it treats an image the same in any batch, as batch norm and dropout do not."""

    def build(self, classes: int) -> "nn.Module":
        """Make the torch module. Only now is it imported, so that planning stays quick."""
        folder = type(self).__module__.rpartition(".")[0]
        return getattr(import_module(f"{folder}.network"), self.network)(self, classes)

    @property
    def name(self) -> str:
        """What a study file calls the model: the name of its folder."""
        return type(self).__module__.split(".")[-2]

    @property
    def levels(self) -> int:
        """The number of resolutions, each half the one before."""
        return 4

    @property
    def frame_side(self) -> int | None:
        """The size of whole frames that it was made for, if there is one."""
        return None

    @property
    def values(self) -> dict[str, Any]:
        """Every setting, as labels show it."""
        return {each.name: getattr(self, each.name) for each in study_fields(type(self))}

    @property
    def identity(self) -> dict[str, Any]:
        """Every setting, as JSON values. It enters a trial's id, and `restore_model` reads it."""
        return {"model": self.name, **asdict(self)}

    @property
    def without_weights(self) -> "Model":
        """The same network, built without fetching any pretrained weights."""
        return self

    @property
    def is_3d(self) -> bool:
        return self.dims == 3

    def precision_for(self, asked: "Precision") -> "Precision":
        """What it trains in. `auto` remains where the choice is left to the device."""
        if not self.has_bfloat16 or (asked == "auto" and not self.gains_from_bfloat16):
            return "float32"
        return asked

    def for_patch(self, shape: Shape, spacing: Sequence[float]) -> "Model":
        """Fill in the depth and the strides that suit inputs which were chosen from the data."""
        return self

    def for_data(self, classes: int, shape: Shape) -> "Model":
        """Fill in what depends on the data. Raises `SettingError` if the model does not suit it."""
        return self

    def parameter_count(self, classes: int) -> int:
        """Measured on the module. A model may give a formula instead, which plans faster."""
        network = self.without_weights.build(classes)
        return sum(parameter.numel() for parameter in network.parameters())

    def frozen_parameter_count(self, classes: int) -> int:
        """How many of the counted parameters are not trained."""
        return 0

    def forward_flop(self, classes: int, shape: Shape) -> int:
        """The arithmetic for one image, which orders trials by cost. Also measured by default."""
        import torch
        from torch.utils.flop_counter import FlopCounterMode

        network = self.without_weights.build(classes).eval()
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, self.channels, *shape))
        return counter.get_total_flops()


def study_fields(settings: Any) -> list[Field]:
    return [each for each in fields(settings) if each.metadata != DERIVED]


def require_levels(key: str, sizes: tuple[int, ...], largest: int) -> None:
    require(2 <= len(sizes) <= MOST_LEVELS, key, f"must list 2 to {MOST_LEVELS} levels")
    require(all(1 <= size <= largest for size in sizes), key, f"must be from 1 to {largest} each")


def require_strides(strides: Strides | None, levels: int | None) -> None:
    if strides is not None:
        cause = "must list 2 or 3 numbers for each level, each of them 1 or 2"
        is_valid = {len(each) for each in strides} in ({2}, {3})
        require(is_valid and {s for each in strides for s in each} <= {1, 2}, "strides", cause)
        require(
            levels in (None, len(strides)), "strides", f"must list {levels} levels, as widths does"
        )


def planned_strides(shape: Shape, spacing: Sequence[float], most_levels: int) -> Strides:
    """As nnU-Net, halve an axis while it has 8 voxels and is not twice as coarse as another."""
    sides, sizes, strides = list(shape), list(spacing), [(1,) * len(shape)]
    while len(strides) < most_levels and max(sides) >= 8:
        finest = min(size for size, side in zip(sizes, sides, strict=True) if side >= 8)
        step = [
            2 if side >= 8 and size < 2 * finest else 1
            for size, side in zip(sizes, sides, strict=True)
        ]
        if step.count(2) < 2:
            break
        strides.append(tuple(step))
        sides = [-(-side // by) for side, by in zip(sides, step, strict=True)]
        sizes = [size * by for size, by in zip(sizes, step, strict=True)]
    return tuple(strides)


def strides_for(shape: Shape, spacing: Sequence[float], levels: int) -> Strides:
    """For a network whose depth is given. Levels past the planned ones shrink no further."""
    planned = planned_strides(shape, spacing, levels)
    return (*planned, *[planned[0]] * (levels - len(planned)))


def halving_strides(levels: int, dims: int) -> Strides:
    return ((1,) * dims, *[(2,) * dims] * (levels - 1))
