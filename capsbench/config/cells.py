"""Build a study's cells. A cell is one comparison, in which methods meet on the same test cases.

Each combination of the grid gives a plain cell, which holds the methods as the study lists them.
Tuning, transfer modes and further test sets multiply it. Groups and stages then vary one method.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from capsbench.config.changes import tuned_paths
from capsbench.config.conflicts import refuse_overridden_grid
from capsbench.config.labels import plain_value, settings_words, value_at
from capsbench.config.methods import method_names, read_method, read_setup
from capsbench.config.overrides import Keys, subsection
from capsbench.config.spec import Cell, FurtherTest, Header, Transfer, TransferSource
from capsbench.config.training import layered
from capsbench.config.variants import ablation_chains, entry_names, subtitled
from capsbench.config.variants import variant_cell as variant_cell
from capsbench.data.splits.settings import Split
from capsbench.data.splits.subsets import Where
from capsbench.errors import suggest
from capsbench.models.tool import Tool
from capsbench.plugins.finder import Finder
from capsbench.yamlfile import Section, keys_of, refuse_unknown_keys, validate

_MODE_TITLES = {
    "retrained": "retrained on {target}",
    "zero_shot": "zero-shot from {source} to {target}",
    "fine_tuned": "fine-tuned from {source} on {target}",
}


def read_chains(
    document: Section, grid_paths: list[Keys], finder: Finder, dataset: str
) -> Iterator[list[Cell]]:
    """The cells of one grid combination of one dataset. Only stages make a chain of several."""
    plain = _plain_cell(document, grid_paths, finder)
    refuse_overridden_grid(document, grid_paths, tuned_paths(document))
    cells = [cell for each in _tunings(plain, grid_paths) for cell in _transfer_modes(each)]
    dataset_column = {"dataset": dataset} if dataset else {}
    for test, cell in product([None, *_further_tests(plain)], cells):
        cell = replace(cell, dataset=dataset, further_test=test, grid=cell.grid | dataset_column)
        ablations = ablation_chains(cell)
        if cell.baseline or not ablations:
            yield [cell]
        yield from ablations


def _plain_cell(document: Section, grid_paths: list[Keys], finder: Finder) -> Cell:
    header = validate(Header, document.only(keys_of(Header)))
    split = validate(Split, subsection(document, "split"), ["split"])
    names = method_names(document)
    if header.baseline not in (None, *names):
        cause = f"is not a method; {suggest(str(header.baseline), names)}"
        raise document.error(["baseline"], cause)
    for name in names:
        train, within = layered(document, "train", ("methods", name))
        if header.seeds and train.get("seed") is not None:
            raise train.error(["seed"], "and seeds are both given; keep one", within)
    refuse_unknown_keys(subsection(document, "tune"), document["methods"], ["tune"])
    cell = Cell(
        setting="",
        grid={},
        header=header,
        split=split,
        methods=[read_method(document, name, finder, name, name) for name in names],
        document=document,
        baseline=header.baseline,
        published=header.tables,
        finder=finder,
        where=_read_where(document),
    )
    _require_fair_tuning(cell)
    return _with_grid_values(cell, grid_paths)


def _require_fair_tuning(cell: Cell) -> None:
    """A tool configures itself, so it need not be tuned."""
    counts = {
        method.name: len(method.candidates)
        for method in cell.methods
        if any(not isinstance(setup.model, Tool) for setup in method.candidates.values())
    }
    if len(set(counts.values())) > 1 and not cell.header.search:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        cause = "must give every method the same number of candidates, so that the comparison is"
        remedy = "even them out, or add 'search: {trials: 16}', which tunes every method alike"
        raise cell.document.error(["tune"], f"{cause} fair, but {listed}; {remedy}")


def _with_grid_values(cell: Cell, grid_paths: list[Keys]) -> Cell:
    """Label a cell with the checked values of the grid's settings, defaults included."""
    untuned = {
        method.name: method.candidates.get("")
        or read_setup(cell.document, method.name, cell.finder)
        for method in cell.methods
        if method.candidates
    }
    settings = {
        "data": cell.header.data,
        "split": cell.split,
        "where": {column: values if values[1:] else values[0] for column, values in cell.where},
        "methods": {method.name: method.outside for method in cell.methods} | untuned,
    }
    # No method may override what the grid sets for all of them, so any one has those values.
    if setup := next((s for s in untuned.values() if not isinstance(s.model, Tool)), None):
        settings |= {"train": setup.train, "evaluate": setup.evaluate}
    values = {".".join(path): value_at(settings, path) for path in grid_paths}
    grid = {path: plain_value(value) for path, value in values.items()}
    return replace(cell, setting=settings_words(values), grid=grid)


def _read_where(parent: Section, *within: str) -> Where:
    section = subsection(parent, "where", *within)
    where = []
    for column in section.given():
        values = section[column] if isinstance(section[column], list) else [section[column]]
        if not values or not all(isinstance(value, str) for value in values):
            raise section.error([column], "must be a value or a list of values", [*within, "where"])
        where.append((column, tuple(map(str, values))))
    return tuple(where)


def _further_tests(cell: Cell) -> Iterator[FurtherTest]:
    for name in entry_names(cell.document, "also_test"):
        within = ("also_test", name)
        entry = subsection(cell.document["also_test"], name, "also_test")
        refuse_unknown_keys(entry, ["data", "where"], within)
        if entry.get("data"):
            data = validate(TransferSource, entry.only(["data"]), within).data
        elif entry.get("where"):
            data = cell.header.data
        else:
            raise cell.document.error(within, "needs data, where, or both")
        yield FurtherTest(name, data, _read_where(entry, *within))


def _tunings(cell: Cell, grid_paths: list[Keys]) -> Iterator[Cell]:
    document = cell.document
    if not cell.header.also_untuned:
        yield cell
        return
    if document.get("groups") or document.get("stages"):
        raise document.error(["also_untuned"], "cannot be used with groups or stages; remove it")
    untuned = _plain_cell(document.without("tune", "search"), grid_paths, cell.finder)
    yield subtitled(untuned, "untuned", tuning="untuned")
    if tuned_paths(document):
        yield subtitled(cell, "tuned", tuning="tuned")


def _transfer_modes(cell: Cell) -> Iterator[Cell]:
    transfer = subsection(cell.document, "transfer")
    if not transfer:
        yield cell
        return
    refuse_unknown_keys(transfer, ["from", "modes", "fine_tune"], ["transfer"])
    fine_tune = subsection(transfer, "fine_tune", "transfer")
    refuse_unknown_keys(fine_tune, ["train"], ["transfer", "fine_tune"])
    source = _transfer_source(cell, subsection(transfer, "from", "transfer"))
    for mode in validate(Transfer, transfer.only(["modes"]), ["transfer"]).modes:
        title = _MODE_TITLES[mode].format(source=source.data, target=cell.header.data)
        titled = subtitled(cell, title, transfer=mode)
        if mode == "retrained":
            yield titled
        else:
            yield replace(titled, mode=mode, source=source, published=())


def _transfer_source(cell: Cell, section: Section) -> TransferSource:
    within = ("transfer", "from")
    refuse_unknown_keys(section, [*keys_of(TransferSource), "train"], within)
    source = validate(TransferSource, section.without("train"), within)
    folds = tuple(cell.split.chosen_folds)
    if source.split.run_folds or max(folds) >= source.split.count:
        cause = (
            "must have at least the study's number of folds, and no run_folds, because each fold "
            "starts from the source's fold of the same number"
        )
        raise cell.document.error([*within, "split"], cause)
    return replace(source, split=replace(source.split, run_folds=folds))
