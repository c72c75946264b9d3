"""Find what Python source imports, without running it."""

import ast
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import suppress


def imported_names(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    """All that may be a module. Relative imports start from `package`."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (str(a.value) for a in node.args[:1] if isinstance(a, ast.Constant))
