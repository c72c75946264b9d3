"""The plan of a study. The planner makes it, study.json holds it, and reports read it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from capsbench.errors import require


@dataclass(frozen=True)
class DataSummary:
    origin: str
    frames: int
    patients: int
    classes: tuple[str, ...]
    mask_values: tuple[int, ...]
    unit: str
    fingerprint: str
    path: str | None
    """None for the built-in simulator."""
    columns: tuple[str, ...] = ()
    """The manifest's other columns."""
    noun: str = "frame"
    """Or 'volume': what `frames`, the splits and the rows of scores count."""
    modalities: tuple[str, ...] = ()
    """What tells an image's files apart, if it has several."""
    channels: int = 1
    regions: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Unions of classes that are scored too, each with its classes' numbers."""

    @property
    def scored(self) -> tuple[str, ...]:
        return (*self.classes, *self.regions)


@dataclass(frozen=True)
class Reading:
    """How a study's results are read: its `report` section."""

    metrics: tuple[str, ...] = ()
    margin: float | dict[str, float] | None = None
    """Differences under it count as none. One number is for the first metric."""
    average: Literal["frames", "patients"] = "frames"

    def __post_init__(self) -> None:
        margins = self.margin.values() if isinstance(self.margin, dict) else [self.margin or 0]
        require(all(0 <= margin < 1e6 for margin in margins), "margin", "must be 0 or more")


@dataclass(frozen=True)
class FoldFrames:
    """Each part's frame or volume names, with their patients."""

    train: dict[str, str]
    validation: dict[str, str]
    test: dict[str, str]
    unlabelled: dict[str, str] = field(default_factory=dict)
    """Empty unless a method learns from them."""

    @property
    def labelled(self) -> dict[str, dict[str, str]]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


@dataclass(eq=False, slots=True)
class PlannedTrial:
    """A trial, or outside masks, in one comparison. A trial can be in many, and trains once."""

    id: str
    """For outside masks, that of their evaluation."""
    evaluation: str | None
    """None for a transfer's source and for a teacher, which only provide weights or masks."""
    method: str
    candidate: str
    role: Literal["result", "candidate", "source", "teacher", "search"]
    """Only a result's test scores are reported. A search's shortened trainings are not tested."""
    fold: int
    seed: int
    params: int | None
    """None for outside masks, and for a tool."""
    steps: int
    size: int | tuple[int, ...]
    split: int
    """Its place in the plan's `splits`."""
    train_set: str
    origin: str
    settings: dict[str, Any]
    frozen_params: int = 0
    """How many of `params` are not trained."""
    finished: bool = False
    failure: str | None = None
    native_dice: float | None = None
    """Validation Dice scored as test frames are, where the trials' own are not comparable."""
    stored_under: str | None = None
    """The trial whose folder holds the evaluation; None for outside masks."""
    lineage: str | None = None
    """Names the states that a longer training would go on from."""
    recipe: str = "paper"
    evaluate: dict[str, Any] = field(default_factory=dict)
    """What is done to its predictions."""
    teacher: str | None = None
    unlabelled: int = 0
    """How many images it learns from without their masks."""
    flop: int | None = None
    """Of a finished result: for one pass over a test scan of the mean size."""


@dataclass(frozen=True)
class PublishedValue:
    table: int
    class_name: str
    metric: str
    unit: str | None
    mean: float
    sd: float


@dataclass(frozen=True)
class Range:
    """The numbers that a search may give a setting."""

    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False

    def share(self, value: float) -> float:
        """0 at the low end, and 1 at the high end."""
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    @property
    def middle(self) -> float:
        return math.sqrt(self.low * self.high) if self.is_log else (self.low + self.high) / 2

    def rounded(self, value: float) -> float:
        """A number in the range that is short to write. A narrow range needs more digits."""
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = 3 + round(math.log10(narrowness))
        value = round(value) if self.is_whole else float(f"{value:.{digits}g}")
        return min(max(value, self.low), self.high)


TriedState = Literal["chosen", "lost", "stopped early", "diverged", "undecided"]


@dataclass(frozen=True)
class Tried:
    """A candidate of one method's tuning, in one fold."""

    method: str
    fold: int
    name: str
    values: dict[str, Any]
    state: TriedState
    steps: int
    trial: str
    """The id of its longest training. With several seeds, that of the last."""
    validation_dice: float | None
    """Of that training."""
    first_dice: float | None
    """Of its shortest training, which all its rivals had too."""


@dataclass
class Method:
    """A row of a table. Its name follows from its settings; its label is only for display."""

    name: str
    label: str
    is_base: bool = False
    """Whether it is what a group or a stage varies."""
    published: list[PublishedValue] | None = None
    """None unless the study names tables of the paper."""
    chosen: dict[str, str] | None = None
    """The settings that its first fold chose from the data, each with its value and the reason."""
    searched: dict[str, Range | None] = field(default_factory=dict)
    """The settings that a search samples. One with a list of values has no range."""
    search_counts: tuple[int, int] = (0, 0)
    """How many candidates it tries, and how many besides the first train to the end."""


@dataclass(frozen=True)
class Choice:
    """A selection made on validation data. `method` and `fold` are None for a stage."""

    method: str | None
    fold: int | None
    validation_dice: dict[str, float]
    chosen: str
    edges: tuple[str, ...] = ()
    """Such as 'the highest lr', where a candidate further out might have been better."""


@dataclass
class Comparison:
    """Methods that meet on the same frames: one cell of the grid, in one table."""

    table: str
    setting: str
    """The grid's values in words."""
    grid: dict[str, Any]
    data: str
    source: str | None
    has_seeds: bool
    varied: str
    """What the methods' labels are values of."""
    methods: dict[str, Method]
    baseline: str | None
    withheld_patients: int = 0
    design: str = "folds"
    dataset: str = ""
    """Its entry under `datasets`."""
    further_test: str = ""
    """Its entry under `also_test`. Then `data` is that entry's."""
    untested_patients: int = 0
    """Those of a further test set whom the networks might have trained on."""
    choices: list[Choice] = field(default_factory=list)
    trials: list[PlannedTrial] = field(default_factory=list)
    tried: list[Tried] = field(default_factory=list)

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.test_title, self.setting, self.table]))

    @property
    def test_title(self) -> str:
        """Empty for a study's only test set."""
        tested = f"tested on {self.further_test}" if self.further_test else ""
        return ", ".join(filter(None, [self.dataset, tested]))

    @property
    def test_set(self) -> str:
        return self.further_test or self.dataset or self.data

    def label(self, method: str) -> str:
        row = self.methods[method]
        return f"{row.label} (base)" if row.is_base else row.label


@dataclass
class Plan:
    name: str
    profile: str
    note: str | None
    file: str
    digest: str
    """Of the study file's content."""
    folder: str
    """Where the study file lies."""
    observer: str | None
    data: dict[str, DataSummary]
    cells: list[Comparison] = field(default_factory=list)
    splits: list[FoldFrames] = field(default_factory=list)
    later_trials: int = 0
    """At most this many more follow, in stages and searches that wait for results."""
    command: str = ""
    versions: dict[str, list[str]] = field(default_factory=dict)
    """Every version of each library that trained a trial."""
    reading: Reading = Reading()
    warnings: list[str] = field(default_factory=list)
    from_results: str | None = None
    """The way from the results to the study file's folder, which holds when both move."""
    is_outdated: bool = False
    """Whether an earlier release made it. No run reuses its trials, or replaces its results."""
    overrides: list[str] = field(default_factory=list)
    """The options --set and --method that it was run with."""

    def entries(self) -> Iterator[tuple[Comparison, PlannedTrial]]:
        return ((cell, trial) for cell in self.cells for trial in cell.trials)

    def distinct(self) -> dict[str, tuple[Comparison, PlannedTrial]]:
        """Each trial once, by id: where it first stands, unless it is unfinished elsewhere."""
        found: dict[str, tuple[Comparison, PlannedTrial]] = {}
        for cell, trial in self.entries():
            other = found[trial.id][1] if trial.id in found else None
            if not other or (other.finished, other.role == "teacher") > (
                trial.finished,
                trial.role == "teacher",
            ):
                found[trial.id] = cell, trial
        return found
