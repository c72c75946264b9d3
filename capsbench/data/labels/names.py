"""The classes of masks whose regions have names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from capsbench.data.description import FILE_NAME, MOST_CLASSES, Description, mask_value
from capsbench.data.labels.annotation import Annotation
from capsbench.data.labels.segments import holds_segments, segment_names
from capsbench.errors import InputError, first_few, suggest
from capsbench.threads import attempt_each


def names_in(annotations: Iterable[Annotation]) -> list[str]:
    """In the order that the files give them. Names that differ only in case are one."""
    numbered, files = set[tuple[int, str]](), set[Path]()
    for annotation in annotations:
        for part in [part for _, part in annotation.slices] or [annotation]:
            numbered.update((0, name) for name in part.names)
            files.update(() if part.names or part.is_contours else part.paths)
    for names in attempt_each(segment_names, sorted(files)):
        # A damaged file is reported when it is read.
        numbered.update(names.items() if isinstance(names, dict) else ())
    distinct: dict[str, str] = {}
    for _, name in sorted(numbered, key=lambda pair: (pair[0], pair[1].casefold(), pair[1])):
        distinct.setdefault(name.casefold(), name)
    return list(distinct.values())


def require_all_named(folder: Path, annotations: Sequence[Annotation]) -> None:
    """Nothing says which of the names a plain mask's values stand for."""
    plain = (each for each in annotations if not (each.names or each.slices))
    if path := next((p for each in plain for p in each.paths if not holds_segments(p)), None):
        raise InputError(
            f"{path}: cannot be read as named segments, unlike other masks; if it holds plain "
            f"values, say which class each one is under 'classes' in {folder / FILE_NAME}"
        )


def segment_classes(
    folder: Path, names: Sequence[str], description: Description, classes: dict[int, str]
) -> tuple[dict[int, str], dict[str, int]]:
    """The classes, and the value of each segment that is used, by its name in lower case."""
    wanted = description.segments or {name: name for name in names}
    for name in wanted:
        if name.casefold() not in map(str.casefold, names):
            raise InputError(f"{folder}: no mask has a segment '{name}'; {suggest(name, names)}")
    classes = classes or dict(enumerate(dict.fromkeys(wanted.values()), start=1))
    values = {name.casefold(): value for value, name in classes.items()}
    remedy = (
        f"in {FILE_NAME}, list the segments to use and their classes, as in "
        f"'segments: {{{names[0]}: {next(iter(classes.values()))}}}'"
    )
    if unknown := [name for name in wanted.values() if name.casefold() not in values]:
        cause = f"the segments {first_few(unknown, 8)} are not among the classes"
        raise InputError(f"{folder}: {cause}; {remedy}")
    if len(classes) > MOST_CLASSES:
        raise InputError(f"{folder}: has over {MOST_CLASSES} different segments; {remedy}")
    return classes, {name.casefold(): values[to.casefold()] for name, to in wanted.items()}


def value_of(folder: Path, key: str, text: str, classes: dict[int, str]) -> int:
    """A setting may give a class by its name, or by its value in the masks."""
    values = {name.casefold(): value for value, name in classes.items()}
    value = values.get(text.casefold(), int(text) if text.isdecimal() else mask_value(text))
    if isinstance(value, str) or (classes and value not in classes):
        remedy = suggest(text, classes.values()) if classes else "give its value in the masks"
        raise InputError(f"{folder}: {key} names '{text}', which is not a class; {remedy}")
    return value
