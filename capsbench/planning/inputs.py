"""Settle what a method's network is shown of the data, and check that the data suits it."""

import json
from collections.abc import Iterable
from dataclasses import replace

from capsbench.config.spec import Setup
from capsbench.data.cases import Cases, Dataset
from capsbench.data.intensities import scale_mismatch, scales_of
from capsbench.errors import SettingError, require
from capsbench.models.tool import Tool
from capsbench.planning.anatomy import choose_evaluation, choose_flip
from capsbench.planning.resolution import choose_resolution
from capsbench.preparation.neighbours import foreign_neighbour, with_neighbours
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.view import View, channel_misfit
from capsbench.training.settings import Train


def resolve_resolution(
    setup: Setup, cases: Cases, dataset: Dataset
) -> tuple[Setup, dict[str, str]]:
    """Settle what is `auto` on the study's own training cases, also for a transfer's source.

    That keeps the modes alike. Returns each choice with its reason, too.
    """
    if isinstance(setup.model, Tool):
        return replace(setup, model=_tool_for(setup.model, dataset)), {}
    train, dims, spacing, reasons = choose_resolution(setup.train, setup.model, cases, dataset)
    model, train = replace(setup.model, dims=dims), choose_flip(train, cases, reasons)
    if spacing:
        model = model.for_patch(train.shape, spacing)
    if strides := getattr(model, "strides", None):
        require(len(strides[0]) == dims, "strides", f"must list {dims} numbers for each level")
    if strides and not getattr(setup.model, "strides", None):
        listed = json.dumps(strides, separators=(",", ":"))
        reasons["strides"] = f"{listed}, which halve each axis while it is long and fine enough"
    if setup.source_train and setup.fine_train:
        source = choose_resolution(setup.source_train, model, cases, dataset)
        fine = choose_resolution(setup.fine_train, model, cases, dataset)
        reasons = source.reasons | {k: v for k, v in reasons.items() if k in ("dims", "strides")}
        first, second = (choose_flip(each.train, cases, reasons) for each in (source, fine))
        setup = replace(setup, source_train=first, fine_train=second)
    evaluate = choose_evaluation(setup.evaluate, train, cases, reasons)
    return replace(setup, model=model, train=train, evaluate=evaluate), reasons


def resolve_inputs(
    setup: Setup, target: Dataset, source: Dataset | None, has_retrained: bool
) -> Setup:
    """Settle the channels and the normalisation, on the data that training starts from."""
    train = _resolved(setup.train, target)
    if not (source and setup.source_train and setup.fine_train):
        model = replace(setup.model, channels=_input_channels(train, target))
        return replace(setup, model=model, train=train, source_train=None, fine_train=None)
    first, fine = _resolved(setup.source_train, source), setup.fine_train
    for key in ("grey", "context"):
        is_same = getattr(fine, key) == getattr(setup.source_train, key)
        require(is_same, key, "must be as in the source")
    is_same = fine.normalise in ("auto", first.normalise)
    require(is_same, "normalise", "must be as in the source, whose normalisation is kept")
    if has_retrained:
        _require_alike_modes(_resolved(setup.source_train, target), target, first, source)
    fine = replace(fine, normalise=first.normalise, grey=first.grey)
    model = replace(setup.model, channels=_input_channels(first, source))
    return replace(setup, model=model, train=train, source_train=first, fine_train=fine)


def _resolved(train: Train, dataset: Dataset) -> Train:
    train = replace(train, grey=train.grey and dataset.channels > 1)
    is_ct = (all(dataset.is_ct),) if train.grey else dataset.is_ct
    if train.normalise == "auto" and dataset.has_volumes:
        return replace(train, normalise=tuple("window" if each else "volume" for each in is_ct))
    if train.normalise == "auto":
        return replace(train, normalise="dataset")
    if isinstance(train.normalise, tuple):
        cause = f"lists {len(train.normalise)} channels, but {dataset.name} has {len(is_ct)}"
        require(len(train.normalise) == len(is_ct), "normalise", cause)
    return train


def _input_channels(train: Train, dataset: Dataset) -> int:
    return (1 if train.grey else dataset.channels) * (1 + 2 * int(train.context))


def _require_alike_modes(
    on_target: Train, target: Dataset, on_source: Train, source: Dataset
) -> None:
    """The same settings must mean the same on both datasets, or the modes would differ in more."""
    why = "so the transfer's modes would differ in more than their training data"
    if _input_channels(on_target, target) != _input_channels(on_source, source):
        cause = f"{source.name} has {source.channels} channels and {target.name} {target.channels}"
        raise SettingError("grey", f"must be true under train, because {cause}, {why}")
    if on_target.normalise != on_source.normalise:
        cause = f"only one of {source.name} and {target.name} is taken for CT"
        raise SettingError("normalise", f"must be given under train, because {cause}, {why}")


def require_viewable(
    cases: Cases, dataset: Dataset, view: View, sampling: Sampling, others: Iterable[Dataset]
) -> None:
    """Check the grid, and that no frame has another patient's as its neighbour."""
    for case in cases:
        if misfit := sampling.misfit(case.geometry):
            remedy = "set another spacing, or a size for whole 2D frames, under train"
            if not case.geometry.spacing:
                remedy = f"give its dataset a spacing_mm, or {remedy}"
            raise SettingError(
                "spacing", f"cannot be used, because {case.files} {misfit}; {remedy}"
            )
    if not view.context or dataset.has_volumes:
        return
    # Another of the study's manifests may list a file that this one does not.
    listed = (case for each in (*others, dataset.whole) for case in each.cases)
    patients = {(case.files.path, case.files.frame): case.patient for case in listed}
    frames = [with_neighbours(case.files, view.context) for case in cases]
    for each in frames:
        if foreign := foreign_neighbour(each, patients):
            raise SettingError("context", foreign)
    cause = (
        "finds no neighbours; frames must share a file, or their file names must end in "
        "consecutive numbers"
    )
    require(any(len(set(each)) > 1 for each in frames), "context", cause)


def require_same_channels(trained: Dataset, given: Dataset) -> None:
    if misfit := channel_misfit(given.channels, trained.channels, given.has_volumes):
        raise SettingError("data", f"cannot be used, because {given.name} {misfit}")


def require_same_scale(trained: Cases, given: Cases, name: str, kinds: tuple[str, ...]) -> None:
    """Check that a network which was normalised on some cases can take those of another dataset."""
    scales = scales_of([case.survey.intensities for case in trained], kinds)
    if cause := scale_mismatch(scales, [case.survey.intensities for case in given]):
        raise SettingError("data", f"cannot be used: {name} has {cause}")


def _tool_for(tool: Tool, dataset: Dataset) -> Tool:
    if tool.configuration == "auto":
        tool = replace(tool, configuration="3d_fullres" if dataset.has_volumes else "2d")
    fits = dataset.has_volumes or tool.configuration == "2d"
    require(fits, "configuration", "must be 2d for 2D images")
    return replace(tool, modalities=tuple("CT" if is_ct else "other" for is_ct in dataset.is_ct))
