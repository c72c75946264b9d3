"""A study's `split` section."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from capsbench.errors import require, require_between

DEFAULT_TEST_SHARE = 0.3
DEFAULT_FOLDS = 5


def _refuse_padded_count(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("0") and len(value) > 1:
        raise ValueError(f"must be a count, or a list of patients such as [{value}]")
    return value


Patients = Annotated[int | tuple[str, ...] | None, BeforeValidator(_refuse_padded_count)]


@dataclass(frozen=True)
class Selection:
    """A number of images, and a number or a list of patients."""

    images: int | None = None
    patients: Patients = None

    def __post_init__(self) -> None:
        require_between(self, "images", 1, 10**9)
        if isinstance(self.patients, tuple):
            count = len(self.patients)
            require(0 < count == len(set(self.patients)), "patients", "must list each one once")
        else:
            require_between(self, "patients", 1, 10**9)


def _list_as_patients(value: Any) -> Any:
    if isinstance(value, str) and value != "all":
        raise ValueError(f"must say what it counts, such as {{patients: {value}}}")
    return {"patients": value} if isinstance(value, list) else value


@dataclass(frozen=True)
class Split(Selection):
    """`images` and `patients` describe the pool, which holds training and validation frames."""

    folds: int | None = None
    draws: int | None = None
    run_folds: tuple[int, ...] | None = None
    test: Annotated[Selection | Literal["all"], BeforeValidator(_list_as_patients)] = Selection()
    validation: Annotated[Selection | None, BeforeValidator(_list_as_patients)] = None
    column: str | None = None
    order: Literal["random", "largest_first"] = "random"
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        is_fixed = self.test != "all" and (self.validation or self.column)
        require_between(self, "folds", 1 if is_fixed else 2, 1000)
        require_between(self, "draws", 1, 1000)
        for key in ("test", "validation"):
            part = getattr(self, key)
            both = isinstance(part, Selection) and part.images and part.patients
            require(not both, key, "takes images or patients")
        require(self.validation != Selection(), "validation", "must name or count its patients")
        if self.draws:
            require(not self.folds, "draws", "and folds are both given; keep one")
            require(self.test != "all", "draws", "need one test set; use folds with 'test: all'")
            require(
                self.images or self.patients, "draws", "need images or patients, for their size"
            )
        chosen = self.chosen_folds
        valid = 0 < len(chosen) == len(set(chosen) & set(range(self.count)))
        require(valid, "run_folds", f"must list different folds from 0 to {self.count - 1}")

    @property
    def count(self) -> int:
        """The number of folds or draws."""
        return self.draws or self.folds or DEFAULT_FOLDS

    @property
    def chosen_folds(self) -> Sequence[int]:
        return range(self.count) if self.run_folds is None else self.run_folds
