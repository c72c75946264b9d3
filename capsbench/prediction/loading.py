"""Load some of a study's trials as one ensemble."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from capsbench.errors import InputError, SettingError
from capsbench.files import Warn
from capsbench.kernels.devices import proven_device
from capsbench.models.base import Model
from capsbench.models.custom.settings import Custom
from capsbench.models.registry import restore_model
from capsbench.plugins.finder import Finder
from capsbench.plugins.running import running
from capsbench.prediction.ensemble import Ensemble, Member
from capsbench.prediction.postprocess import Evaluate
from capsbench.prediction.trained import TrainedModel
from capsbench.preparation.sampling import Sampling
from capsbench.store.plan import PlannedTrial
from capsbench.store.results import Results
from capsbench.store.trials import StoredModel, TrialStore


@contextmanager
def load_ensemble(
    results: Results, trials: Sequence[PlannedTrial], warn: Warn
) -> Iterator[Ensemble]:
    """The user's own code runs only in this block, and in its own folder: use absolute paths."""
    store, finder = TrialStore.beside(results.folder), Finder(_code_folders(results))
    stored = [store[trial.id].model() for trial in trials]
    models = [_restore(each, finder) for each in stored]
    plugins = [model.plugin for model in models if isinstance(model, Custom)]
    if plugins and stored[0].description["model"]["code"] is None:
        warn(f"capsbench cannot check that the code of {models[0].name} is as it was in training")
    device = proven_device(needs_triton=False)
    with tempfile.TemporaryDirectory() as scratch, running(plugins, Path(scratch)):
        members = [
            Member(_load(each, model, device), Evaluate(**trial.evaluate))
            for each, model, trial in zip(stored, models, trials, strict=True)
        ]
        yield Ensemble(members)


def _load(stored: StoredModel, model: Model, device: torch.device) -> TrainedModel:
    try:
        return TrainedModel.load(stored, model, device)
    except SettingError as error:
        raise InputError(f"the {error}") from None


def _code_folders(results: Results) -> list[Path]:
    """Where the study file lies, also if it was moved with its results; then the current folder."""
    folders = [Path(results.plan.folder), Path()]
    if results.plan.from_results and isinstance(results.folder, Path):
        folders.insert(1, results.folder.absolute().parent / results.plan.from_results)
    return [folder.resolve() for folder in folders if folder.is_dir()]


def _restore(stored: StoredModel, finder: Finder) -> Model:
    identity, classes = stored.description["model"], stored.description["classes"]
    try:
        return restore_model(
            identity,
            finder,
            classes,
            Sampling.from_json(stored.description["preparation"]["sampling"]).input_shape,
        )
    except SettingError as error:
        remedy = "; run this from the folder that holds it" if ":" in identity["model"] else ""
        raise InputError(f"the {error}{remedy}") from None
