"""Cases and datasets. They name files and their content; pixels are read when they are needed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from capsbench.data.entries import Entry
from capsbench.data.labels.values import class_numbers
from capsbench.data.scan import Geometry, ScanFiles
from capsbench.data.survey import Survey
from capsbench.errors import InputError
from capsbench.hashing import digest

Regions = tuple[tuple[str, tuple[int, ...]], ...]
"""Unions of classes, which are scored too: each one's name, and its classes' numbers."""


@dataclass(frozen=True)
class Labelling:
    """What the values in a dataset's masks stand for, and how they are scored."""

    values: tuple[int, ...]
    """The mask value of each class, background first."""
    ignored_value: int | None = None
    lumen: int | None = None
    """The lumen's class number, if the classes are those of IVUS."""
    surface_tolerance: float | None = None
    names: tuple[str, ...] = ()
    """Of classes 1, 2 and so on; the background is class 0."""
    regions: Regions = ()

    @property
    def classes(self) -> int:
        """With the background. It is also the class number that ignored pixels are given."""
        return len(self.values)

    @property
    def scored(self) -> Regions:
        """Each class, and then each region."""
        return (*((name, (n,)) for n, name in enumerate(self.names, start=1)), *self.regions)

    @property
    def all_values(self) -> tuple[int, ...]:
        return self.values if self.ignored_value is None else (*self.values, self.ignored_value)


@dataclass(frozen=True, eq=False)
class Case:
    """A checked scan, with its mask and its patient."""

    name: str
    entry: Entry
    survey: Survey
    labelling: Labelling
    group: str
    """The patient, or the first of several who share near-copies. No split divides a group."""
    is_labelled: bool = True
    """If not, its mask is never read, and counts as empty."""

    @property
    def files(self) -> ScanFiles:
        return self.entry.files

    @property
    def patient(self) -> str:
        return self.entry.patient

    @property
    def columns(self) -> Mapping[str, str]:
        return self.entry.columns

    @property
    def geometry(self) -> Geometry:
        return self.survey.geometry

    @property
    def is_blank(self) -> bool:
        return self.survey.intensities.is_blank

    @property
    def has_foreground(self) -> bool:
        return self.is_labelled and not set(self.survey.values) <= {0, self.labelling.ignored_value}

    @cached_property
    def mask_digest(self) -> str:
        """A hash of the class numbers, whatever values they were saved as."""
        if not self.is_labelled:
            return ""
        numbers = [self.labelling.all_values.index(value) for value in self.survey.values]
        return digest(self.survey.region_digest, numbers)

    @cached_property
    def without_mask(self) -> "Case":
        return replace(self, is_labelled=False)

    def read_mask(self) -> np.ndarray:
        """The class numbers, as uint8. Call it after reading the scan, as it checks both files."""
        if not self.is_labelled:
            return np.zeros(self.geometry.shape, np.uint8)
        mask = self.entry.annotation.read(self.files.path, self.geometry).values
        if self.entry.file_digest() != self.survey.file_digest:
            raise InputError(f"{self.files}: it or its mask changed during the run; run again")
        return class_numbers(mask, self.labelling.all_values)


class Cases(tuple[Case, ...]):
    """Cases in order."""

    @cached_property
    def slices(self) -> int:
        """The number of 2D frames, or of slices in all the volumes."""
        return sum(case.geometry.slices for case in self)

    @cached_property
    def truth_digest(self) -> str:
        """A hash of everything that predictions are scored against."""
        facts = [(case.mask_digest, case.geometry.spacing, case.geometry.aspect) for case in self]
        labelling = self[0].labelling
        regions = [members for _, members in labelling.regions]
        return digest(facts, labelling.surface_tolerance, labelling.lumen, regions)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    path: Path
    cases: Cases
    labelling: Labelling
    simulated: bool
    has_volumes: bool
    is_ct: tuple[bool, ...]
    """Whether each channel is CT."""
    challenge_set: str | None = None
    """The challenge's two sets are different people under the same numbers."""
    links_near_copies: bool = True
    near_copies: tuple[tuple[str, str], ...] = ()
    """The names of near-copies that are listed under different patients."""
    unlabelled: tuple[Entry, ...] = ()
    """The manifest's rows without a mask, which have not been read."""
    subset_of: "Dataset | None" = None

    @property
    def whole(self) -> "Dataset":
        return self.subset_of or self

    def subset(self, cases: Iterable[Case]) -> "Dataset":
        chosen = Cases(cases)
        if len(chosen) == len(self.cases):
            return self
        return replace(self, cases=chosen, subset_of=self.whole)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labelling.names

    @property
    def channels(self) -> int:
        return len(self.is_ct)

    @cached_property
    def by_patient(self) -> dict[str, list[Case]]:
        patients: dict[str, list[Case]] = {}
        for case in self.cases:
            patients.setdefault(case.patient, []).append(case)
        return patients

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in case.columns))

    @cached_property
    def fingerprint(self) -> str:
        images = [(case.name, case.patient, case.survey.image_digest) for case in self.cases]
        return digest(images, [(case.mask_digest, case.geometry.spacing) for case in self.cases])

    @property
    def origin(self) -> str:
        return "simulated" if self.simulated else "real"

    @property
    def unit(self) -> str:
        return "mm" if self.cases[0].geometry.spacing else "px"

    @property
    def noun(self) -> str:
        """The word for one of its scans."""
        return "volume" if self.has_volumes else "frame"
