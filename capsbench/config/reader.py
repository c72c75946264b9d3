"""Read a study file: choose the profile, expand the grid, and check every cell."""

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from capsbench.config.cells import read_chains
from capsbench.config.conflicts import refuse_overlap
from capsbench.config.methods import require_printable
from capsbench.config.overrides import MOST_TRIALS, SECTIONS, expand_grid, leaves, merge, subsection
from capsbench.config.spec import Cell, Profile, Study
from capsbench.errors import InputError, suggest
from capsbench.hashing import digest
from capsbench.ivus.simulator.sets import SETS
from capsbench.plugins.finder import Finder
from capsbench.yamlfile import Section, read_yaml, refuse_unknown_keys

DATASET_KEYS = (*SECTIONS, "also_test", "grid", "seeds", "groups", "stages", "tune", "transfer")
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

Chains = list[list[Cell]]


def read_study(
    path: Path, bound: Mapping[str, Path], profile: Profile | None = None, find_data: bool = True
) -> Study:
    """Read a study and check both its profiles. `bound` holds the paths given with --data."""
    if profile not in (None, *get_args(Profile)):
        raise InputError(f"the profile '{profile}' is unknown; choose preview or full")
    document = read_yaml(path)
    refuse_unknown_keys(document, KEYS, [])
    if not document.get("name"):
        document.put("name", path.stem, str(path))
    changes = subsection(document, "preview")
    refuse_unknown_keys(changes, PREVIEW_KEYS, ["preview"])
    _check_entries(document, changes)
    finder = Finder([path.parent, Path()])
    full = _chains(document, Section(changes.place), finder)
    preview = _chains(document, changes, finder) if changes else full

    names = dict(_data_names(full + preview)).keys() | _prediction_names(full + preview)
    for name in bound.keys() - names:
        raise InputError(
            f"{path}: --data names '{name}', but this study uses no data of that name; "
            f"{suggest(name, names)}"
        )
    if profile is None:
        simulated = dict(_data_names(full)).keys() & SETS.keys() - bound.keys()
        profile = "preview" if simulated else "full"
    chains = full if profile == "full" else preview
    data = {
        name: bound.get(name) or _locate(path, name, at, find_data)
        for name, at in dict(_data_names(chains)).items()
    }
    kept, whole = _variants(chains), _variants(full)
    note = f"This preview keeps {kept} of the study's {whole} variants." if kept < whole else None
    given = {name: bound.get(name) or _beside(path, name) for name in _prediction_names(chains)}
    name = chains[0][0].header.name
    return Study(name, profile, chains, data, note, path.resolve(), digest(document), given, finder)


def _check_entries(document: Section, preview: Section) -> None:
    """Refuse empty entries, except where a preview uses one to remove an existing entry."""
    for key in ("methods", "groups", "stages", "tune", "datasets", "also_test"):
        entries, changes = subsection(document, key), subsection(preview, key, "preview")
        for name in (name for name, entry in entries.items() if entry is None):
            raise document.error([key, name], "is empty; give its settings, or remove it")
        removed = [name for name, entry in changes.items() if entry is None]
        named = changes if key in ("groups", "stages") else changes.only(removed)
        refuse_unknown_keys(named, entries, ["preview", key])


def _by_dataset(study: Section, preview: Section) -> Iterator[tuple[str, Section]]:
    """The study with each entry of `datasets` laid over it, and the preview over that."""
    datasets = subsection(merge(study.only(["datasets"]), preview.only(["datasets"])), "datasets")
    require_printable(datasets, "datasets")
    entries = {
        name: subsection(datasets, name, "datasets")
        for name in datasets
        if datasets[name] is not None
    }
    if datasets and not entries:
        raise preview.error(["datasets"], "removes every dataset; keep at least one", ["preview"])
    for name, entry in (entries or {"": Section(study.place)}).items():
        refuse_unknown_keys(entry, DATASET_KEYS, ["datasets", name])
        own = merge(study.without("grid") if "grid" in entry else study, entry)
        if name and not own.get("data"):
            own.put("data", name, entry.place)
        if "grid" not in preview:
            axes = itertools.chain(*next(expand_grid(own))[1])
            refuse_overlap(own, ("preview",), leaves(preview), "the grid", axes)
        yield name, merge(own.without("grid") if "grid" in preview else own, preview)


def _chains(study: Section, preview: Section, finder: Finder) -> Chains:
    chains, trials = [], 0
    for dataset, own in _by_dataset(study, preview):
        for document, paths in expand_grid(own):
            for chain in read_chains(document, paths, finder, dataset):
                chains.append(chain)
                trials += sum(map(trial_count, chain))
            if trials > MOST_TRIALS:
                raise own.error(
                    ["grid"],
                    f"makes more than the limit of {MOST_TRIALS:,} trials; list fewer values",
                )
    return chains


def trial_count(cell: Cell) -> int:
    candidates = sum(len(method.candidates) for method in cell.methods) * (not cell.further_test)
    return candidates * len(cell.split.chosen_folds) * len(cell.header.seeds or [0])


def _variants(chains: Chains) -> int:
    return len({method.name for chain in chains for cell in chain for method in cell.methods})


def _data_names(chains: Chains) -> Iterator[tuple[str, Section]]:
    """Each name, with the section that gives it."""
    for cell, *_ in chains:
        yield cell.header.data, cell.document
        if test := cell.further_test:
            yield test.data, cell.document["also_test"][test.name]
        if cell.source:
            yield cell.source.data, cell.document["transfer"]["from"]


def _prediction_names(chains: Chains) -> set[str]:
    return {m.outside.predictions for cell, *_ in chains for m in cell.methods if m.outside}


def _beside(study: Path, name: str) -> Path:
    return study.parent / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111


def _locate(study: Path, name: str, section: Section, must_exist: bool) -> Path | None:
    if name in SETS:
        return None
    path = _beside(study, name)
    if must_exist and not path.exists():
        remedy = (
            "correct the path (it is relative to the study file), give one with --data NAME=PATH, "
            f"or use the simulated data {' or '.join(SETS)}"
        )
        raise section.error(["data"], f"is not found at {path}; {remedy}")
    return path
