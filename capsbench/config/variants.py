"""Build the cells of groups and stages, each of which compares variants of one method."""

from dataclasses import replace

from capsbench.config.changes import (
    apply_change,
    changed_paths,
    read_changes,
    tuned_paths,
    values_of,
)
from capsbench.config.conflicts import of_method, refuse_overlap, refuse_overridden
from capsbench.config.labels import difference_words, variant_words
from capsbench.config.methods import (
    method_names,
    read_method,
    read_outside,
    read_setup,
    require_printable,
)
from capsbench.config.overrides import nested, subsection
from capsbench.config.spec import Cell, MethodSpec, Published, Setup, Stage
from capsbench.errors import suggest
from capsbench.yamlfile import Section, refuse_unknown_keys, validate


def subtitled(cell: Cell, title: str, **columns: str) -> Cell:
    """Move a cell to a table of its own, and say why in further columns of its grid."""
    table = f"{cell.table}, {title}" if cell.table else title
    return replace(cell, table=table, grid=cell.grid | columns)


def entry_names(document: Section, key: str) -> list[str]:
    section = subsection(document, key)
    require_printable(section, key)
    return section.given()


def ablation_chains(plain: Cell) -> list[list[Cell]]:
    """One chain of all the stages, or a chain for each group."""
    document = plain.document
    groups, stages = entry_names(document, "groups"), entry_names(document, "stages")
    if groups and stages:
        cause = "cannot be used in the same study; keep one, and move the other to a second study"
        raise document.error(["stages"], f"and groups {cause} file")
    if stages:
        _require_all_methods_used(plain, "stages", stages)
        return [_stage_chain(plain, stages)]
    if groups:
        _require_all_methods_used(plain, "groups", groups)
    return [[variant_cell(plain, "groups", name, document)] for name in groups]


def _require_all_methods_used(plain: Cell, kind: str, names: list[str]) -> None:
    varied = {_varied_method(plain.document, kind, name) for name in names}
    used = varied | {plain.document["methods"][name].get("match") for name in varied}
    unused = [method.name for method in plain.methods if method.name not in used]
    if unused and not plain.baseline:
        remedy = "remove it, or set 'baseline' to compare all the methods as well"
        raise plain.document.error(
            ["methods", unused[0]], f"is used by none of the {kind}; {remedy}"
        )


def _varied_method(document: Section, kind: str, name: str) -> str:
    names = method_names(document)
    method = subsection(document[kind], name, kind).get("method")
    if method is None and len(names) == 1:
        method = names[0]
    if method not in names:
        cause = f"must name the method to vary; {suggest(str(method), names)}"
        raise document.error([kind, name, "method"], cause)
    if read_outside(document, str(method)):
        cause = "varies a method that only gives 'predictions', which has no training to vary"
        raise document.error([kind, name], f"{cause}; list its folders under grid instead")
    return str(method)


def _stage_chain(plain: Cell, stages: list[str]) -> list[Cell]:
    """Build the stages' cells, and check each stage on every variant that might win before it."""
    document = plain.document
    if len({_varied_method(document, "stages", name) for name in stages}) > 1:
        cause = "must all vary the same method; give each stage the same 'method'"
        raise document.error(["stages"], cause)
    chain: list[Cell] = []
    for name in stages:
        possible_winners = {row.name: row.document for cell in chain for row in cell.methods}
        for winner in possible_winners.values():
            variant_cell(plain, "stages", name, winner)
        chain.append(variant_cell(plain, "stages", name, document))
    return chain


def variant_cell(plain: Cell, kind: str, name: str, start: Section) -> Cell:
    """Build the cell of a group or stage: the method as `start` sets it, and its variants."""
    document, finder, within = plain.document, plain.finder, (kind, name)
    section = subsection(document[kind], name, kind)
    refuse_unknown_keys(section, ["method", "base", "vary", "published"], within)
    method = _varied_method(document, kind, name)
    base_change = subsection(section, "base", *within)
    changes = read_changes(section, "vary", *within)
    paths = changed_paths(changes)
    refuse_overridden(document, (*within, "vary"), of_method(method, paths), tuned_paths(document))
    base_paths = changed_paths([base_change])
    fixed = of_method(method, base_paths)
    in_grid = [path for path in fixed + base_paths if ".".join(path) in plain.grid]
    refuse_overlap(document, ("grid",), in_grid, f"the base of '{name}'", fixed)

    original = read_setup(document, method, finder)
    base = apply_change(start, method, base_change)
    base_setup = read_setup(base, method, finder)
    rows: dict[Setup, MethodSpec] = {}
    # The last change is empty, so that the base has a row even if no variant equals it.
    for change in [*changes, Section(section.place)]:
        variant = apply_change(base, method, change)
        setup = read_setup(variant, method, finder)
        is_base = setup == base_setup
        changed = paths if is_base else changed_paths([change])
        label = variant_words(values_of(setup, paths), values_of(setup, changed))
        row_name = _variant_name(plain, method, setup, original)
        rows.setdefault(setup, read_method(variant, method, finder, row_name, label, is_base))
    tables = validate(Published, section.only(["published"]), within).tables or plain.published
    return replace(
        subtitled(plain, name, **{kind.removesuffix("s"): name}),
        methods=list(rows.values()),
        baseline=rows[base_setup].name,
        published=() if plain.source else tables,
        varied=".".join(paths[0]) if len(paths) == 1 else "variant",
        stage=Stage(name, plain) if kind == "stages" else None,
    )


def _variant_name(plain: Cell, method: str, setup: Setup, original: Setup) -> str:
    """Name a variant by what it changes. A recipe stands for all the settings that it sets."""
    words = [method]
    if setup.train.recipe != original.train.recipe:
        words.append(f"recipe {setup.train.recipe}")
        change = nested(("train.recipe",), setup.train.recipe, plain.document.place)
        original = read_setup(apply_change(plain.document, method, change), method, plain.finder)
    if difference := difference_words(setup, original):
        words.append(difference)
    return ", ".join(words)
