"""Read YAML into typed settings, with errors that name the line.

Scalars stay text until a setting's type converts them, so `1e-3` is a number where a number is
wanted, and `no`, `007` or `695e0514` are names where a name is wanted.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import TypeAdapter, ValidationError

from capsbench.errors import (
    InputError,
    SettingError,
    first_line,
    refuse_all,
    suggest_key,
)
from capsbench.files import read_text

MOST_BYTES = 1_000_000
MOST_VALUES = 500_000
MOST_DEPTH = 20

T = TypeVar("T")


class Quoted(str):
    """Text that was written in quotes."""


def natural(value: Any) -> Any:
    """Convert text that looks like a number or a boolean into one, unless it was quoted."""
    if isinstance(value, dict):
        return {key: natural(each) for key, each in value.items()}
    if isinstance(value, list):
        return [natural(each) for each in value]
    if value is None:
        return None
    if isinstance(value, Quoted):
        return str(value)
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,30})", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|[1-9]\d*(?=[eE]))([eE][-+]?\d{1,2})?", value):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


class MistakeError(InputError):
    """A fault in what is written at `place`, which is the very object that its section holds."""

    def __init__(self, message: str, place: str, cause: str) -> None:
        super().__init__(message)
        self.place, self.cause = place, cause


class Section(dict[str, Any]):
    """A mapping that knows where it and each of its keys were written."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.places: dict[str, str] = {}

    def put(self, key: str, value: Any, place: str) -> None:
        self[key], self.places[key] = value, place

    def given(self) -> list[str]:
        """The keys that have a value."""
        return [key for key, value in self.items() if value is not None]

    def only(self, keys: Collection[str]) -> "Section":
        chosen = Section(self.place)
        chosen.update((key, value) for key, value in self.items() if key in keys)
        chosen.places = dict(self.places)
        return chosen

    def without(self, *keys: str) -> "Section":
        return self.only(self.keys() - keys)

    def error(self, path: Sequence[object], cause: str, within: Sequence[str] = ()) -> InputError:
        """Make an error that names the line of the deepest key of `path` that the file holds."""
        place, node = self.place, self
        for key in path:
            if isinstance(node, Section) and key in node.places:
                place, node = node.places[key], node.get(key)  # type: ignore[assignment]
        name = ".".join(map(str, [*within, *path]))
        return MistakeError(f"{place}: {name} {cause}", place, cause)

    @contextmanager
    def locating(self, within: Sequence[str] = (), *path: str) -> Iterator[None]:
        """Give a `SettingError` about a key under `path` its file and line."""
        try:
            yield
        except SettingError as error:
            raise self.error([*path, error.key], error.cause, within) from None


_PLAIN_YAML_ERRORS = {
    "found character '\\t' that cannot start any token": "found a tab; use spaces to indent",
    "mapping values are not allowed here": "found a colon where none can be; check the "
    "indentation, and that an ordinary space follows each key's colon here and in the line above",
}


def read_yaml(path: Path) -> Section:
    document = parse_yaml(read_text(path, MOST_BYTES), path)
    if not isinstance(document, Section | None):
        raise InputError(f"{path}:1: the file must consist of 'key: value' lines")
    return Section(str(path)) if document is None else document


def parse_yaml(text: str, source: Path | str) -> Any:
    """`source` is the file that holds the text, or the option that gives it as KEY=VALUE."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        place = _place(source, error.problem_mark or error.context_mark)
        start = error.context_mark
        context = f" ({error.context}, line {start.line + 1})" if start else ""
        cause = _PLAIN_YAML_ERRORS.get(str(error.problem), error.problem)
        raise InputError(f"{place}: not valid YAML: {cause}{context}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{_place(source, None)}: not valid YAML: {first_line(error)}") from None
    problems: list[str] = []
    value = _convert(root, source, 0, count(1), problems) if root else None
    refuse_all(source, list(dict.fromkeys(problems)))
    return value


def _convert(
    node: yaml.Node, source: Path | str, depth: int, counter: Iterator[int], problems: list[str]
) -> Any:
    if next(counter) > MOST_VALUES or depth > MOST_DEPTH:
        raise InputError(
            f"{_place(source, node.start_mark)}: with its aliases expanded, the file goes past "
            f"the limit of {MOST_VALUES:,} values or {MOST_DEPTH} levels"
        )
    if isinstance(node, yaml.ScalarNode):
        if node.style:
            return Quoted(node.value)
        return None if node.value in ("", "~", "null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, source, depth + 1, counter, problems) for item in node.value]
    section = Section(_place(source, node.start_mark))
    for key, value in node.value:
        place = _place(source, key.start_mark)
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{place}: a key must be a plain name, not a list or a mapping")
        if _lacks_colon(key, value):
            problems.append(
                f"{place}: '{key.value}' is not a 'key: value' pair; put a space after each "
                "colon, write decimals with a point, and put several values in [brackets]"
            )
        elif first := section.places.get(key.value):
            problems.append(f"{place}: '{key.value}' is repeated; it is also at {first}")
        section.put(key.value, _convert(value, source, depth + 1, counter, problems), place)
    inherited = section.pop("<<", [])
    for base in inherited if isinstance(inherited, list) else [inherited]:
        if not isinstance(base, Section):
            raise section.error(["<<"], "must refer to a mapping")
        for key in base.without(*section):
            section.put(key, base[key], base.places[key])
    return section


def _place(source: Path | str, mark: Any) -> str:
    """Each is a new object, so that two keys on one line can be told apart."""
    if isinstance(source, Path):
        return f"{source}:{mark.line + 1 if mark else 1}"
    return f"--set {source}"


def _lacks_colon(key: yaml.Node, value: yaml.Node) -> bool:
    """YAML reads `{steps:30}` as the key `steps:30` without a value, and `{lr: 0,1}` likewise."""
    if value.value != "" or value.start_mark.index < key.end_mark.index:
        return False
    return ":" not in str(key.end_mark.buffer)[key.end_mark.index : value.start_mark.index]


def refuse_unknown_keys(section: Section, known: Collection[str], within: Sequence[str]) -> None:
    for key in section:
        if key not in known:
            raise section.error([key], f"is not a known key; {suggest_key(key, known)}", within)


def keys_of(settings: type) -> list[str]:
    return [field.name for field in fields(settings)]


def validate(settings: type[T], section: Section, within: Sequence[str] = ()) -> T:
    """Build a dataclass from a section. A key without a value takes its default."""
    try:
        return _adapter(settings).validate_python(_checked_values(settings, section, within))
    except ValidationError as error:
        # Of a union's errors, one from our own checks says most.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "value_error")
        path = _written_keys(section, detail["loc"])
        raised = detail.get("ctx", {}).get("error")
        if isinstance(raised, SettingError):
            path, cause = [*path, raised.key], raised.cause
        elif detail["type"] == "missing":
            path, cause = [*path, str(detail["loc"][-1])], "is missing"
        else:
            wanted = str(raised or _WANTED.get(detail["type"], detail["msg"]))
            cause = f"{wanted.replace('Input should', 'must')}, not {_describe(detail['input'])}"
        raise section.error(path, cause, within) from None


_WANTED = {
    **dict.fromkeys(["int_parsing", "int_type"], "must be a whole number"),
    **dict.fromkeys(["float_parsing", "float_type"], "must be a number"),
    **dict.fromkeys(["bool_parsing", "bool_type"], "must be true or false"),
    **dict.fromkeys(["dataclass_type", "dict_type"], "must be a mapping such as {key: value}"),
    "tuple_type": "must be a list such as [1, 2]",
    "string_type": "must be text",
}


def _describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else repr(value)


def _written_keys(node: Any, location: Sequence[object]) -> list[str]:
    keys = []
    for key in location:
        if isinstance(node, Section) and key in node:
            keys.append(str(key))
            node = node[str(key)]
    return keys


def _types_in(kind: Any) -> list[type]:
    """The plain types that an annotation is made of, such as int and str for `int | list[str]`."""
    inner = [found for part in get_args(kind) for found in _types_in(part)]
    return [kind] if isinstance(kind, type) else inner


@cache
def _field_types(settings: type) -> dict[str, list[type]]:
    return {field.name: _types_in(field.type) for field in fields(settings)}


def _checked_values(settings: type, section: Section, within: Sequence[str]) -> dict[str, Any]:
    """The keys that have a value, at every depth, checked for what pydantic would let pass."""
    types = _field_types(settings)
    refuse_unknown_keys(section, types, within)
    values = {key: value for key, value in section.items() if value is not None}
    for key, value in values.items():
        if isinstance(value, Section):
            if nested := next((kind for kind in types[key] if is_dataclass(kind)), None):
                values[key] = _checked_values(nested, value, [*within, key])
        elif isinstance(value, str) and (cause := _ambiguity(value, types[key])):
            raise section.error([key], cause, within)
    return values


def _ambiguity(text: str, types: list[type]) -> str | None:
    """Say why a number might be misread: 3.000 steps as 3, or the list [0,01] as 0 and 1."""
    if int in types and re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        return f"is ambiguous as {text}; write {text.replace('.', '')} or {text[:-4]}"
    if float in types and re.fullmatch(r"0\d+", text):
        return f"is ambiguous as {text}; write decimals with a point, such as 0.{text}"
    return None


_adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)
