"""Read how a method is trained: its recipe's defaults, under what the study says."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from capsbench.config.overrides import merge, subsection
from capsbench.errors import require, suggest
from capsbench.plugins.finder import Finder
from capsbench.training.settings import DEFAULT_RECIPE, RECIPES, Recipe, Train
from capsbench.yamlfile import Section, natural, validate


def layered(document: Section, key: str, *paths: tuple[str, ...]) -> tuple[Section, list[str]]:
    """The study's section `key`, with those under `paths` laid over it; and its name for errors."""
    merged, within = document.only([key]), [key]
    for path in paths:
        section = document
        for depth, name in enumerate(path):
            section = subsection(section, name, *path[:depth])
        if subsection(section, key, *path):
            merged, within = merge(merged, section.only([key])), [*path, key]
    return subsection(merged, key), within


def read_train(
    given: Section,
    within: list[str],
    finder: Finder,
    depends_on: Sequence[str] = (),
    steps: int | None = None,
) -> Train:
    """`steps` is the model's own default under the standard recipe."""
    recipe = given.get("recipe") or DEFAULT_RECIPE
    if recipe not in get_args(Recipe):
        raise given.error(["recipe"], f"is unknown; {suggest(str(recipe), RECIPES)}", within)
    for key in given.only(["lr", "loss"]):
        raise given.error([key], "belongs to a method; set it beside the method's model", within)
    values = RECIPES[recipe] | {"recipe": recipe}
    if steps and recipe == "standard":
        values["steps"] = steps
    if given.get("optimiser") not in (None, "adamw", "muon"):
        # Others add it to the gradient, where AdamW's number would be far too strong.
        values["weight_decay"] = 0.0
    if ":" in str(given.get("optimiser")):
        with given.locating(within):
            cause = "does not reach this optimiser; put it in optimiser_args"
            require(given.get("momentum") is None, "momentum", cause)
            cause = "must not hold lr; set it for the method"
            require("lr" not in subsection(given, "optimiser_args"), "optimiser_args", cause)
    defaults = _as_section(values, given.place)
    section = merge(defaults, _without_empty(given, defaults), ("train",))
    if section.get("size") is None and (given.get("spacing") or given.get("patch")):
        section.put("size", "auto", given.place)
    augment = subsection(section, "augment", *within)
    path, written = [*within, "augment"], given.get("augment") or augment
    section["augment"] = _with_plugin(augment, written, "custom", path, finder, depends_on)
    return validate(
        Train, _with_plugin(section, given, "optimiser", within, finder, depends_on), within
    )


def _with_plugin(
    section: Section,
    written: Section,
    key: str,
    within: list[str],
    finder: Finder,
    depends_on: Sequence[str],
) -> Section:
    """Replace a key that names the user's code, and its arguments, by that plug-in."""
    target, args = section.get(key), natural(subsection(written, f"{key}_args", *within))
    is_users = bool(target) and (key == "custom" or not set(str(target)).isdisjoint(":."))
    with section.locating(within):
        cause = f"is only used if '{key}' names your own code, as package.module:Name"
        require(is_users or not args, f"{key}_args", cause)
        section = section.without(f"{key}_args")
        if is_users:
            section[key] = finder.find(key, str(target), args, depends_on)
    return section


def _as_section(values: Mapping[str, Any], place: str) -> Section:
    section = Section(place)
    for key, value in values.items():
        section.put(key, _as_section(value, place) if isinstance(value, dict) else value, place)
    return section


def _without_empty(section: Section, defaults: Section) -> Section:
    """A key without a value takes its recipe's default. Any other stays, to be checked."""
    given = section.without(*(key for key in defaults if section.get(key) is None))
    for key, value in given.items():
        if isinstance(value, Section) and isinstance(defaults.get(key), Section):
            given[key] = _without_empty(value, defaults[key])
    return given
