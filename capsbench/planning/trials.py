"""Trials, which train a network, and evaluations, which test one. Each has an id of its own."""

import math
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any, Literal

from capsbench.data.cases import Cases
from capsbench.data.labels.annotation import Annotation
from capsbench.hashing import digest
from capsbench.models.base import Model, Shape
from capsbench.plugins.plugin import CustomLoss, CustomStep, Plugin
from capsbench.prediction.postprocess import Evaluate
from capsbench.preparation.reading import content_digest, images_digest
from capsbench.preparation.sampling import MOST_MONITORED_VOXELS, Sampling, patches_in
from capsbench.preparation.view import View
from capsbench.training.settings import Loss, Train

# Raise this when the same settings would train a different network.
NUMERICS_VERSION = 3
# The fixed cost of a step, as the arithmetic that would take as long.
STEP_OVERHEAD_FLOP = 200_000_000


@dataclass(frozen=True, eq=False)
class Trial:
    """One training. It knows nothing of any test set."""

    model: Model
    loss: Loss
    lr: float
    train: Train
    training: Cases
    validation: Cases
    fold: int
    origin: str
    parent: "Trial | None" = None
    """The trial whose weights this one starts from."""
    workers: int = 1
    """How many share each batch, for a model whose training depends on that."""
    unit: str = "mm"
    """Of the spacing that it is trained at."""
    unlabelled: Cases = field(default_factory=Cases)
    """What it also learns from: with a teacher's masks, its own, or in the user's step."""
    teaching: "Evaluation | Literal['self'] | None" = None
    """The masks of those."""
    frozen_by_rates: int = 0

    @property
    def classes(self) -> int:
        """With the background."""
        return self.training[0].labelling.classes

    @cached_property
    def view(self) -> View:
        return self.train.view(self.model.channels)

    @cached_property
    def sampling(self) -> Sampling:
        sampling = self.train.sampling(self.unit)
        if not self.model.is_3d:
            return sampling
        return sampling._replace(cut=(self.parent or self).training[0].geometry.cut)

    @property
    def inputs_a_pass(self) -> int:
        """The frames or patches that make one pass over the training cases."""
        return _patches_in(self.training, self.sampling)

    @property
    def monitored(self) -> Cases:
        """The validation cases that are scored while it trains: with patches, the first few."""
        return _first_few(self.validation) if self.sampling.patch else self.validation

    @property
    def normalisations(self) -> tuple[str, ...]:
        return self.train.normalisations(self.view.channels)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting, with its resolved value."""
        method = _identity(self.model) | {"loss": str(self.loss), "lr": self.lr}
        if isinstance(self.loss, CustomLoss | CustomStep):
            method |= self.loss.identity
        train = _identity(self.train)
        settings = {"method": method, "train": train, "classes": self.classes, "fold": self.fold}
        if self.parent:
            settings["source"] = self.parent.id
        if self.teaching:
            settings["teacher"] = getattr(self.teaching, "id", self.teaching)
        if self.workers > 1:
            settings["workers"] = self.workers
        return settings

    @cached_property
    def data_digests(self) -> dict[str, str]:
        parts = {"train": self.training, "validation": self.validation}
        if self.unlabelled:
            parts["unlabelled"] = self.unlabelled
        return {
            name: content_digest(cases, self.view, self.sampling) for name, cases in parts.items()
        }

    @property
    def needs(self) -> "list[tuple[Trial, str]]":
        """The trials that it builds on, each with the id of the weights or the masks it takes."""
        needed = [(self.parent, self.parent.id)] if self.parent else []
        if isinstance(self.teaching, Evaluation) and isinstance(self.teaching.source, Trial):
            needed.append((self.teaching.source, self.teaching.id))
        return needed

    @cached_property
    def id(self) -> str:
        """Settings that are off are left out, so that a new one changes no id until it is used."""
        method, train = self.settings["method"], self.settings["train"]
        # The hash of the pixels is that of the grey images, whether the files were grey or not.
        train = switched_on(train | {"grey": False}) | {"augment": switched_on(train["augment"])}
        settings = self.settings | {"method": switched_on(method), "train": train}
        return digest(NUMERICS_VERSION, settings, self.data_digests)

    @property
    def plugins(self) -> list[Plugin]:
        """The user's own model, loss or step, augmentation and optimiser."""
        found = (getattr(part, "plugin", None) for part in (self.model, self.loss))
        return [*filter(None, found), *self.train.plugins]

    @cached_property
    def lineage(self) -> str | None:
        """Shared by the trials that differ only in length, if each begins as the longer ones do."""
        follows_progress = self.loss == "spread" or isinstance(self.loss, CustomStep)
        if self.train.schedule != "late_decay" or follows_progress or self.teaching == "self":
            return None
        return replace(self, train=_shortest(self.train)).id

    @property
    def seed(self) -> int:
        """Differs between folds, so that their spread includes that of the initial weights."""
        return int(digest(self.train.seed, self.fold)[:15], 16)

    @property
    def params(self) -> int:
        return _parameter_count(self.model, self.classes)

    @property
    def frozen_params(self) -> int:
        return min(
            self.params, _frozen_parameter_count(self.model, self.classes) + self.frozen_by_rates
        )

    @property
    def steps(self) -> int:
        return self.train.total_steps(self.inputs_a_pass)

    def flop(self, cases: Cases) -> int:
        """To pass once over one of these cases, on average: no overlap, and no mirror images."""
        inputs = _patches_in(cases, self.sampling) / len(cases)
        return round(inputs * _forward_flop(self.model, self.classes, self.train.shape))

    @property
    def step_work(self) -> int:
        """A rough cost, to order trials and to estimate the time left."""
        passes = 6 if self.unlabelled else 3
        flop = (
            passes
            * self.train.batch_size
            * _forward_flop(self.model, self.classes, self.train.shape)
        )
        return flop + STEP_OVERHEAD_FLOP


@dataclass(frozen=True, eq=False)
class OutsideMasks:
    """Masks that another tool or observer made, one for each case of an evaluation."""

    masks: tuple[Annotation, ...]
    id: str


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Predictions for some cases. Its id holds their images, but not their true masks."""

    source: Trial | OutsideMasks
    cases: Cases
    settings: Evaluate

    @cached_property
    def id(self) -> str:
        if isinstance(self.source, Trial):
            images = images_digest(self.cases, self.source.view, self.source.sampling)
        else:
            images = images_digest(self.cases, View())
        return digest(self.source.id, images, switched_on(vars(self.settings)))

    @property
    def trial_id(self) -> str | None:
        return self.source.id if isinstance(self.source, Trial) else None


@dataclass(frozen=True, eq=False)
class Task:
    """What a worker does in one go: train a trial unless it is stored, then evaluate it."""

    trial: Trial
    evaluations: tuple[Evaluation, ...]
    trains: bool = True
    name: str = ""

    @property
    def steps(self) -> int:
        return self.trial.steps if self.trains else 0

    @cached_property
    def work(self) -> int:
        return max(self.steps, 1) * self.trial.step_work

    @property
    def cases(self) -> list[Cases]:
        return [
            self.trial.training,
            self.trial.validation,
            self.trial.unlabelled,
            *(e.cases for e in self.evaluations),
        ]


def switched_on(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, False, "none")}


@cache
def _identity(settings: Model | Train) -> dict[str, Any]:
    return settings.identity


@lru_cache(maxsize=1024)
def _patches_in(cases: Cases, sampling: Sampling) -> int:
    return patches_in((sampling.shape_for(case.geometry) for case in cases), sampling)


@lru_cache(maxsize=1024)
def _first_few(cases: Cases) -> Cases:
    """They are taken from all over the set, and those with a class come first."""
    order = sorted(
        cases, key=lambda case: (not case.has_foreground, digest(case.survey.grey_digest))
    )
    totals = accumulate(math.prod(case.geometry.shape) for case in order)
    chosen = set(order[: max(1, sum(total <= MOST_MONITORED_VOXELS for total in totals))])
    return Cases(case for case in cases if case in chosen)


@cache
def _shortest(train: Train) -> Train:
    return replace(train, steps=1) if train.steps else replace(train, epochs=1)


@cache
def _forward_flop(model: Model, classes: int, shape: Shape) -> int:
    return model.forward_flop(classes, shape)


@cache
def _parameter_count(model: Model, classes: int) -> int:
    return model.parameter_count(classes)


@cache
def _frozen_parameter_count(model: Model, classes: int) -> int:
    return model.frozen_parameter_count(classes)
