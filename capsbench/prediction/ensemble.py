"""Choose a study's trials, and load their networks as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import polars as pl
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from capsbench.data.views import View
from capsbench.errors import InputError, SettingError, suggest
from capsbench.kernels.devices import proven_device
from capsbench.models.base import Model, Shape
from capsbench.models.custom.settings import Custom
from capsbench.models.registry import read_model
from capsbench.plugins.finder import Finder
from capsbench.prediction.postprocess import Evaluate
from capsbench.store.plan import PlannedTrial
from capsbench.store.results import Results
from capsbench.store.trials import REMEDY, WEIGHTS, TrialFolder, TrialStore
from capsbench.training.normalising import windowed
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Train


class Trained(NamedTuple):
    """One method's finished trials in one comparison."""

    cell: int
    method: str
    trials: list[PlannedTrial]


def choose_trials(
    results: Results, method: str | None, cell: int | None, fold: int | None
) -> Trained:
    """By default, the largest training set, and there the method with the best validation Dice."""
    plan = results.plan
    rows = [
        (number, trial)
        for number, comparison in enumerate(plan.cells)
        for trial in comparison.trials
        if trial.role == "result" and trial.finished and trial.params is not None
        if number == cell or not comparison.further_test
    ]
    if not rows:
        raise InputError(f"{results.folder}: no network has finished training yet")

    def cell_choices() -> str:
        numbers = list(dict.fromkeys(number for number, _ in rows))[:30]
        return "choose --cell " + "; ".join(
            f"{number} for {plan.cells[number].title or 'the study'}" for number in numbers
        )

    for key, wanted in (("method", method), ("cell", cell), ("fold", fold)):
        values = [number if key == "cell" else getattr(trial, key) for number, trial in rows]
        if wanted is not None and wanted not in values:
            known = dict.fromkeys(map(str, values))
            remedy = cell_choices() if key == "cell" else suggest(str(wanted), known)
            raise InputError(f"--{key} {wanted}: has no trained network; {remedy}")
        rows = [row for row, value in zip(rows, values, strict=True) if wanted in (None, value)]

    if len({plan.cells[number].dataset for number, _ in rows}) > 1:
        raise InputError(f"the study has several datasets; {cell_choices()}")

    def frames_seen(number: int, trial: PlannedTrial) -> int:
        split = plan.splits[trial.split]
        return (len(split.train) + len(split.validation)) * (
            trial.train_set == plan.cells[number].data
        )

    rivals: dict[tuple[int, str], list[PlannedTrial]] = {}
    for number, trial in rows:
        rivals.setdefault((number, trial.method), []).append(trial)
    seen = {key: max(frames_seen(key[0], trial) for trial in own) for key, own in rivals.items()}
    rivals = {key: own for key, own in rivals.items() if seen[key] == max(seen.values())}
    rows = [(number, trial) for (number, _), own in rivals.items() for trial in own]
    splits = {
        frozenset(trial.split for trial in plan.cells[number].trials if trial.role != "source")
        for number, _ in rivals
    }
    if len(splits) > 1:
        raise InputError(
            "the settings were validated on different frames, so none is the best; "
            + cell_choices()
        )
    best = _best(rivals, results.folds)
    return Trained(*best, rivals[best])


def _best(
    rivals: dict[tuple[int, str], list[PlannedTrial]], folds: pl.DataFrame
) -> tuple[int, str]:
    """Among those that finished the most trials, the best on the folds that all of them share."""
    most = max(map(len, rivals.values()))
    rivals = {key: own for key, own in rivals.items() if len(own) == most}
    shared = set.intersection(*({trial.fold for trial in own} for own in rivals.values()))
    if not shared:
        raise InputError("no fold is finished by all the methods; choose one with --method")
    recorded = dict(folds.group_by("trial").agg(pl.mean("validation_dice")).rows())

    def dice(key: tuple[int, str]) -> float:
        own = (trial for trial in rivals[key] if trial.fold in shared)
        return fmean(trial.native_dice or recorded[trial.id] or 0 for trial in own)

    return max(rivals, key=dice)


def load_weights(segmenter: Segmenter, folder: TrialFolder) -> None:
    try:
        segmenter.load_state_dict(load(folder.weights()))
    except SafetensorError:
        raise InputError(f"{folder.path / WEIGHTS}: the file is damaged; {REMEDY}") from None


def stored_segmenter(
    model: Model, classes: int, train: Train, folder: TrialFolder, device: torch.device
) -> Segmenter:
    blank = torch.zeros(1, model.channels, *train.shape, device=device)
    has_window = "window" in train.normalisations(model.channels)
    window = blank.new_zeros(2, model.channels, 1, 1) if has_window else None
    segmenter = Segmenter(model.without_weights.build(classes), train, blank, window)
    load_weights(segmenter, folder)
    return segmenter


class Ensemble:
    def __init__(self, results: Results, trials: Sequence[PlannedTrial]) -> None:
        self._store = TrialStore.beside(results.folder)
        self._finder = Finder(
            [folder for folder in (Path(results.plan.folder), Path()) if folder.is_dir()]
        )
        self._device = proven_device(needs_triton=False)
        self.members = [(self._load(trial), Evaluate(**trial.evaluate)) for trial in trials]
        views = {View.of(net.settings, net.channels) for net, _ in self.members}
        if len(views) > 1:
            raise InputError("the folds' networks take different inputs; choose one with --fold")
        self.view = views.pop()

    def _load(self, trial: PlannedTrial) -> Segmenter:
        """A user's model comes from their own files: no code is ever run out of a store."""
        method, classes = trial.settings["method"], trial.settings["classes"]
        train = Train.of(trial.settings["train"])
        try:
            keys = {k: v for k, v in method.items() if "code" not in k and k != "channels"}
            model = replace(read_model(keys, self._finder), channels=method.get("channels", 1))
            if isinstance(model, Custom):
                plugin = (model := model.for_data(classes, train.shape)).plugin
                if method["code"] not in (plugin.code_id, plugin.code.text_hash):
                    names = ", ".join(sorted(plugin.code.variables))
                    variables = ", or an environment variable" + f" ({names})" * bool(names)
                    raise InputError(
                        f"{model.name}: its source has changed since training, or a file that it "
                        f"reads{variables}; restore it, or train again"
                    )
            return stored_segmenter(model, classes, train, self._store[trial.id], self._device)
        except SettingError as error:
            remedy = "; run this from the folder that holds it" * (":" in method["model"])
            raise InputError(f"the {error}{remedy}") from None

    def is_unfamiliar(self, shrunk: Mapping[Shape, torch.Tensor]) -> bool:
        """Whether the grey levels are on quite another scale than the training frames'."""
        first = self.members[0][0]
        image = shrunk[first.settings.shape]
        # Resizing leaves a blank image flat only up to rounding.
        if first.settings.normalise == "image" or image.std() <= 1e-5 * image.mean().abs():
            return False
        seen = windowed(image, first.window)
        # A slice may lie outside a CT window, or at a volume's end.
        least = 0 if first.window is not None or self.view.standardised else 0.05
        return not least <= seen.std() / first.deviation.mean() < 20
