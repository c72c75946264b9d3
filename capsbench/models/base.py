"""What every model provides. Planning reads models' settings without importing torch."""

from dataclasses import Field, asdict, dataclass, field, fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from capsbench.errors import require

if TYPE_CHECKING:
    from torch import nn

    from capsbench.training.settings import LossName

MOST_LEVELS, MOST_WIDTH = 8, 4096

Shape = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class Model:
    """A model's settings. Its fields, but for `channels`, are its keys in a study file."""

    channels: int = field(default=1, kw_only=True)
    """Of its input. The data sets it."""

    network: ClassVar[str]
    """Its class in the `network.py` beside it, which takes these settings and the classes."""
    standard_lr: ClassVar[float] = 1e-3
    paper_lr: ClassVar[float] = 1e-3
    paper_loss: ClassVar["LossName"] = "generalized_dice"
    """Each recipe's defaults. The standard recipe has one loss for all models."""
    has_bfloat16: ClassVar[bool] = True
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
    is_model = issubclass(settings, Model)
    return [each for each in fields(settings) if not (is_model and each.name == "channels")]


@cache
def changed_settings(settings: Any) -> dict[str, Any]:
    """The settings that differ from their defaults. A new one thus changes no id."""
    return {
        each.metadata.get("stored_as", each.name): (
            changed_settings(value) if is_dataclass(type(value)) else value
        )
        for each in fields(settings)
        if each.compare and (value := getattr(settings, each.name)) != each.default
    }


def require_levels(key: str, sizes: tuple[int, ...], largest: int) -> None:
    require(2 <= len(sizes) <= MOST_LEVELS, key, f"must list 2 to {MOST_LEVELS} levels")
    require(all(1 <= size <= largest for size in sizes), key, f"must be from 1 to {largest} each")
