"""Read a study file: choose the profile, expand the grid, and check every cell."""

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, get_args

from capsbench.data.simulator.sets import SETS
from capsbench.data.splits import Split
from capsbench.errors import InputError, suggest
from capsbench.models.settings import MODELS, UNetRes
from capsbench.study.overrides import MOST_TRIALS, SECTIONS, Keys, expand_grid, merge, subsection
from capsbench.study.spec import Cell, Header, Method, Profile, Recipe, Study
from capsbench.training.settings import Train
from capsbench.yamlfile import Section, keys_of, read_yaml, refuse_unknown_keys, validate


def read_study(path: Path, bound: Mapping[str, Path], profile: Profile | None = None) -> Study:
    """`bound` maps data names to paths. Both profiles are checked, whichever is asked for."""
    if profile not in (None, *get_args(Profile)):
        raise InputError(f"the profile '{profile}' is unknown; choose preview or full")
    full = read_yaml(path)
    refuse_unknown_keys(full, [*SECTIONS, *keys_of(Header), "grid", "preview"], [])
    if not full.get("name"):
        full.put("name", path.stem, str(path))
    changes = subsection(full, "preview")
    refuse_unknown_keys(changes, [*SECTIONS, "grid"], ["preview"])
    cells = {"full": _cells(full)}
    preview = merge(full.without("grid") if "grid" in changes else full, changes)
    cells["preview"] = _cells(preview) if changes else cells["full"]

    names = {cell.header.data for both in cells.values() for cell in both}
    for name in bound.keys() - names:
        raise InputError(f"{path}: uses no data named '{name}'; {suggest(name, sorted(names))}")
    if profile is None:
        simulated = any(cell.header.data in SETS.keys() - bound for cell in cells["full"])
        profile = "preview" if simulated else "full"
    data = {cell.header.data: cell for cell in cells[profile]}
    places = {name: bound.get(name) or _locate(path, cell) for name, cell in data.items()}
    header = cells[profile][0].header
    return Study(header.name, profile, header.baseline, cells[profile], places)


def _locate(study: Path, cell: Cell) -> Path | None:
    name = cell.header.data
    if name in SETS:
        return None
    path = study.parent / Path(name.replace("\\", "/")).expanduser()
    if not path.exists():
        mend = f"mend the path, bind the name with --data NAME=PATH, or use {' or '.join(SETS)}"
        raise cell.source.error(["data"], f"is not found at {path}; {mend}")
    return path


def _cells(study: Section) -> list[Cell]:
    cells, trials = [], 0
    for source, paths in expand_grid(study):
        cells.append(cell := _cell(source, paths))
        trials += len(cell.methods) * len(cell.split.chosen_folds)
        if trials > MOST_TRIALS:
            raise study.error(["grid"], f"makes more than the limit of {MOST_TRIALS:,} trials")
    return cells


def _cell(source: Section, paths: list[Keys]) -> Cell:
    header = validate(Header, source.only(keys_of(Header)))
    split = validate(Split, subsection(source, "split"), ["split"])
    train = validate(Train, subsection(source, "train"), ["train"])
    listed = subsection(source, "methods")
    methods = {name: _method(listed, name) for name in listed if listed[name] is not None}
    if not methods:
        raise source.error(["methods"], "must name a method, such as capsnet: {model: matwo}")
    if header.baseline is not None and header.baseline not in methods:
        raise source.error(["baseline"], f"is not a method; {suggest(header.baseline, methods)}")
    targets = [name for name, method in methods.items() if method.match is None]
    for name, method in methods.items():
        if method.match is not None and method.match not in targets:
            cause = f"must name a method with a size of its own; {suggest(method.match, targets)}"
            raise source.error(["methods", name, "match"], cause)
        if method.match is None and train.size < (smallest := 2**method.model.levels):
            cause = f"must be at least {smallest} for the {method.model.levels} levels of {name}"
            raise source.error(["train", "size"], cause)
    typed = {"data": header.data, "split": split, "train": train, "methods": methods}
    grid = {".".join(path): _value_at(typed, path) for path in paths}
    return Cell(grid, header, split, train, methods, source)


def _method(methods: Section, name: str) -> Method:
    if not name.strip() or not name.isprintable():
        raise methods.error([], f"has the unprintable name {name!r}", ["methods"])
    section, within = subsection(methods, name, "methods"), ["methods", name]
    named = MODELS.get(str(section.get("model")))
    own = [key for model in ([named] if named else MODELS.values()) for key in keys_of(model)]
    refuse_unknown_keys(section, [*keys_of(Recipe), *own], within)
    recipe = validate(Recipe, section.only(keys_of(Recipe)), within)
    model = validate(MODELS[recipe.model], section.only(own), within)
    if not isinstance(model, UNetRes) and recipe.match is not None:
        raise section.error(["match"], f"is for {UNetRes.name} only", within)
    if isinstance(model, UNetRes) and (recipe.match is None) == (section.get("widths") is None):
        raise section.error([], "needs either match (another method) or widths", within)
    return Method(
        model, recipe.loss or model.default_loss, recipe.lr or model.default_lr, recipe.match
    )


def _value_at(value: Any, path: Keys) -> Any:
    for key in path:
        if isinstance(value, Method) and key == "model":
            return value.model.name
        if isinstance(value, Method) and key not in keys_of(Recipe):
            value = value.model
        value = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
