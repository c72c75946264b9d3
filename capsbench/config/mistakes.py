"""Find all of a study's mistakes: after each, leave out what is wrong, and read the rest again."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from capsbench.data.folders import natural_order
from capsbench.errors import MOST_PROBLEMS_LISTED, InputError, refuse_all
from capsbench.ivus.simulator.sets import SETS
from capsbench.yamlfile import MistakeError, Section

T = TypeVar("T")


def read_or_refuse(path: Path, documents: list[Section], read: Callable[[], T]) -> T:
    """`read` works on the `documents`. If there are mistakes, those are changed."""
    problems, omissions = list[str](), _Omissions(documents)
    while len(problems) <= MOST_PROBLEMS_LISTED:
        try:
            result = read()
            break
        except MistakeError as mistake:
            if not omissions.may_have_caused(mistake):
                problems.append(str(mistake))
            if not omissions.add(mistake):
                break
        except InputError as error:
            problems = problems or [str(error)]
            break
    refuse_all(path, sorted(set(problems), key=natural_order))
    return result


class _Omissions:
    def __init__(self, documents: list[Section]) -> None:
        self._documents = documents
        self._keys: set[str] = set()
        self._methods: set[str] = set()
        self._incomplete: list[Section] = []
        self._has_stand_in = False

    def may_have_caused(self, mistake: MistakeError) -> bool:
        """Such a mistake is not reported, since the file as it was written may not have it."""
        blamed = list(self._blamed(mistake))
        values = [section[key] for section, key in blamed] or self._documents[:1]
        names = {part for _, key in blamed for part in key.split(".")}
        names |= {value for value in values if isinstance(value, str)}
        return (
            any(section is cut for section in _sections(values) for cut in self._incomplete)
            or not self._methods.isdisjoint(names)
            or not (self._keys - names).isdisjoint(re.findall(r"\w{2,}", mistake.cause))
        )

    def add(self, mistake: MistakeError) -> bool:
        """Leave out what it blames. Returns whether anything changed."""
        blamed, study = list(self._blamed(mistake)), self._documents[0]
        for section, key in blamed:
            (self._methods if section is study.get("methods") else self._keys).add(key)
            self._incomplete.append(section)
            del section[key], section.places[key]
        # Without data, nothing else would be checked.
        if lacks_data := not (study.get("data") or self._has_stand_in):
            study.put("data", next(iter(SETS)), "")
            self._has_stand_in = True
        return bool(blamed) or lacks_data

    def _blamed(self, mistake: MistakeError) -> Iterator[tuple[Section, str]]:
        for section in _sections(self._documents):
            for key, value in section.items():
                places = section.places[key], getattr(value, "place", None)
                if any(place is mistake.place for place in places):
                    yield section, key


def _sections(value: Any) -> Iterator[Section]:
    if isinstance(value, Section):
        yield value
    if isinstance(value, Section | list):
        for inner in value.values() if isinstance(value, Section) else value:
            yield from _sections(inner)
