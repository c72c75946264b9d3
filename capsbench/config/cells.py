"""Build a study's cells: for each grid combination and transfer mode, its groups or stages."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from capsbench.config.conflicts import of_method, refuse_overlap, refuse_overridden
from capsbench.config.labels import (
    difference_words,
    plain_value,
    settings_words,
    value_at,
    variant_words,
)
from capsbench.config.methods import (
    apply_change,
    changed_paths,
    method_names,
    read_changes,
    read_method,
    read_outside,
    read_setup,
    require_printable,
    tuned_paths,
    values_of,
)
from capsbench.config.overrides import METHOD_SECTIONS, Keys, leaves, nested, subsection
from capsbench.config.spec import (
    Cell,
    FurtherTest,
    Header,
    MethodSpec,
    Published,
    Setup,
    Stage,
    Transfer,
    TransferSource,
)
from capsbench.config.training import layered
from capsbench.data.splits.settings import Split
from capsbench.data.splits.subsets import Where
from capsbench.errors import suggest
from capsbench.plugins.finder import Finder
from capsbench.yamlfile import Section, keys_of, refuse_unknown_keys, validate

_MODE_WORDS = {
    "retrained": "retrained on {target}",
    "zero_shot": "zero-shot from {source} to {target}",
    "fine_tuned": "fine-tuned from {source} on {target}",
}


def read_chains(
    document: Section, axes: list[list[Keys]], finder: Finder, dataset: str
) -> Iterator[list[Cell]]:
    """The cells of one grid combination of one dataset."""
    grid_paths = [path for paths in axes for path in paths]
    plain = _plain_cell(document, grid_paths, finder)
    for index, paths in enumerate(axes):
        refuse_overlap(
            document, ("grid",), paths, "a later axis", itertools.chain(*axes[index + 1 :])
        )
    refuse_overridden(document, ("grid",), grid_paths, tuned_paths(document))
    groups, stages = (_listed(document, kind) for kind in ("groups", "stages"))
    if groups and stages:
        raise document.error(
            ["stages"],
            "and groups cannot be used in the same study; keep one, and move the other to a "
            "second study file",
        )
    if (groups or stages) and not plain.baseline:
        _require_all_methods_used(plain, groups or stages, "groups" if groups else "stages")
    named = {"dataset": dataset} if dataset else {}
    modes = [cell for each in _tunings(plain, grid_paths) for cell in _modes(each)]
    for test, cell in itertools.product([None, *_further_tests(plain)], modes):
        cell = replace(cell, dataset=dataset, further_test=test, grid=cell.grid | named)
        if plain.baseline or not (groups or stages):
            yield [cell]
        if stages:
            yield _stage_chain(cell, stages)
        yield from ([variant_cell(cell, "groups", name, document)] for name in groups)


def _read_where(parent: Section, *within: str) -> Where:
    section, where = subsection(parent, "where", *within), []
    for column, wanted in section.items():
        values = wanted if isinstance(wanted, list) else [wanted]
        if wanted is not None and not (values and all(isinstance(v, str) for v in values)):
            raise section.error([column], "must be a value or a list of values", [*within, "where"])
        where += [(column, tuple(map(str, values)))] * (wanted is not None)
    return tuple(where)


def _further_tests(cell: Cell) -> Iterator[FurtherTest]:
    for name in _listed(cell.document, "also_test"):
        entry, within = (
            subsection(cell.document["also_test"], name, "also_test"),
            ("also_test", name),
        )
        refuse_unknown_keys(entry, ["data", "where"], within)
        if not (entry.get("data") or entry.get("where")):
            raise cell.document.error(within, "needs data, where, or both")
        source = entry.only(["data"]) if entry.get("data") else cell.document.only(["data"])
        yield FurtherTest(
            name, validate(TransferSource, source, within).data, _read_where(entry, *within)
        )


def _stage_chain(plain: Cell, stages: list[str]) -> list[Cell]:
    """Build the stages' cells, and check each stage on every variant that might win before it."""
    if plain.split.test == "all":
        cause = (
            "cannot be used with 'test: all', because a stage's winner would be chosen on "
            "patients that other folds are tested on; use one fixed test set"
        )
        raise plain.document.error(["stages"], cause)
    if len({_varied_method(plain.document, "stages", name) for name in stages}) > 1:
        raise plain.document.error(
            ["stages"], "must all vary the same method; give each stage the same 'method'"
        )
    chain: list[Cell] = []
    for name in stages:
        for earlier in {m.name: m for cell in chain for m in cell.methods}.values():
            variant_cell(plain, "stages", name, earlier.document)
        chain.append(variant_cell(plain, "stages", name, plain.document))
    return chain


def _plain_cell(document: Section, grid_paths: list[Keys], finder: Finder) -> Cell:
    header = validate(Header, document.only(keys_of(Header)))
    split = validate(Split, subsection(document, "split"), ["split"])
    names = method_names(document)
    if header.baseline is not None and header.baseline not in names:
        raise document.error(["baseline"], f"is not a method; {suggest(header.baseline, names)}")
    for name in names:
        train, within = layered(document, "train", ("methods", name))
        if header.seeds and train.get("seed") is not None:
            raise train.error(["seed"], "and seeds are both given; keep one", within)
        own = leaves(subsection(document["methods"], name, "methods").only(METHOD_SECTIONS))
        for_all = [path for path in grid_paths if path[0] != "methods"]
        refuse_overlap(document, ("grid",), for_all, f"methods.{name}", of_method(name, own))
    tune = subsection(document, "tune")
    refuse_unknown_keys(tune, subsection(document, "methods"), ["tune"])
    methods = [read_method(document, name, finder, name, name) for name in names]
    trained = [method for method in methods if not method.outside]
    if len({len(method.candidates) for method in trained}) > 1:
        counts = ", ".join(f"{method.name} has {len(method.candidates)}" for method in trained)
        raise document.error(
            ["tune"],
            "must give every method the same number of candidates, so that the comparison is "
            f"fair, but {counts}",
        )

    setups = {m.name: m.candidates.get("") or read_setup(document, m.name, finder) for m in trained}
    where = _read_where(document)
    typed = {
        "data": header.data,
        "split": split,
        "where": {column: v[0] if len(v) == 1 else v for column, v in where},
        **{key: getattr(next(iter(setups.values()), None), key, None) for key in METHOD_SECTIONS},
        "methods": {method.name: method.outside for method in methods} | setups,
    }
    values = {".".join(path): value_at(typed, path) for path in grid_paths}
    setting, grid = settings_words(values), {key: plain_value(v) for key, v in values.items()}
    baseline, tables = header.baseline, header.tables
    return Cell(
        setting, grid, header, split, methods, document, baseline, tables, finder, where=where
    )


def _titled(cell: Cell, words: str, **grid: Any) -> Cell:
    return replace(cell, table=", ".join(filter(None, [cell.table, words])), grid=cell.grid | grid)


def _tunings(cell: Cell, grid_paths: list[Keys]) -> list[Cell]:
    if not cell.header.also_untuned:
        return [cell]
    if cell.document.get("groups") or cell.document.get("stages"):
        raise cell.document.error(
            ["also_untuned"], "cannot be used with groups or stages; remove it"
        )
    untuned = _plain_cell(cell.document.without("tune"), grid_paths, cell.finder)
    return [
        _titled(each, word, tuning=word)
        for word, each in (("untuned", untuned), ("tuned", cell))
        if word == "untuned" or tuned_paths(cell.document)
    ]


def _modes(cell: Cell) -> Iterator[Cell]:
    transfer = subsection(cell.document, "transfer")
    if not transfer:
        yield cell
        return
    refuse_unknown_keys(transfer, ["from", "modes", "fine_tune"], ["transfer"])
    fine_tune, origin = (subsection(transfer, key, "transfer") for key in ("fine_tune", "from"))
    refuse_unknown_keys(fine_tune, ["train"], ["transfer", "fine_tune"])
    refuse_unknown_keys(origin, [*keys_of(TransferSource), "train"], ["transfer", "from"])
    source = validate(TransferSource, origin.without("train"), ["transfer", "from"])
    # Each fold of the target starts from the source's fold of the same number.
    if source.split.run_folds or max(cell.split.chosen_folds) >= source.split.count:
        cause = (
            "must have at least the study's number of folds, and no run_folds, because each fold "
            "starts from the source's fold of the same number"
        )
        raise cell.document.error(["transfer", "from", "split"], cause)
    source = replace(source, split=replace(source.split, run_folds=(*cell.split.chosen_folds,)))
    for mode in validate(Transfer, transfer.only(["modes"]), ["transfer"]).modes:
        words = _MODE_WORDS[mode].format(source=source.data, target=cell.header.data)
        titled = _titled(cell, words, transfer=mode)
        yield (
            titled
            if mode == "retrained"
            else replace(titled, mode=mode, source=source, published=())
        )


def _listed(document: Section, kind: str) -> list[str]:
    section = subsection(document, kind)
    require_printable(section, kind)
    return [name for name in section if section[name] is not None]


def _varied_method(document: Section, kind: str, name: str) -> str:
    names, chosen = method_names(document), subsection(document[kind], name, kind).get("method")
    if chosen is None and len(names) == 1:
        chosen = names[0]
    if chosen not in names:
        cause = f"must name the method to vary; {suggest(str(chosen), names)}"
        raise document.error([kind, name, "method"], cause)
    if read_outside(document, str(chosen)):
        raise document.error(
            [kind, name],
            "varies a method that only gives 'predictions', which has no training to vary; list "
            "its folders under grid instead",
        )
    return str(chosen)


def _require_all_methods_used(cell: Cell, names: list[str], kind: str) -> None:
    document = cell.document
    varied = {_varied_method(document, kind, name) for name in names}
    used = varied | {document["methods"][name].get("match") for name in varied}
    for method in cell.methods:
        if method.name not in used:
            raise document.error(
                ["methods", method.name],
                f"is used by none of the {kind}; remove it, or set 'baseline' to compare all the "
                "methods as well",
            )


def variant_cell(plain: Cell, kind: str, name: str, start: Section) -> Cell:
    """Build the cell of a group or stage: the method as `start` sets it, and its variants."""
    document, within = plain.document, (kind, name)
    section = subsection(document[kind], name, kind)
    refuse_unknown_keys(section, ["method", "base", "vary", "published"], within)
    method = _varied_method(document, kind, name)
    base_change = subsection(section, "base", *within)
    base = apply_change(start, method, base_change)
    changes = read_changes(section, "vary", *within)
    paths = changed_paths(changes)
    refuse_overridden(document, (*within, "vary"), of_method(method, paths), tuned_paths(document))
    fixed = of_method(method, changed_paths([base_change]))
    in_grid = [p for path in fixed for p in (path, path[2:]) if ".".join(p) in plain.grid]
    refuse_overlap(document, ("grid",), in_grid, f"the base of '{name}'", fixed)
    root, base_setup = (read_setup(each, method, plain.finder) for each in (document, base))

    def name_of(setup: Setup) -> str:
        """Name a variant by what it changes. A recipe stands for all the settings that it sets."""
        recipe, usual = "", root
        if setup.train.recipe != root.train.recipe:
            change = nested(("train.recipe",), setup.train.recipe, section.place)
            recipe = f"recipe {setup.train.recipe}"
            usual = read_setup(apply_change(document, method, change), method, plain.finder)
        return ", ".join(filter(None, [method, recipe, difference_words(setup, usual)]))

    methods: dict[Setup, MethodSpec] = {}
    for change in [*changes, None]:
        variant = base if change is None else apply_change(base, method, change)
        setup = read_setup(variant, method, plain.finder)
        changed = changed_paths([change]) if change and setup != base_setup else paths
        label = variant_words(values_of(setup, paths), values_of(setup, changed))
        row = read_method(variant, method, plain.finder, name_of(setup), label, setup == base_setup)
        methods.setdefault(setup, row)
    tables = validate(Published, section.only(["published"]), within).tables
    return replace(
        _titled(plain, name, **{kind.removesuffix("s"): name}),
        methods=list(methods.values()),
        baseline=name_of(base_setup),
        published=() if plain.source else tables or plain.published,
        varied=".".join(paths[0]) if len(paths) == 1 else "variant",
        stage=Stage(name, plain) if kind == "stages" else None,
    )
