"""A study's typed settings."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args
from unicodedata import normalize

from capsbench.config.tuning import Search, Tuning
from capsbench.data.splits.settings import Split
from capsbench.data.splits.subsets import Where
from capsbench.errors import SettingError, require, require_between, suggest
from capsbench.ivus.challenge import Observer
from capsbench.metrics.definitions import METRICS
from capsbench.models.base import Model
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomStep, LossLabels, LossTakes
from capsbench.prediction.postprocess import Evaluate
from capsbench.store.plan import Reading
from capsbench.training.settings import Loss, LossName, Train
from capsbench.yamlfile import Section

Profile = Literal["preview", "full"]
Mode = Literal["retrained", "zero_shot", "fine_tuned"]


def _require_data(data: str) -> None:
    require(data and data.isprintable(), "data", "must be a name or a path")


@dataclass(frozen=True)
class Published:
    published: int | tuple[int, ...] = ()

    def __post_init__(self) -> None:
        known = all(1 <= table <= 12 for table in self.tables)
        require(known, "published", "must list tables of the paper, by their numbers from 1 to 12")
        one_set = len({table > 10 for table in self.tables}) < 2
        require(
            one_set,
            "published",
            "mixes tables of 20 MHz (1 to 10) and 40 MHz (11 and 12); keep one kind",
        )

    @property
    def tables(self) -> tuple[int, ...]:
        return self.published if isinstance(self.published, tuple) else (self.published,)


@dataclass(frozen=True, kw_only=True)
class Header(Published):
    name: str
    data: str
    baseline: str | None = None
    seeds: tuple[int, ...] | None = None
    search: Search | None = None
    also_untuned: bool = False
    observer: Observer | None = None
    report: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        super().__post_init__()
        cause = (
            "becomes a folder's name, so it must start with a letter or digit, and hold at most "
            "80 letters, digits, spaces or . - _"
        )
        require(re.fullmatch(r"[^\W_][\w .-]{0,79}", normalize("NFC", self.name)), "name", cause)
        _require_data(self.data)
        margins = self.report.margin if isinstance(self.report.margin, dict) else ()
        for name in [*self.report.metrics, *margins]:
            cause = f"names the unknown metric '{name}'; {suggest(name, METRICS)}"
            require(name in METRICS, "report", cause)
        if self.seeds is not None:
            valid = {seed for seed in self.seeds if 0 <= seed < 2**32}
            require(
                0 < len(valid) == len(self.seeds),
                "seeds",
                "must list different whole numbers of 0 or more, such as [0, 1, 2]",
            )


@dataclass(frozen=True)
class MethodKeys:
    """The keys of a method that are not its model's settings."""

    loss: str | None = None
    loss_takes: LossTakes | None = None
    loss_labels: LossLabels | None = None
    lr: float | None = None
    match: str | None = None
    step: str | None = None
    teacher: str | None = None
    depends_on: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        cause = "must list files, folders or variables, such as [atlas.npy, $GAIN]"
        require(
            all(re.fullmatch(r"\$\w+|[^$\0][^\0]*", e) for e in self.depends_on),
            "depends_on",
            cause,
        )
        if (name := self.loss) and name not in get_args(LossName) and ":" not in name:
            how = "write your own as package.module:Name"
            remedy = how if "." in name else suggest(name, get_args(LossName))
            raise SettingError("loss", f"'{name}' is unknown; {remedy}")
        cause = "returns the loss itself, so the method takes no 'loss'; keep one"
        require(not (self.step and self.loss), "step", cause)
        require(self.lr != 0, "lr", "must be above 0")
        require_between(self, "lr", 0, 10)


@dataclass(frozen=True)
class TransferSource:
    """Where a transfer starts. Its `train`, laid over the study's, is part of each `Setup`."""

    data: str
    split: Split = field(default_factory=Split)

    def __post_init__(self) -> None:
        _require_data(self.data)


@dataclass(frozen=True)
class FurtherTest:
    """An entry of `also_test`."""

    name: str
    data: str
    where: Where


@dataclass(frozen=True)
class Transfer:
    modes: tuple[Mode, ...] = ("retrained", "zero_shot", "fine_tuned")

    def __post_init__(self) -> None:
        require(
            0 < len(self.modes) == len(set(self.modes)),
            "modes",
            "must list at least one mode, and none twice",
        )


@dataclass(frozen=True)
class Setup:
    """Everything that one method's trials share, whatever their fold and seed."""

    model: Model
    loss: Loss
    lr: float
    train: Train
    source_train: Train | None
    fine_train: Train | None
    evaluate: Evaluate
    depends_on: tuple[str, ...] = ()
    teacher: "Teacher | None" = None

    @property
    def may_use_unlabelled(self) -> bool:
        return bool(self.teacher) or isinstance(self.loss, CustomStep)


@dataclass(frozen=True)
class Teacher:
    name: str
    """A method's, or `self`."""
    tuning: Tuning = field(default_factory=Tuning)
    """That method's."""

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Outside:
    """In place of a setup: masks that another tool or observer made."""

    predictions: str


@dataclass(frozen=True)
class MethodSpec:
    """A row of a report's table: one of the study's methods, or a variant of one."""

    name: str
    label: str
    method: str
    """Its entry under `methods`."""
    tuning: Tuning
    document: Section
    """The study as this row sees it. A stage's winner hands its own to the next stage."""
    outside: Outside | None = None
    """If so, there are no candidates."""
    is_base: bool = False

    @property
    def candidates(self) -> dict[str, Setup]:
        return {candidate.name: candidate.setup for candidate in self.tuning.candidates}


@dataclass(frozen=True)
class Cell:
    """One grid combination of one table, in which all methods meet on the same frames."""

    setting: str
    """The grid's values in words."""
    grid: dict[str, Any]
    header: Header
    split: Split
    methods: list[MethodSpec]
    document: Section
    baseline: str | None
    published: tuple[int, ...]
    finder: Finder
    mode: Mode = "retrained"
    source: TransferSource | None = None
    varied: str = "method"
    """What the methods' labels are values of."""
    stage: "Stage | None" = None
    table: str = ""
    """Names the group, stage, transfer mode or tuning. Cells that share it share a table."""
    dataset: str = ""
    """Its entry under `datasets`."""
    where: Where = ()
    further_test: FurtherTest | None = None


@dataclass(frozen=True)
class Stage:
    """What it takes to build a stage's cell again, once the stage before it has a winner."""

    name: str
    plain: Cell


@dataclass(frozen=True)
class Study:
    name: str
    profile: Profile
    chains: list[list[Cell]]
    """Independent runs of cells. In a run of stages, each shows the study's own base for now."""
    data: dict[str, Path | None]
    """Where each data name points; None for the built-in simulator."""
    note: str | None
    file: Path
    digest: str
    """Of the study file's content."""
    predictions: dict[str, Path]
    """Where each `Outside` points."""
    finder: Finder

    @property
    def observer(self) -> Observer | None:
        return self.chains[0][0].header.observer
