"""Read one method of a study: its setup, its variants and its candidates for tuning."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any, cast

from capsbench.errors import SettingError, suggest
from capsbench.models.plugin import Plugin, current_finder
from capsbench.models.settings import MODELS, Custom, CustomKeys, Loss, LossName, Model, UNetRes
from capsbench.study.conflicts import of_method, refuse_overridden
from capsbench.study.overrides import MOST_TRIALS, Keys, leaves, merge, nested, subsection
from capsbench.study.spec import Given, Recipe, Setup
from capsbench.study.words import settings_words, value_at
from capsbench.training.settings import Train
from capsbench.yamlfile import Section, keys_of, natural, refuse_unknown_keys, validate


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
            raise section.error([], f"has the unprintable name {name!r}", [key])


def read_setup(document: Section, name: str) -> Setup:
    recipe, model = _recipe_and_model(document, name)
    match = None
    if recipe.match is not None:
        methods = subsection(document, "methods")
        targets = [
            other
            for other in method_names(document)
            if not any(map(subsection(methods, other).get, ("match", "predictions")))
        ]
        if recipe.match not in targets:
            cause = f"must name a method with a size of its own; {suggest(recipe.match, targets)}"
            raise document.error(["methods", name, "match"], cause)
        match = _recipe_and_model(document, recipe.match)[1]

    levels, transfer = (
        0 if isinstance(model, Custom) else (match or model).levels,
        subsection(document, "transfer"),
    )

    def train(*path: str) -> Train:
        """The study's `train`, with the one under `path` laid over it."""
        section = document
        for depth, key in enumerate(path):
            section = subsection(section, key, *path[:depth])
        merged = merge(document.only(["train"]), section.only(["train"]))
        settings = validate(Train, subsection(merged, "train", *path), [*path, "train"])
        if settings.size < 2**levels:
            cause = f"must be at least {2**levels} for the {levels} levels of {name}"
            raise merged.error(["train", "size"], cause, path)
        return settings

    own = train()
    stages = [train("transfer", key) if transfer else None for key in ("from", "fine_tune")]
    loss, lr = _loss(document, name, recipe, model), recipe.lr or model.default_lr
    return Setup(model, loss, lr, own, match, recipe.match, *stages)


def read_given(document: Section, name: str) -> Given | None:
    section = subsection(document["methods"], name, "methods")
    if section.get("predictions") is None:
        return None
    if subsection(document, "tune").get(name) is not None:
        raise document.error(["tune", name], "has given masks, so there is nothing to tune")
    return validate(Given, section, ["methods", name])


def _plugin(section: Section, within: list[str], key: str, target: str, args_key: str) -> Plugin:
    try:
        return current_finder.get().find(
            key, target, natural(subsection(section, args_key, *within))
        )
    except SettingError as error:
        raise section.error([key], error.cause, within) from None


def _loss(document: Section, name: str, recipe: Recipe, model: Model) -> Loss:
    section, within = document["methods"][name], ["methods", name]
    if recipe.loss and ":" in recipe.loss:
        return _plugin(section, within, "loss", recipe.loss, "loss_args")
    if section.get("loss_args"):
        raise section.error(["loss_args"], "is for a loss of your own", within)
    return cast(LossName, recipe.loss or model.default_loss)


def _recipe_and_model(document: Section, name: str) -> tuple[Recipe, Model]:
    section, within = subsection(document["methods"], name, "methods"), ["methods", name]
    is_custom = ":" in str(section.get("model"))
    named = CustomKeys if is_custom else MODELS.get(str(section.get("model")))
    own = [key for model in ([named] if named else MODELS.values()) for key in keys_of(model)]
    if is_custom:
        for key in section.without(*keys_of(Recipe), *own, "args", "loss_args"):
            raise section.error(
                [key], "is not a known key; the module's arguments go under args", within
            )
    extra = ["loss_args", *["args"] * (named in (None, CustomKeys)), *["predictions"] * (not named)]
    refuse_unknown_keys(section, [*keys_of(Recipe), *own, *extra], within)
    recipe = validate(Recipe, section.only(keys_of(Recipe)), within)
    model: Model
    if is_custom:
        keys = vars(validate(CustomKeys, section.only(own), within))
        model = Custom(plugin=_plugin(section, within, "model", recipe.model, "args"), **keys)
    else:
        model = validate(MODELS[recipe.model], section.only(own), within)
    if not isinstance(model, UNetRes) and recipe.match is not None:
        raise section.error(["match"], f"is for {UNetRes.name} only", within)
    if isinstance(model, UNetRes) and (recipe.match is None) == (section.get("widths") is None):
        raise section.error([], "needs either match (another method) or widths", within)
    return recipe, model


def read_changes(parent: Section, key: str, *within: str) -> list[Section]:
    """Changes to a method: every combination of a mapping of lists, or a list of mappings."""
    value = parent.get(key)
    if isinstance(value, list) and value and all(isinstance(item, Section) for item in value):
        return value
    if not (isinstance(value, Section) and value):
        cause = "must give the settings to try, such as {lr: [1e-3, 1e-2]}"
        raise parent.error([key], cause, within)
    for setting, options in value.items():
        if not isinstance(options, list) or not options:
            raise value.error(
                [setting], "must list the values to try, such as [a, b]", [*within, key]
            )
    if math.prod(map(len, value.values())) > MOST_TRIALS:
        raise parent.error([key], f"makes more than the limit of {MOST_TRIALS:,} trials", within)
    changes = [value.only(value) for _ in product(*value.values())]
    for change, options in zip(changes, product(*value.values()), strict=True):
        change.update(zip(value, options, strict=True))
    return changes


def _expanded(change: Section) -> Section:
    expanded = Section(change.place)
    for key, value in change.items():
        expanded = merge(expanded, nested(tuple(key.split(".")), value, change.places[key]))
    return expanded


def apply_change(document: Section, name: str, change: Section) -> Section:
    """Keys under `train` change the training; all others change the method."""
    change = _expanded(change)
    own = nested(("methods", name), change.without("train"), change.place)
    return merge(merge(document, change.only(["train"])), own)


def changed_paths(changes: Iterable[Section]) -> list[Keys]:
    return list(dict.fromkeys(path for change in changes for path in leaves(_expanded(change))))


def values_of(setup: Setup, paths: Iterable[Keys]) -> dict[str, Any]:
    return {".".join(path): value_at(setup, path) for path in paths}


def tuned_paths(document: Section) -> list[Keys]:
    tune = subsection(document, "tune")
    tuned = (name for name in tune if tune[name] is not None)
    return [p for n in tuned for p in of_method(n, changed_paths(read_changes(tune, n, "tune")))]


def read_candidates(document: Section, name: str) -> dict[str, Setup]:
    tune = subsection(document, "tune")
    if tune.get(name) is None:
        return {"": read_setup(document, name)}
    changes = read_changes(tune, name, "tune")
    paths = changed_paths(changes)
    if ("train", "seed") in paths:
        raise tune.error(
            [name], "would pick the luckiest seed; repeat with seeds instead", ["tune"]
        )
    refuse_overridden(document, ("tune", name), of_method(name, paths))
    setups = [read_setup(apply_change(document, name, change), name) for change in changes]
    candidates = {settings_words(values_of(setup, paths)): setup for setup in setups}
    if len(candidates) < len(setups):
        raise tune.error([name], "lists the same settings twice", ["tune"])
    return candidates
