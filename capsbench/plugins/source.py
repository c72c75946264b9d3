"""Read what Python source imports and names, without running it."""

import ast
import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple


class ModuleSource(NamedTuple):
    text: str
    is_package: bool
    path: str


@cache
def _nodes(source: ModuleSource) -> list[ast.AST]:
    return list(ast.walk(ast.parse(source.text, source.path)))


def imported_names(module: str, source: ModuleSource) -> Iterator[str]:
    """Everything in the module's imports that may itself be a module."""
    package = module if source.is_package else module.rpartition(".")[0]
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (str(a.value) for a in node.args[:1] if isinstance(a, ast.Constant))


def string_literals(source: ModuleSource) -> set[str]:
    """The one-line strings, any of which may name a file or an environment variable."""
    values = (node.value for node in _nodes(source) if isinstance(node, ast.Constant))
    return {value for value in values if isinstance(value, str) and "\n" not in value}


@cache
def normalised(source: str | bytes) -> str:
    """Python source without its comments, docstrings and layout."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return repr(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _does_nothing(line)]
    return ast.unparse(tree)


def _does_nothing(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
