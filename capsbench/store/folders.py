"""Choose the folder for a study's results, so that they replace only their own earlier ones."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import PurePath

from capsbench.errors import DamagedError, InputError
from capsbench.store.location import Location
from capsbench.store.plan import Plan
from capsbench.store.results import STUDY_FILE, Results, read_plan


def results_folder(out: Location, plan: Plan) -> Location:
    """`NAME`, or `NAME-2` and so on where another study or an earlier release has that name.

    A preview gives way to the full run of its study, and goes to `NAME-preview`.
    """
    folder, held = _own_folder(out, plan.name, plan)
    if held and held.profile != plan.profile == "preview":
        return _own_folder(out, f"{folder.name}-preview", plan)[0]
    return folder


def outdated_notice(out: Location, plan: Plan) -> str | None:
    """What to tell the user, if a study of this name was run with an earlier release."""
    held = held_results(out / plan.name)[0]
    if not (held and held.is_outdated):
        return None
    return (
        f"{out / plan.name} holds results from an earlier release of capsbench, which prepared "
        "images differently. They stay as they are, but their trials are not reused, and this "
        f"study's results go to {results_folder(out, plan)}"
    )


def held_results(folder: Location) -> tuple[Plan | None, str]:
    """The plan and the stamp of the results in a folder, if it has any that can be read."""
    if (folder / STUDY_FILE).exists():
        with suppress(DamagedError):
            return read_plan(folder)
    return None, ""


def set_preview_aside(folder: Location, plan: Plan) -> None:
    """Copy a preview to `NAME-preview`, before the full run's results take its place."""
    if plan.profile == "full" and (held := held_results(folder)[0]) and held.profile == "preview":
        with suppress(InputError):
            aside = _own_folder(folder.parent, f"{folder.name}-preview", held)[0]
            replace(Results.open(folder), folder=aside).write()


def _own_folder(out: Location, name: str, plan: Plan) -> tuple[Location, Plan | None]:
    """The first folder that is free or holds this study, and what it holds."""
    for number in count(1):
        folder = out / (name if number == 1 else f"{name}-{number}")
        held = held_results(folder)[0]
        if held is None or _is_same_study(held, plan):
            return folder, held
    raise AssertionError


def _is_same_study(held: Plan, plan: Plan) -> bool:
    """The same file on the same data, edited or not; or an exact copy from anywhere."""
    if held.is_outdated or held.overrides != plan.overrides:
        return False
    shared = [(held.data[name], plan.data[name]) for name in held.data.keys() & plan.data.keys()]
    same_folder = PurePath(held.folder) == PurePath(plan.folder) or (
        held.from_results is not None and held.from_results == plan.from_results
    )
    if same_folder and held.file == plan.file:
        # A simulated preview stands in for the data that the full run is given.
        return held.profile != plan.profile or all(
            old.path == new.path or old.fingerprint == new.fingerprint for old, new in shared
        )
    same_data = all(old.fingerprint == new.fingerprint for old, new in shared)
    return held.digest == plan.digest and same_data and _code(held) == _code(plan)


def _code(plan: Plan) -> set[str | None]:
    methods = (trial.settings.get("method", {}) for _, trial in plan.entries())
    return {method.get(key) for method in methods for key in ("code", "loss_code")}
