"""A user's model, loss or augmentation, named as `package.module:Name`, with a copy of its code.

The copy travels inside each trial. So it reaches every worker, and a file that is edited during a
run cannot change what a trial's id stands for.
"""

import ast
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from capsbench.hashing import digest
from capsbench.plugins.variables import Values


class ModuleSource(NamedTuple):
    text: str
    is_package: bool
    path: str


@dataclass(frozen=True, eq=False)
class Code:
    """A copy of everything that a plug-in uses: modules, files, libraries and variables."""

    folder: Path
    """Its current folder when it runs."""
    modules: Mapping[str, ModuleSource] = field(default_factory=dict)
    """The user's own, by name."""
    files: Mapping[Path, bytes] = field(default_factory=dict)
    """Those that it reads, or that its arguments name."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """A hash of each installed package that it uses."""
    text_hash: str = ""
    """Of the named module and its imports, as they are written. Format 1 had this for `id`."""
    shapes: Sequence[tuple[int, ...]] = ()
    """Of the parameters that it built. They show some changes that nothing else here does."""
    is_tried: bool = False
    """Whether it has been watched running, so that all that it uses is known."""
    variables: Values = field(default_factory=dict, repr=False)
    """The environment variables that it reads. They may be secret, so only `id` is ever stored."""
    packages: frozenset[str] = frozenset()
    """The user's installed packages, whose variables count as those of `modules` do."""

    @cached_property
    def id(self) -> str:
        """A hash of the code that ignores comments, formatting and where the files lie."""
        modules = {name: _meaning(source.text) for name, source in self.modules.items()}
        files = [(path.name, _hashed(path, self.files[path])) for path in sorted(self.files)]
        variables = [dict(self.variables)] if self.variables else []
        return digest(modules, files, dict(self.libraries), self.shapes, *variables)

    @cached_property
    def paths(self) -> set[str]:
        return {source.path for source in self.modules.values()} | set(map(str, self.files))


def _hashed(path: Path, content: bytes) -> str:
    return hashlib.sha256(
        _meaning(content).encode() if path.suffix == ".py" else content
    ).hexdigest()


@cache
def _meaning(source: str | bytes) -> str:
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


@dataclass(frozen=True)
class Plugin:
    target: str
    arguments: str
    """As JSON."""
    code_id: str = field(metadata={"stored_as": "code"})
    code: Any = field(compare=False, repr=False)
    """A `Code`. Pydantic must not look into it."""

    @staticmethod
    def of(target: str, args: Mapping[str, Any], code: Code) -> "Plugin":
        return Plugin(target, json.dumps(args, sort_keys=True), code.id, code)

    def __str__(self) -> str:
        return self.target

    @property
    def args(self) -> dict[str, Any]:
        return json.loads(self.arguments)

    @property
    def identity(self) -> dict[str, Any]:
        """What it adds to a trial's settings and id."""
        return {"target": self.target, "arguments": self.arguments, "code": self.code_id}


LossTakes = Literal["logits", "scores", "log_probabilities", "outputs"]


LossLabels = Literal["one_hot", "numbers", "numbers_in_a_channel", "foreground"]


@dataclass(frozen=True)
class CustomLoss:
    """A user's loss. Trying it fills in what it wants."""

    plugin: Plugin
    takes: LossTakes | None = None
    labels: LossLabels | None = None
    got_logits_before: bool = field(default=False, compare=False)
    """In the trials of format 1."""

    def __str__(self) -> str:
        return self.plugin.target

    @property
    def identity(self) -> dict[str, Any]:
        """What it adds to a trial's settings and id."""
        return {
            "loss_args": self.plugin.args,
            "loss_code": self.plugin.code_id,
            "loss_takes": self.takes,
            "loss_labels": self.labels,
        }
