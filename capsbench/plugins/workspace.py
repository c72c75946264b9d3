"""Run users' code from the copy that a trial carries, whatever is on the disk by now."""

import importlib.abc
import importlib.util
import os
import random
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch

from capsbench.errors import InputError
from capsbench.plugins.finder import (
    is_installed,
    is_users,
    literals_in,
    named_file,
    variables_named_by,
)
from capsbench.plugins.packages import PackageImport, library_hash
from capsbench.plugins.plugin import Plugin
from capsbench.plugins.variables import Environment, Values

_shared: ContextVar["Workspace | None"] = ContextVar("workspace", default=None)
_thread = threading.local()


class Workspace(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """One import of some plug-ins, so that a model and its loss share their globals.

    Their files are laid out in a temporary folder as they were in the file system. With `folders`,
    the code instead runs where it lies, imports from those folders too, and is watched.
    """

    def __init__(self, plugins: Iterable[Plugin], folders: Sequence[Path] = ()) -> None:
        self._codes = [plugin.code for plugin in plugins]
        self._sources = {name: s for code in self._codes for name, s in code.modules.items()}
        self._files = {path: data for code in self._codes for path, data in code.files.items()}
        self._root = None if folders else tempfile.TemporaryDirectory(prefix="own-code-")
        self.path = [*map(str, folders), *(os.path.abspath(entry) for entry in sys.path)]  # noqa: PTH100
        self.modules: dict[str, ModuleType] = {}
        self.read: set[Path] = set()
        self.written: set[Path] = set()
        self.variables: dict[str, str | None] = {}
        """Those that the code read, and that its plug-ins do not hold yet."""
        self._packages = PackageImport(name for code in self._codes for name in code.packages)
        self._watched = self._packages.names
        self._resolved: dict[str, object] = {}
        values = {name: value for code in self._codes for name, value in code.variables.items()}
        self._environment = Environment(
            self._with_copies(values) if self._root else values,
            self._words,
            self._is_own,
            self._note_variable,
        )
        if values:
            self._packages.stop_sharing()
        if self._root:
            self._lay_out()

    def __deepcopy__(self, memo: object) -> "Workspace":
        return self

    @staticmethod
    def of(plugin: Plugin) -> "Workspace":
        return _shared.get() or Workspace(
            [plugin], [plugin.code.folder] * (not plugin.code.is_tried)
        )

    @contextmanager
    def shared(self) -> Iterator["Workspace"]:
        """Use this workspace for all plug-ins that are built in this block."""
        token = _shared.set(self)
        try:
            yield self
        finally:
            _shared.reset(token)

    def _placed(self, path: Path | str) -> Path:
        return Path(self._root.name + str(path)) if self._root else Path(path)

    def _lay_out(self) -> None:
        for code in self._codes:
            self._placed(code.folder).mkdir(parents=True, exist_ok=True)
            for name in (n for n, wanted in code.libraries.items() if library_hash(n) != wanted):
                raise InputError(
                    f"the package {name} is missing here, or differs from the one that the study "
                    "was planned with; install the same one on every node, and run again"
                )
        texts = {Path(source.path): source.text.encode() for source in self._sources.values()}
        for path, content in (texts | self._files).items():
            self._placed(path).parent.mkdir(parents=True, exist_ok=True)
            self._placed(path).write_bytes(content)

    def _with_copies(self, value: Any) -> Any:
        """Replace the absolute paths in an argument or variable by those of the files' copies."""
        if isinstance(value, dict):
            return {key: self._with_copies(each) for key, each in value.items()}
        if isinstance(value, str) and value.startswith(("/", "~")):
            path = Path(os.path.normpath(os.path.expanduser(value)))  # noqa: PTH111
            is_copied = path in self._files or any(f.parent == path for f in self._files)
            return str(self._placed(path)) if is_copied else value
        return list(map(self._with_copies, value)) if isinstance(value, list) else value

    def resolve(self, plugin: Plugin) -> tuple[Any, dict[str, Any]]:
        """Import the plug-in's class or function, and give its arguments. Needs `entered`."""
        module, _, name = plugin.target.partition(":")
        with without_seeding():
            self._resolved[plugin.target] = getattr(importlib.import_module(module), name)
        return self._resolved[plugin.target], self._with_copies(plugin.args)

    def installed_variables(self, plugin: Plugin, classes: Iterable[type]) -> Values:
        """The variables that a plug-in and these classes name, where they are installed code.

        The rest of a package is not searched, since it may have nothing to do with the plug-in.
        """
        named: dict[str, set[str]] = {}
        for made in [self._resolved.get(plugin.target), *classes]:
            for each in made.__mro__ if isinstance(made, type) else [made]:
                module = self._packages.modules.get(getattr(each, "__module__", ""))
                if (file := getattr(module, "__file__", None) or "").endswith(".py"):
                    named.setdefault(file, set()).add(
                        getattr(each, "__name__", type(each).__name__)
                    )
        return {k: v for pair in named.items() for k, v in variables_named_by(*pair).items()}

    @contextmanager
    def entered(self, plugin: Plugin) -> Iterator[None]:
        """Make the user's modules, folder and variables the current ones in this block."""
        _watch_files()
        if self._root:
            # A package may be one plug-in's own, and only a library to another.
            self._watched = plugin.code.packages
        outside = {name: sys.modules.pop(name) for name in self._sources if name in sys.modules}
        known, usual_path = None if self._root else set(sys.modules), sys.path
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)
        sys.path, _thread.workspace = self.path, self
        try:
            with (
                chdir(self._placed(plugin.code.folder)),
                self._packages.applied(),
                self._environment.applied(),
            ):
                yield
        finally:
            self.path, sys.path, _thread.workspace = sys.path, usual_path, None
            sys.meta_path.remove(self)
            new = filter(_is_users_module, sys.modules.keys() - known) if known else ()
            own = [name for name in {*self._sources, *new} if name in sys.modules]
            self.modules = {name: sys.modules.pop(name) for name in own}
            sys.modules.update(outside)

    def _words(self) -> Iterator[str]:
        yield from (text for source in self._sources.values() for text in literals_in(source))
        yield from self._packages.words()

    def _is_own(self, frame: FrameType) -> bool:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in self._watched:
            return True
        file = frame.f_code.co_filename
        if self._root:
            return any(file in code.paths for code in self._codes)
        return file.startswith("/") and is_users(Path(file), self._codes[0].folder)

    def _note_variable(self, name: str, value: str | None) -> None:
        self._packages.stop_sharing()
        if self._root:
            raise InputError(
                f"your code first reads the environment variable {name} late in training, so "
                "capsbench cannot tell when its value changes; read it in __init__, or pass the "
                "value in args"
            )
        self.variables[name] = value

    def note_open(self, path: Path, is_written: bool) -> None:
        if path.suffix == ".pyc":
            with suppress(ValueError):
                path = Path(importlib.util.source_from_cache(str(path)))
        is_module = any(source.path == str(path) for source in self._sources.values())
        is_copy = self._root and path.is_relative_to(self._root.name)
        if (
            is_module
            or is_copy
            or path in self.written
            or not is_users(path, self._codes[0].folder)
        ):
            return
        (self.written if is_written else self.read).add(path)
        if self._root and not is_written and named_file(path.parent, path.name):
            _thread.workspace = None
            is_known, _thread.workspace = self._files.get(path) == path.read_bytes(), self
            if not is_known:
                cause = "changed during the run; run again"
                if path not in self._files:
                    cause = (
                        "is read only late in training, so capsbench cannot tell when it changes; "
                        "name it in args"
                    )
                raise InputError(f"{path}: {cause}")

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (source := self._sources.get(name)):
            return None
        file = self._placed(source.path)
        folders = [str(file.parent)] if source.is_package else None
        return importlib.util.spec_from_file_location(
            name, file, loader=self, submodule_search_locations=folders
        )

    def get_source(self, name: str) -> str:
        return self._sources[name].text

    def exec_module(self, module: ModuleType) -> None:
        """Run a module's copy, under its original path so that tracebacks name that file."""
        source = self._sources[module.__name__]
        with without_seeding():
            exec(compile(source.text, source.path, "exec"), vars(module))


def _is_users_module(name: str) -> bool:
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    return isinstance(file, str) and os.path.isabs(file) and not is_installed(Path(file))  # noqa: PTH117


@contextmanager
def without_seeding() -> Iterator[None]:
    """Restore the random generators afterwards, whatever the block draws or seeds."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


@cache
def _watch_files() -> None:
    def hook(event: str, arguments: tuple) -> None:
        if event == "open" and (workspace := getattr(_thread, "workspace", None)):
            path, _, flags = arguments
            if not isinstance(path, int):
                whole = Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100
                workspace.note_open(whole, bool(flags & (os.O_WRONLY | os.O_RDWR)))

    sys.addaudithook(hook)
