"""The one planner: from a study and the stored results to the trials that can run now."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from capsbench.data.builtin import simulated_folder
from capsbench.data.frames import Dataset
from capsbench.data.loading import load_dataset
from capsbench.data.splits import split_dataset
from capsbench.errors import SettingError
from capsbench.models.settings import Model, matching_unet
from capsbench.store.trials import TrialStore
from capsbench.study.spec import Cell, Study
from capsbench.study.trials import Trial


@dataclass(frozen=True)
class Slot:
    """A trial's place in a study. One trial can fill several, and still trains once."""

    cell: int
    method: str
    dataset: Dataset
    trial: Trial


@dataclass(frozen=True)
class Plan:
    study: Study
    slots: list[Slot]
    finished: set[str]

    @property
    def distinct(self) -> list[Slot]:
        """The first slot of each trial."""
        first: dict[str, Slot] = {}
        for slot in self.slots:
            first.setdefault(slot.trial.id, slot)
        return list(first.values())

    @property
    def ready(self) -> list[Slot]:
        return [slot for slot in self.distinct if slot.trial.id not in self.finished]


def load_datasets(study: Study) -> dict[str, Dataset]:
    return {
        name: load_dataset(name, path or simulated_folder(name))
        for name, path in study.data.items()
    }


def plan_study(study: Study, datasets: Mapping[str, Dataset], store: TrialStore) -> Plan:
    slots = list(_slots(study, datasets))
    return Plan(study, slots, store.finished() & {slot.trial.id for slot in slots})


def _slots(study: Study, datasets: Mapping[str, Dataset]) -> Iterator[Slot]:
    folds_of = cache(split_dataset)
    for number, cell in enumerate(study.cells):
        dataset = datasets[cell.header.data]
        classes = len(dataset.classes) + 1
        try:
            folds = folds_of(dataset, cell.split)
        except SettingError as error:
            raise cell.source.error(["split", error.key], error.cause) from None
        for name, method in cell.methods.items():
            model = _sized_model(cell, name, classes)
            for fold in folds:
                trial = Trial(
                    model, method.loss, method.lr, cell.train, fold, classes, dataset.origin
                )
                yield Slot(number, name, dataset, trial)


def _sized_model(cell: Cell, name: str, classes: int) -> Model:
    method = cell.methods[name]
    if method.match is None:
        return method.model
    try:
        return matching_unet(cell.methods[method.match].model, classes)
    except SettingError as error:
        raise cell.source.error(["methods", name, error.key], error.cause) from None
