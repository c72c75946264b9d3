"""How a network is trained."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from capsbench.errors import require, require_between
from capsbench.models.base import Shape
from capsbench.plugins.plugin import CustomLoss, CustomStep, Plugin
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.view import View

LossName = Literal["dice_ce", "spread", "generalized_dice"]
Recipe = Literal["standard", "paper"]
Precision = Literal["auto", "float32", "bfloat16"]
Normalisation = Literal["dataset", "volume", "window"]
Auto = Literal["auto"]
Flip = bool | Literal["horizontal", "vertical"]

DEFAULT_RECIPE: Recipe = "standard"
DEFAULT_EPOCHS = 200
WHOLE_FRAME_BATCH = 2
SGD_LR = 1e-2
# With few points, one lucky epoch in the last quarter passes for still improving.
VALIDATIONS_IN_A_STEP_BUDGET = 40
LEAST_VALIDATION_GAP, MOST_VALIDATION_GAP = 20, 500
DECAY_SHARE = 0.25

RECIPES: dict[Recipe, dict[str, Any]] = {
    "paper": {},
    "standard": {
        "steps": 3000,
        "size": "auto",
        "batch": "auto",
        "context": "auto",
        "precision": "auto",
        "last_batch": "filled",
        "optimiser": "muon",
        "weight_decay": 0.1,
        "warmup": 100,
        "schedule": "late_decay",
        "weights": "last",
        "labels": "soft",
        "validation": "native",
        "augment": {
            "rotate": 15.0,
            "flip": "auto",
            "scale": 0.25,
            "shift": 0.075,
            "elastic": 0.025,
            "gamma": 0.5,
            "gain": 0.35,
            "shading": 0.2,
            "noise": 0.04,
        },
    },
}
"""What each recipe changes of `Train`'s own defaults, which are the paper's."""


Loss = LossName | CustomLoss | CustomStep


class RateScales(dict[str, float]):
    """Hashable, as all settings are."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True)
class Augment:
    """The strength of each random change. docs/reference/training.md defines them."""

    rotate: float = 180.0
    flip: Flip | Auto = True
    scale: float = 0.0
    shift: float = 0.0
    elastic: float = 0.0
    gamma: float = 0.0
    gain: float = 0.0
    shading: float = 0.0
    noise: float = 0.0
    custom: Plugin | None = None

    def __post_init__(self) -> None:
        require_between(self, "rotate", 0, 180)
        for key in ("scale", "shift", "elastic", "gamma", "gain", "shading", "noise"):
            require_between(self, key, 0, 1)


@dataclass(frozen=True)
class Train:
    recipe: Recipe = field(default="paper", compare=False)
    """Where the settings that a study leaves out came from."""
    epochs: int | None = None
    steps: int | None = None
    size: int | tuple[int, int] | Auto | None = 256
    """What whole frames are resized to. Planning makes it None if it chooses patches."""
    spacing: float | tuple[float, ...] | Auto | None = None
    patch: tuple[int, ...] | Auto | None = None
    batch: int | Auto = 1
    last_batch: Literal["short", "filled"] = "short"
    seed: int = 0
    optimiser: Literal["adam", "adamw", "muon", "sgd"] | Plugin = "adam"
    weight_decay: float = 0.0
    momentum: float = 0.9
    clip_norm: float | None = None
    lr_scale: dict[str, float] | None = None
    """By patterns of parameters' names."""
    ema: float | None = None
    """The decay of a running average of the weights, which is then validated and tested."""
    warmup: int = 0
    schedule: Literal["constant", "late_decay", "cosine", "polynomial"] = "constant"
    weights: Literal["best", "last"] = "best"
    precision: Precision = "float32"
    normalise: Literal["auto", "image"] | Normalisation | tuple[Normalisation, ...] = "auto"
    """`auto` is `dataset` for frames. For volumes it is `window` in CT, and else `volume`."""
    grey: bool = False
    context: int | Auto = 0
    """The neighbouring slices or frames that the network sees on each side."""
    labels: Literal["hard", "soft"] = "hard"
    validation: Literal["resized", "native"] = "resized"
    augment: Augment = Augment()
    checkpoint_seconds: float = field(default=60.0, compare=False)
    stall_seconds: float = field(default=180.0, compare=False)
    """These two change no result, so they are no part of a trial's id."""

    def __post_init__(self) -> None:
        require(None in (self.epochs, self.steps), "steps", "and epochs are both given; keep one")
        require_between(self, "epochs", 1, 100_000)
        require_between(self, "steps", 1, 100_000_000)
        self._check_sampling()
        if self.batch != "auto":
            require_between(self, "batch", 1, 1024)
        require_between(self, "seed", 0, 2**32 - 1)
        require_between(self, "weight_decay", 0, 10)
        require_between(self, "momentum", 0.01, 0.999)
        require_between(self, "clip_norm", 0, 10**9)
        require_between(self, "ema", 0, 0.999999)
        if self.lr_scale is not None:
            is_valid = all(0 <= scale <= 10**6 for scale in self.lr_scale.values())
            require(is_valid, "lr_scale", "must give each pattern a number from 0 to 1,000,000")
            object.__setattr__(self, "lr_scale", RateScales(self.lr_scale) or None)
        require_between(self, "warmup", 0, 100_000_000)
        require_between(self, "checkpoint_seconds", 0, 10**7)
        require_between(self, "stall_seconds", 1, 10**7)
        if self.context != "auto":
            require_between(self, "context", 0, 8)
        require(self.normalise, "normalise", "must list each channel's")
        if isinstance(self.normalise, tuple) and len(set(self.normalise)) == 1:
            object.__setattr__(self, "normalise", self.normalise[0])

    def _check_sampling(self) -> None:
        def fill(key: str, value: object) -> None:
            if getattr(self, key) == "auto":
                object.__setattr__(self, key, value)

        fill("spacing", None)
        fill("patch", None)
        sizes = self.spacing if isinstance(self.spacing, tuple) else (self.spacing or 1.0,)
        require(all(0 < float(size) < 1000 for size in sizes), "spacing", "must be above 0")
        require(
            self.spacing != 0 and len(sizes) in (1, 2, 3),
            "spacing",
            "must be 1 to 3 numbers above 0",
        )
        if self.patch is not None:
            is_valid = len(self.patch) in (2, 3) and all(
                4 <= int(side) <= 2048 for side in self.patch
            )
            require(is_valid, "patch", "must list 2 or 3 sides, each from 4 to 2,048")
        if self.size in ("auto", None):
            return
        for key in ("spacing", "patch"):
            cause = "and size are both given; keep size for whole frames, or remove it for patches"
            require(getattr(self, key) is None, key, cause)
        require(all(4 <= side <= 2048 for side in self.shape), "size", "must be from 4 to 2,048")
        fill("batch", WHOLE_FRAME_BATCH)
        fill("context", 0)
        if len(set(self.shape)) == 1:
            # So that 64 and [64, 64] are one trial.
            object.__setattr__(self, "size", self.shape[0])

    @staticmethod
    def of(settings: dict[str, Any]) -> "Train":
        """From a recipe's settings or an `identity`. A user's own augmentation is left out."""
        augment = Augment(**settings.get("augment", {}) | {"custom": None})
        values: dict[str, Any] = settings | {"augment": augment}
        if isinstance(values.get("optimiser"), dict):
            values["optimiser"] = values["optimiser"]["target"]
        values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
        return Train(**values)

    @property
    def shape(self) -> Shape:
        """Of the network's input. It is empty while that is still to be chosen from the data."""
        if isinstance(self.size, int):
            return self.size, self.size
        return next((each for each in (self.size, self.patch) if isinstance(each, tuple)), ())

    # Planning replaces every `auto` by a value, before these are asked for.

    @property
    def batch_size(self) -> int:
        return int(self.batch)

    def sampling(self, unit: str = "mm") -> Sampling:
        if isinstance(self.spacing, tuple):
            return Sampling(None, self.spacing, self.shape, unit)
        return Sampling(self.shape)

    @property
    def identity(self) -> dict[str, Any]:
        """Every setting that affects the training, as JSON values."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        custom = self.augment.custom
        values["augment"] = vars(self.augment) | {"custom": custom.identity if custom else None}
        if isinstance(self.optimiser, Plugin):
            values["optimiser"] = self.optimiser.identity
        values["epochs"] = None if self.steps else self.epochs or DEFAULT_EPOCHS
        return values

    @property
    def plugins(self) -> list[Plugin]:
        return [each for each in (self.augment.custom, self.optimiser) if isinstance(each, Plugin)]

    def normalisations(self, channels: int) -> tuple[str, ...]:
        """The kind of normalisation for each channel of a frame."""
        return self.normalise if isinstance(self.normalise, tuple) else (self.normalise,) * channels

    def view(self, inputs: int) -> View:
        """What a network with this many input channels is shown."""
        channels = inputs // (1 + 2 * int(self.context))
        kinds = self.normalisations(channels)
        return View(channels, int(self.context), tuple(kind == "volume" for kind in kinds))

    def steps_per_pass(self, frames: int) -> int:
        return math.ceil(frames / self.batch_size)

    def smallest_batch(self, frames: int) -> int:
        is_full = self.last_batch == "filled" or self.patch
        return self.batch_size if is_full else frames % self.batch_size or self.batch_size

    def total_steps(self, frames: int) -> int:
        return self.steps or (self.epochs or DEFAULT_EPOCHS) * self.steps_per_pass(frames)

    def steps_before_decay(self, frames: int) -> int:
        """Under `late_decay`, these first steps are the same in every longer training."""
        return int((1 - DECAY_SHARE) * self.total_steps(frames))

    def validation_steps(self, frames: int) -> list[int]:
        """The steps after which the network is validated. Each ends an epoch."""
        total = self.total_steps(frames)
        if self.steps and self.schedule == "late_decay":
            # The same in every longer training.
            steps = [LEAST_VALIDATION_GAP]
            while (last := steps[-1]) < total:
                steps.append(last + min(max(last // 6, LEAST_VALIDATION_GAP), MOST_VALIDATION_GAP))
            return [*steps[:-1], total]
        count = VALIDATIONS_IN_A_STEP_BUDGET if self.steps else self.epochs or DEFAULT_EPOCHS
        return sorted({math.ceil(total * point / count) for point in range(1, count + 1)})
