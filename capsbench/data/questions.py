"""Problems that only the user can settle, each with the option of `init` that settles it."""

from collections.abc import Iterable
from pathlib import Path

from capsbench.errors import InputError


class Question(InputError):
    def __init__(self, cause: str, option: str, effect: str, otherwise: str = "") -> None:
        remedy = f"to {effect}, give capsbench init the option {option}"
        start = f"{cause} T{remedy[1:]}" if cause.endswith("?") else f"{cause}; {remedy}"
        super().__init__(f"{start}; {otherwise}" if otherwise else start)
        self.cause, self.option = cause, option


class Duplicate(InputError):
    """An image that another patient has too."""

    def __init__(self, cause: str, image: Path) -> None:
        super().__init__(f"{cause}; remove one")
        self.cause, self.image = cause, image


Problem = str | InputError


def distinct(problems: Iterable[Problem]) -> list[Problem]:
    """Drop repeated problems, and merge the questions that one option would answer."""
    groups: dict[str, dict[str, Problem]] = {}
    for problem in problems:
        groups.setdefault(getattr(problem, "option", str(problem)), {})[str(problem)] = problem
    listed = []
    for first, *others in (list(group.values()) for group in groups.values()):
        if others and isinstance(first, Question):
            first.args = (f"{first} ({len(others):,} more like it)",)
        listed.append(first)
    return listed
