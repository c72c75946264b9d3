"""Read one method of a study: its setup, its variants and its candidates for tuning."""

from dataclasses import replace
from typing import Any, cast

from capsbench.config.changes import (
    apply_change,
    has_built_in_space,
    has_search,
    read_changes,
    tuned_settings,
    values_of,
)
from capsbench.config.conflicts import of_method, refuse_overridden
from capsbench.config.labels import settings_words
from capsbench.config.overrides import subsection
from capsbench.config.spaces import built_in_entry, read_space
from capsbench.config.spec import MethodKeys, MethodSpec, Outside, Setup, Teacher
from capsbench.config.training import layered, read_train
from capsbench.config.tuning import Candidate, Search, Tuning
from capsbench.errors import require, suggest
from capsbench.models.base import Model, study_fields
from capsbench.models.custom.settings import Custom
from capsbench.models.registry import read_model
from capsbench.models.tool import Tool
from capsbench.models.unet_res.settings import MatchedUNet, UNetRes
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomLoss, CustomStep, Plugin
from capsbench.prediction.postprocess import Evaluate
from capsbench.training.settings import SGD_LR, Loss, LossName, Train
from capsbench.yamlfile import Section, keys_of, natural, refuse_unknown_keys, validate

SELF = "self"


def method_names(document: Section) -> list[str]:
    listed = subsection(document, "methods")
    names = [name for name in listed if listed[name] is not None]
    if not names:
        raise document.error(["methods"], "must name a method, such as capsnet: {model: matwo}")
    require_printable(listed, "methods")
    return names


def require_printable(section: Section, key: str) -> None:
    for name in section:
        if not name.strip() or not name.isprintable():
            raise section.error(
                [],
                f"has the name {name!r}, which is blank or holds an unprintable character; rename "
                "it",
                [key],
            )


def read_setup(document: Section, name: str, finder: Finder) -> Setup:
    if subsection(document["methods"], name, "methods").get("tool") is not None:
        return _tool_setup(document, name, finder)
    model, transfer = _model(document, name, finder), subsection(document, "transfer")
    section, within = document["methods"][name], ["methods", name]
    keys = _method_keys(section, within)
    levels = 0 if isinstance(model, Custom) else model.levels

    def read(*paths: tuple[str, ...]) -> Train:
        given, where = layered(document, "train", ("methods", name), *paths)
        settings = read_train(given, where, finder, keys.depends_on, model.standard_steps)
        if settings.size != "auto" and min(settings.shape) < 2**levels:
            cause = (
                f"must be at least {2**levels}, because {name} shrinks the image to "
                f"1/{2 ** (levels - 1)} of its size and needs 2 pixels a side to remain"
            )
            raise given.error(["size"], cause, where)
        return settings

    train = read()
    if isinstance(model, MatchedUNet) and model.target.has_3d:
        rival = read_train(*layered(document, "train", ("methods", model.match)), finder)
        grids = {(each.size, each.spacing, each.patch) for each in (train, rival)}
        if len(grids) > 1 and "auto" in (train.size, rival.size):
            cause = (
                f"needs the same size, spacing and patch as {model.match}, since they shape that "
                "network; set them for both methods"
            )
            raise section.error(["match"], cause, within)
    source, fine = (read(("transfer", key)) if transfer else None for key in ("from", "fine_tune"))
    is_paper = train.recipe == "paper"
    loss = _loss(section, within, keys, model.paper_loss if is_paper else "dice_ce", finder)
    parts = [model, loss, *(p for each in (train, source, fine) if each for p in each.plugins)]
    if keys.depends_on and not any(
        isinstance(p, Custom | CustomLoss | CustomStep | Plugin) for p in parts
    ):
        cause = "only applies to code of your own, such as a model; remove it"
        raise section.error(["depends_on"], cause, within)
    lr = SGD_LR if train.optimiser == "sgd" else model.paper_lr if is_paper else model.standard_lr
    given, within = layered(document, "evaluate", ("methods", name))
    evaluate = validate(Evaluate, given, within)
    if not is_paper:
        unset = [key for key in ("mirror", "largest_component") if given.get(key) is None]
        evaluate = replace(evaluate, **dict.fromkeys(unset, cast(Any, "auto")))
    teacher = _teacher(document, name, finder) if keys.teacher else None
    return Setup(
        model, loss, keys.lr or lr, train, source, fine, evaluate, keys.depends_on, teacher
    )


def _teacher(document: Section, name: str, finder: Finder) -> Teacher:
    methods, chain = document["methods"], [name]
    trained = [each for each in method_names(document) if not read_outside(document, each)]
    while (teacher := subsection(methods, chain[-1], "methods").get("teacher")) not in (None, SELF):
        with methods[chain[-1]].locating(["methods", chain[-1]]):
            choices = [SELF, *(each for each in trained if each != chain[-1])]
            cause = (
                f"must be self, or a method that is trained here; {suggest(str(teacher), choices)}"
            )
            require(teacher in choices, "teacher", cause)
            require(
                teacher not in chain, "teacher", f"makes a circle: {', '.join(chain)}, {teacher}"
            )
        chain.append(teacher)
    if len(chain) == 1:
        if SELF in trained and name != SELF:
            raise methods.error([SELF], "has the name that 'teacher' keeps for itself; rename it")
        return Teacher(SELF)
    return Teacher(chain[1], _read_tuning(document, chain[1], finder))


def _tool_setup(document: Section, name: str, finder: Finder) -> Setup:
    """The study's `train` and `evaluate` do not apply, since it makes those choices itself."""
    section, within = document["methods"][name], ["methods", name]
    refuse_unknown_keys(section, [f.name for f in study_fields(Tool) if f.name != "dims"], within)
    if subsection(document, "transfer"):
        raise section.error(["tool"], "cannot be used in a study with 'transfer'", within)
    tool = validate(Tool, section, within)
    if tool.python and not tool.python.startswith("~") and "/" in tool.python:
        tool = replace(tool, python=str(finder.folders[0] / tool.python))
    train = Train(
        steps=tool.epochs * tool.steps_per_epoch,
        size=None,
        schedule="polynomial",
        normalise="image",
    )
    return Setup(tool, "dice_ce", SGD_LR, train, None, None, Evaluate())


def _method_keys(section: Section, within: list[str]) -> MethodKeys:
    return validate(MethodKeys, section.only(keys_of(MethodKeys)), within)


def read_outside(document: Section, name: str) -> Outside | None:
    section = subsection(document["methods"], name, "methods")
    if section.get("predictions") is None:
        return None
    if subsection(document, "tune").get(name) is not None:
        raise document.error(
            ["tune", name],
            "cannot be tuned, because it gives 'predictions' and is not trained here; remove it "
            "from tune",
        )
    return validate(Outside, section, ["methods", name])


def _loss(
    section: Section, within: list[str], keys: MethodKeys, default: LossName, finder: Finder
) -> Loss:
    name, args = keys.loss or default, natural(subsection(section, "loss_args", *within))
    with section.locating(within):
        step_args = natural(subsection(section, "step_args", *within))
        require(keys.step or not step_args, "step_args", "is only used with 'step'")
        if ":" in name:
            plugin = finder.find("loss", name, args, keys.depends_on)
            return CustomLoss(plugin, keys.loss_takes, keys.loss_labels)
        cause = "only applies to a loss of your own, written as package.module:Name"
        for key in ("loss_args", "loss_takes", "loss_labels"):
            require(not section.get(key), key, cause)
        if keys.step:
            return CustomStep(finder.find("step", keys.step, step_args, keys.depends_on))
    return cast(LossName, name)


def _model(document: Section, name: str, finder: Finder) -> Model:
    section, within = subsection(document["methods"], name, "methods"), ["methods", name]
    values = dict(section)
    if "depends_on" in values:
        values["depends_on"] = _method_keys(section, within).depends_on
    if "args" in values:
        values["args"] = natural(subsection(section, "args", *within))
    if (match := section.get("match")) is not None:
        methods = document["methods"]
        targets = [
            other
            for other in method_names(document)
            if not any(map(subsection(methods, other).get, ("match", "predictions", "tool")))
        ]
        if match not in targets:
            cause = (
                "must name a method that has its own size, so one without 'match', 'tool' or "
                f"'predictions'; {suggest(str(match), targets)}"
            )
            raise section.error(["match"], cause, within)
        values["match"] = match, _model(document, match, finder)
    with section.locating(within):
        model = read_model(
            values, finder, lambda kind, keys: validate(kind, section.only(keys), within)
        )
    if isinstance(model, UNetRes) and section.get("widths") is None:
        raise section.error(
            [],
            "needs either match (the method whose size to copy) or widths (the channels at each "
            "level)",
            within,
        )
    return model


def read_method(
    document: Section, method: str, finder: Finder, name: str, label: str, is_base: bool = False
) -> MethodSpec:
    """One row of a table, from a method of the study."""
    if outside := read_outside(document, method):
        return MethodSpec(name, label, method, Tuning(), document, outside)
    tuning = _read_tuning(document, method, finder)
    return MethodSpec(name, label, method, tuning, document, None, is_base)


def _read_tuning(document: Section, name: str, finder: Finder) -> Tuning:
    tune = subsection(document, "tune")
    if has_built_in_space(document, name):
        entry = built_in_entry(read_setup(document, name, finder), document.places["search"])
        paths = [tuple(key.split(".")) for key in entry]
    elif tune.get(name) is None:
        return Tuning((Candidate("", read_setup(document, name, finder)),))
    else:
        entry, paths = tune[name], tuned_settings(document, name)
    if ("train", "seed") in paths:
        cause = "cannot tune train.seed, which would only pick the luckiest seed"
        raise tune.error([name], f"{cause}; to repeat trials, use 'seeds: [0, 1, 2]'", ["tune"])
    refuse_overridden(document, ("tune", name), of_method(name, paths))

    def read(change: Section) -> Candidate:
        setup = read_setup(apply_change(document, name, change), name, finder)
        values = values_of(setup, paths)
        return Candidate(settings_words(values), setup, values)

    if has_search(document):
        if document["methods"][name].get("tool"):
            raise tune.error([name], "is a tool, which configures itself; remove it", ["tune"])
        search = validate(Search, subsection(document, "search"), ["search"])
        return read_space(entry, name, search, read)
    candidates = tuple(map(read, read_changes(tune, name, "tune")))
    if len({candidate.name for candidate in candidates}) < len(candidates):
        raise tune.error([name], "lists the same settings twice; remove one", ["tune"])
    return Tuning(candidates)
