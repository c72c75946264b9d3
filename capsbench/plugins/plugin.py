"""A user's model, loss or augmentation, named as `package.module:Name`, with a copy of its code.

The copy travels inside each trial. So it reaches every worker, and a file that is edited during a
run cannot change what a trial's id stands for.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from capsbench.hashing import digest
from capsbench.plugins.source import ModuleSource, normalised

LossTakes = Literal["logits", "scores", "log_probabilities", "outputs"]
LossLabels = Literal["one_hot", "numbers", "numbers_in_a_channel", "foreground"]


@dataclass(frozen=True, eq=False)
class Code:
    """A snapshot of what a plug-in depends on."""

    folder: Path
    """Its current folder when it runs."""
    modules: Mapping[str, ModuleSource]
    """The user's own, by name."""
    packages: Mapping[str, str | None]
    """The version of each installed package that they import."""
    files: Mapping[Path, bytes] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    """The environment variables that it names. They may be secret, so only `id` is ever stored."""
    unset_variables: frozenset[str]
    """Those that it may name, and that a worker must not take from its own environment."""
    depends_on: tuple[str, ...]

    @cached_property
    def id(self) -> str:
        """A hash that ignores comments, formatting and where the files lie."""
        modules = {name: normalised(source.text) for name, source in self.modules.items()}
        files = [(path.name, _file_hash(path, self.files[path])) for path in sorted(self.files)]
        return digest(modules, self.packages, files, self.variables, self.depends_on)

    @cached_property
    def paths(self) -> set[str]:
        return {source.path for source in self.modules.values()} | set(map(str, self.files))


def _file_hash(path: Path, content: bytes) -> str:
    if path.suffix == ".py":
        content = normalised(content).encode()
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Plugin:
    target: str
    arguments: str
    """As JSON."""
    code_id: str = field(metadata={"stored_as": "code"})
    """The hash of its snapshot and, once it has been tried, of its trace."""
    code: Any = field(compare=False, repr=False)
    """A `Code`. Pydantic must not look into it."""

    def __str__(self) -> str:
        return self.target

    @property
    def args(self) -> dict[str, Any]:
        return json.loads(self.arguments)

    @property
    def identity(self) -> dict[str, Any]:
        """What it adds to a trial's settings and id."""
        return {"target": self.target, "arguments": self.arguments, "code": self.code_id}


@dataclass(frozen=True)
class CustomLoss:
    """A user's loss. Trying it fills in what it wants."""

    plugin: Plugin
    takes: LossTakes | None = None
    labels: LossLabels | None = None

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


@dataclass(frozen=True)
class CustomStep:
    """A user's function that stands in for the loss, and runs the network itself."""

    plugin: Plugin
    takes_unlabelled: bool = False
    """Trying it fills this in."""

    def __str__(self) -> str:
        return self.plugin.target

    @property
    def identity(self) -> dict[str, Any]:
        """What it adds to a trial's settings and id."""
        step = {"step": str(self), "step_args": self.plugin.args}
        return step | {"loss": None, "loss_code": self.plugin.code_id}
