"""Refuse a varied setting that another part of the study overrides: its label would be false."""

from collections.abc import Iterable
from itertools import combinations, product

from capsbench.config.overrides import (
    ALTERNATIVES_IN_TRAIN,
    METHOD_SECTIONS,
    Keys,
    leaves,
    subsection,
)
from capsbench.yamlfile import Section


def of_method(method: str, paths: Iterable[Keys]) -> list[Keys]:
    """The paths of a change to a method, from the top of the study."""
    return [("methods", method, *path) for path in paths]


def is_same_setting(first: Keys, second: Keys) -> bool:
    """A setting of the whole study is also that of each method. Alternatives count as one."""
    if first[0] == second[0] == "methods" and first[:2] != second[:2]:
        return False
    settings = {path[2:] if path[0] == "methods" else path for path in (first, second)}
    alternatives = [{("train", key) for key in pair} for pair in ALTERNATIVES_IN_TRAIN]
    return len(settings) == 1 or settings in alternatives


def refuse_overlap(
    document: Section, where: Keys, varied: Iterable[Keys], other: str, overriding: Iterable[Keys]
) -> None:
    for path, later in product(varied, overriding):
        if is_same_setting(path, later):
            cause = f"sets {'.'.join(path)}, which {other} would override; set it in one place"
            raise document.error(where, cause)


def refuse_overridden(
    document: Section, where: Keys, varied: list[Keys], tuned: Iterable[Keys] = ()
) -> None:
    """Check `varied` against all that is applied last: tuning, seeds and a transfer's training."""
    refuse_overlap(
        document, where, varied, "the search" if document.get("search") else "tune", tuned
    )
    if document.get("seeds"):
        refuse_overlap(document, where, varied, "seeds", [("train", "seed")])
    for key in ("from", "fine_tune"):
        train = subsection(subsection(document, "transfer"), key, "transfer").only(["train"])
        refuse_overlap(document, where, varied, f"transfer.{key}", leaves(train))


def refuse_overridden_grid(document: Section, grid_paths: list[Keys], tuned: list[Keys]) -> None:
    """A method's `train` and `evaluate` also override what the grid sets for all methods."""
    refuse_overridden(document, ("grid",), grid_paths, tuned)
    for first, second in combinations(dict.fromkeys(grid_paths), 2):
        if first[:-1] == second[:-1] and "size" in (first[-1], second[-1]):
            refuse_overlap(document, ("grid",), [first], ".".join(second), [second])
    for_all = [path for path in grid_paths if path[0] != "methods"]
    for name in document["methods"]:
        sections = subsection(document["methods"], name, "methods").only(METHOD_SECTIONS)
        refuse_overlap(document, ("grid",), for_all, f"methods.{name}", leaves(sections))
