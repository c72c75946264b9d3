"""The errors that users see as one message, without a traceback."""

import traceback
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

MOST_PROBLEMS_LISTED, MOST_SUGGESTED = 50, 12


class InputError(Exception):
    """A file or option that the user must fix. The message names the place, cause and remedy."""


class DiskFullError(InputError):
    pass


class DamagedError(InputError):
    """A stored file is not as it was written."""


class SettingError(ValueError):
    """A setting outside its range. Readers turn `key` into a file and line."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key} {cause}")
        self.key, self.cause = key, cause


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def described(error: BaseException, own_files: Collection[str]) -> str:
    """Describe an error in one line, with the last line of the user's files in its traceback."""
    # A generator that it passes through wraps this one.
    error = error.__cause__ if isinstance(error.__cause__, StopIteration) else error
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if frame.filename in own_files]
    message = " ".join(str(error).split())[:300]
    is_refusal = isinstance(error, InputError) or type(error) is ValueError
    if is_refusal and not user_frames:
        return message or type(error).__name__
    if not isinstance(error, InputError):
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    frame = (user_frames or frames)[-1]
    source = f" ({frame.line})" if user_frames and frame.line else ""
    return f"{message} at {frame.filename}:{frame.lineno}{source}"


def require(condition: object, key: str, cause: str) -> None:
    if not condition:
        raise SettingError(key, cause)


def require_between(settings: object, key: str, low: float, high: float) -> None:
    """Check a numeric setting, unless it is left out."""
    value = getattr(settings, key)
    require(value is None or low <= value <= high, key, f"must be from {low:,} to {high:,}")


def require_literals(settings: Any) -> None:
    """Check that each of a dataclass's `Literal` fields holds one of its choices."""
    for field in fields(settings):
        if get_origin(field.type) is Literal:
            choices = get_args(field.type)
            cause = f"must be one of {', '.join(choices)}"
            require(getattr(settings, field.name) in choices, field.name, cause)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the nearest valid choice, or the first few when none is near."""
    return _suggestion(word, tuple(choices))


def suggest_key(key: str, known: Collection[str]) -> str:
    """For a study's keys, which are too many to list."""
    if len(known) <= MOST_SUGGESTED or _nearest(key, known):
        return suggest(key, known)
    return f"the nearest is '{_nearest(key, known, 0)}', and `capsbench schema` lists all the keys"


@lru_cache
def _suggestion(word: str, choices: tuple[str, ...]) -> str:
    """Cached, because `require` is given its message even when the check passes."""
    if not choices:
        return "there is none to choose from"
    if near := _nearest(word, choices):
        return f"did you mean '{near}'?"
    return f"choose from {first_few(choices, MOST_SUGGESTED)}"


def _nearest(word: str, choices: Collection[str], likeness: float = 0.6) -> str | None:
    padded = [choice for choice in choices if choice.lstrip("0") == word]
    return next(iter(padded or get_close_matches(word.lower(), choices, 1, likeness)), None)


def first_few(items: Sequence[str], most: int, separator: str = ", ") -> str:
    """List some, and say how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def refuse_all(source: object, problems: Sequence[str], most: int = MOST_PROBLEMS_LISTED) -> None:
    """Raise one error that lists the problems found in `source`, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        lines = [f"{source}: {len(problems)} problems", *problems[:most]]
        if len(problems) > most:
            lines.append(f"and {len(problems) - most} more")
        raise InputError("\n  ".join(lines))
