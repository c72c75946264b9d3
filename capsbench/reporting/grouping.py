"""Grouping that keeps the order in which things first appear."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def unique(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


def pages(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """As few runs of at most that many as will do, all about as long."""
    count = -(-len(items) // most)
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
