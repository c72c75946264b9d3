"""A trial: one network, trained once on one fold."""

from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

from capsbench.data.frames import Annotation
from capsbench.data.splits import Fold
from capsbench.files import digest
from capsbench.models.plugin import Plugin
from capsbench.models.settings import Custom, Loss, Model
from capsbench.training.settings import DEFAULT_EPOCHS, Augment, Train

# Raise this when the same settings would train a different network.
NUMERICS_VERSION = 1
# The fixed cost of a step, as the arithmetic that would take as long.
STEP_OVERHEAD_FLOP = 200_000_000


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    loss: Loss
    lr: float
    train: Train
    fold: Fold
    classes: int
    """With the background."""
    origin: str
    source: "Trial | None" = None
    """The trial whose weights this one starts from."""
    zero_shot: bool = False
    """Test the source's weights as they are."""

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What differs from the frozen defaults, so that adding a setting changes no id."""
        train = dict(_changed(self.train))
        if self.train.epochs == DEFAULT_EPOCHS:
            del train["epochs"]
        method = {
            "model": self.model.name,
            **_changed(self.model),
            "loss": str(self.loss),
            "lr": self.lr,
        }
        if isinstance(self.model, Custom):
            method.pop("levels", None)
            method |= _plugged(method.pop("plugin"), "")
        if isinstance(self.loss, Plugin):
            method |= _plugged(self.loss, "loss_")
        own = {"method": method, "train": train, "classes": self.classes, "fold": self.fold.index}
        return own | (
            {"source": self.source.id, "zero_shot": self.zero_shot} if self.source else {}
        )

    @cached_property
    def id(self) -> str:
        return digest(NUMERICS_VERSION, self.settings, self.fold.content)

    @property
    def seed(self) -> int:
        """Differs between folds, so that their spread includes that of the initial weights."""
        return int(digest(self.train.seed, self.fold.index)[:15], 16)

    @property
    def params(self) -> int:
        return _parameter_count(self.model, self.classes)

    @property
    def steps(self) -> int:
        return 0 if self.zero_shot else self.train.total_steps(len(self.fold.train))

    @property
    def step_work(self) -> int:
        """A rough cost, to order trials and to estimate the time left."""
        flop = 3 * self.train.batch * _forward_flop(self.model, self.classes, self.train.size)
        return flop + STEP_OVERHEAD_FLOP

    @cached_property
    def work(self) -> int:
        return max(self.steps, 1) * self.step_work


@dataclass(frozen=True, eq=False)
class GivenTrial:
    """Masks from elsewhere for a fold's test frames. They are stored and scored like any."""

    masks: tuple[Annotation, ...]
    content: str
    fold: Fold
    origin: str

    train = Train()
    params, steps, source = None, 0, None

    @property
    def settings(self) -> dict[str, Any]:
        return {"predictions": self.content, "fold": self.fold.index}

    @cached_property
    def id(self) -> str:
        return digest(self.settings, self.fold.content, self.fold.test[0].mask_values)


def _plugged(plugin: Plugin, prefix: str) -> dict[str, Any]:
    return {f"{prefix}args": plugin.args, f"{prefix}code": plugin.code}


@cache
def _changed(settings: Any) -> dict[str, Any]:
    return {
        field.name: _changed(value) if isinstance(value, Augment) else value
        for field in fields(settings)
        if field.compare and (value := getattr(settings, field.name)) != field.default
    }


@cache
def _forward_flop(model: Model, classes: int, size: int) -> int:
    return model.forward_flop(classes, size)


@cache
def _parameter_count(model: Model, classes: int) -> int:
    return model.parameter_count(classes)
