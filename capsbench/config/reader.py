"""Read a study file: choose the profile, expand the grid, and check every cell."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import get_args

from capsbench.config.cells import read_chains
from capsbench.config.command_line import Overrides, overridden
from capsbench.config.conflicts import refuse_overlap
from capsbench.config.mistakes import read_or_refuse
from capsbench.config.overrides import MOST_TRIALS, SECTIONS, Grid, leaves, merge, subsection
from capsbench.config.spec import Cell, Profile, Study
from capsbench.config.variants import entry_names
from capsbench.errors import InputError, suggest
from capsbench.hashing import digest
from capsbench.ivus.simulator.sets import SETS
from capsbench.plugins.finder import Finder
from capsbench.yamlfile import Section, read_yaml, refuse_unknown_keys

DATASET_KEYS = (
    *SECTIONS,
    "also_test",
    "grid",
    "seeds",
    "groups",
    "stages",
    "tune",
    "search",
    "transfer",
)
PREVIEW_KEYS = (*DATASET_KEYS, "datasets")
KEYS = (
    "name",
    *PREVIEW_KEYS,
    "baseline",
    "also_untuned",
    "observer",
    "published",
    "report",
    "preview",
)

# The keys that decide which settings apply, and so are overridden first.
_OUTER_KEYS = ("name", "datasets", "preview")

Chains = list[list[Cell]]


def read_study(
    path: Path,
    bound: Mapping[str, Path],
    profile: Profile | None = None,
    find_data: bool = True,
    overrides: Overrides | None = None,
) -> Study:
    """Read a study and check both its profiles. `bound` holds the paths given with --data."""
    if profile not in (None, *get_args(Profile)):
        raise InputError(f"the profile '{profile}' is unknown; choose preview or full")
    document, overrides = read_yaml(path), overrides or Overrides()
    changes, finder = overrides.read(document), Finder([path.parent, Path()])
    study = read_or_refuse(
        path,
        [document, changes],
        lambda: _read(path, document, changes, finder, bound, profile, find_data),
    )
    chains = _of_methods(study.chains, overrides.methods) if overrides.methods else study.chains
    data = {name: study.data[name] for name in _data_sections(chains)}
    return replace(study, name=overrides.renamed(study.name), chains=chains, data=data)


def _read(
    path: Path,
    document: Section,
    changes: Section,
    finder: Finder,
    bound: Mapping[str, Path],
    profile: Profile | None,
    find_data: bool,
) -> Study:
    refuse_unknown_keys(document, KEYS, [])
    refuse_unknown_keys(changes, KEYS, [])
    _check_preview(document, subsection(document, "preview"))
    document, changes = merge(document, changes.only(_OUTER_KEYS)), changes.without(*_OUTER_KEYS)
    if not document.get("name"):
        document.put("name", path.stem, str(path))
    preview = subsection(document, "preview")
    refuse_unknown_keys(preview, PREVIEW_KEYS, ["preview"])
    full = _chains(document, Section(preview.place), changes, finder)
    previewed = _chains(document, preview, changes, finder) if preview else full

    names = {*_data_sections(full + previewed), *_prediction_names(full + previewed)}
    if unused := [name for name in bound if name not in names]:
        raise InputError(
            f"{path}: --data names '{unused[0]}', but this study uses no data of that name; "
            f"{suggest(unused[0], sorted(names))}"
        )
    if profile is None:
        is_simulated = any(name in SETS and name not in bound for name in _data_sections(full))
        profile = "preview" if is_simulated else "full"
    chains = full if profile == "full" else previewed
    data = {
        name: bound.get(name) or _locate(path, name, section, find_data)
        for name, section in _data_sections(chains).items()
    }
    predictions = {
        name: bound.get(name) or _beside(path, name) for name in _prediction_names(chains)
    }
    name, note = chains[0][0].header.name, _preview_note(chains, full)
    return Study(
        name, profile, chains, data, note, path.resolve(), digest(document), predictions, finder
    )


def _of_methods(chains: Chains, wanted: tuple[str, ...]) -> Chains:
    """Those methods and their variants. They still have their teachers, and the size they match."""
    known = dict.fromkeys(row.method for chain in chains for row in chain[0].methods)
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(f"--method {unknown[0]}: is not a method; {suggest(unknown[0], known)}")

    def narrowed(cell: Cell) -> Cell:
        rows = [row for row in cell.methods if row.method in wanted]
        has_baseline = any(row.name == cell.baseline for row in rows)
        return replace(cell, methods=rows, baseline=cell.baseline if has_baseline else None)

    return [list(map(narrowed, chain)) for chain in chains if narrowed(chain[0]).methods]


def _check_preview(document: Section, preview: Section) -> None:
    """Refuse empty entries, except where a preview uses one to remove an existing entry."""
    for key in ("methods", "groups", "stages", "tune", "datasets", "also_test"):
        entries, changes = subsection(document, key), subsection(preview, key, "preview")
        for name, entry in entries.items():
            if entry is None:
                raise document.error([key, name], "is empty; give its settings, or remove it")
        additions = [] if key in ("groups", "stages") else changes.given()
        refuse_unknown_keys(changes.without(*additions), entries, ["preview", key])


def _by_dataset(study: Section, preview: Section) -> Iterator[tuple[str, Section]]:
    """The study with each entry of `datasets` laid over it."""
    document = merge(study.only(["datasets"]), preview.only(["datasets"]))
    names = entry_names(document, "datasets")
    if not document.get("datasets"):
        yield "", study
    elif not names:
        raise preview.error(["datasets"], "removes every dataset; keep at least one", ["preview"])
    for name in names:
        entry = subsection(document["datasets"], name, "datasets")
        refuse_unknown_keys(entry, DATASET_KEYS, ["datasets", name])
        merged = merge(study, entry)
        if not merged.get("data"):
            merged.put("data", name, entry.place)
        yield name, merged


def _chains(study: Section, preview: Section, changes: Section, finder: Finder) -> Chains:
    chains, trials = [], 0
    for dataset, document in _by_dataset(study, preview):
        if "grid" not in preview:
            varied = Grid(document).paths
            refuse_overlap(document, ("preview",), leaves(preview), "the grid", varied)
        document = overridden(merge(document, preview), changes)
        grid = Grid(document)
        for paths, later in combinations(grid.paths_by_axis, 2):
            refuse_overlap(document, ("grid",), paths, "a later axis", later)
        for combination in grid:
            for chain in read_chains(combination, grid.paths, finder, dataset):
                chains.append(chain)
                trials += sum(map(trial_count, chain))
            if trials > MOST_TRIALS:
                cause = f"makes more than the limit of {MOST_TRIALS:,} trials; list fewer values"
                raise document.error(["grid"], cause)
    return chains


def trial_count(cell: Cell) -> int:
    if cell.further_test:
        return 0
    candidates = sum(method.tuning.trial_count for method in cell.methods)
    return candidates * len(cell.split.chosen_folds) * len(cell.header.seeds or [0])


def _preview_note(chosen: Chains, full: Chains) -> str | None:
    shown, total = (
        len({method.name for chain in chains for cell in chain for method in cell.methods})
        for chains in (chosen, full)
    )
    return f"This preview keeps {shown} of the study's {total} variants." if shown < total else None


def _data_sections(chains: Chains) -> dict[str, Section]:
    """For each name of a dataset, the section that gives it."""
    sections = {}
    for cell, *_ in chains:
        sections[cell.header.data] = cell.document
        if test := cell.further_test:
            sections[test.data] = cell.document["also_test"][test.name]
        if cell.source:
            sections[cell.source.data] = cell.document["transfer"]["from"]
    return sections


def _prediction_names(chains: Chains) -> set[str]:
    methods = (method for cell, *_ in chains for method in cell.methods)
    return {method.outside.predictions for method in methods if method.outside}


def _beside(study: Path, name: str) -> Path:
    return study.parent / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111


def _locate(study: Path, name: str, section: Section, must_exist: bool) -> Path | None:
    if name in SETS:
        return None
    path = _beside(study, name)
    if must_exist and not path.exists():
        remedy = (
            "correct the path (it is relative to the study file), give one with --data NAME=PATH, "
            f"or use simulated data: {', '.join(SETS)}"
        )
        raise section.error(["data"], f"is not found at {path}; {remedy}")
    return path
