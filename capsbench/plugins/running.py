"""Run the user's code from the snapshot that a trial carries, whatever is on the disk by now."""

import importlib.abc
import importlib.util
import inspect
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from capsbench.errors import InputError
from capsbench.plugins.packages import is_installed, package_version
from capsbench.plugins.plugin import Plugin

CLASS_COUNT_NAMES = (
    "classes",
    "num_classes",
    "n_classes",
    "num_class",
    "n_class",
    "out_channels",
    "out_ch",
    "output_ch",
)
CHANNEL_COUNT_NAMES = ("in_channels", "in_chans", "n_channels", "input_channels", "in_ch", "img_ch")


@contextmanager
def running(plugins: Sequence[Plugin], scratch: Path) -> Iterator[None]:
    """Build and call these plug-ins only inside this block. Copies go into `scratch`.

    The block has their modules, variables and current folder, so other paths must be absolute.
    """
    if not plugins:
        yield
        return
    for name, version in {p for plugin in plugins for p in plugin.code.packages.items()}:
        if package_version(name) != version:
            raise InputError(
                f"the package {name} is missing here, or differs from the one that the study "
                "was planned with; install the same one on every node, and run again"
            )
    with tempfile.TemporaryDirectory(prefix="code-", dir=scratch.absolute()) as root:
        importer = Importer(plugins, root)
        importer.write_copies()
        with importer.installed():
            yield


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """One import of some plug-ins, so that a model and its loss share their globals.

    Their files lie under `root` as they did in the file system. Without one, the originals serve.
    """

    def __init__(self, plugins: Sequence[Plugin], root: str = "") -> None:
        self._codes, self._root = [plugin.code for plugin in plugins], root
        self._sources = {name: s for code in self._codes for name, s in code.modules.items()}
        self._files = {path: data for code in self._codes for path, data in code.files.items()}
        self._folder = max(self._codes, key=lambda code: len(code.files)).folder
        self._known_modules = set(sys.modules)

    def _copy_of(self, path: Path | str) -> Path:
        return Path(self._root + str(path))

    def write_copies(self) -> None:
        """Write the snapshot, and link to whatever else lies beside it on this machine."""
        texts = {Path(source.path): source.text.encode() for source in self._sources.values()}
        for path, content in (texts | self._files).items():
            self._copy_of(path).parent.mkdir(parents=True, exist_ok=True)
            self._copy_of(path).write_bytes(content)
        self._copy_of(self._folder).mkdir(parents=True, exist_ok=True)
        parents = {up for path in texts | self._files for up in path.parents}
        folders = {self._folder, *(path.parent for path in texts)}
        folders |= {up for up in parents if any(map(up.is_relative_to, folders))}
        for original in (path for folder in folders for path in folder.glob("*")):
            with suppress(OSError):
                self._copy_of(original).symlink_to(original)

    def with_copies(self, value: Any) -> Any:
        """Replace the absolute paths in an argument or variable by those of the files' copies."""
        if isinstance(value, dict):
            return {key: self.with_copies(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.with_copies, value))
        if isinstance(value, str) and value.startswith(("/", "~")) and value.strip("/~"):
            path = Path(os.path.normpath(os.path.expanduser(value)))  # noqa: PTH111
            if any(path in (file, file.parent) for file in self._files):
                return str(self._copy_of(path))
        return value

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Make the plug-ins' modules, folder and variables the current ones in this block."""
        variables = {name: None for code in self._codes for name in code.unset_variables}
        for code in self._codes:
            variables |= self.with_copies(code.variables)
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._sources]
        hidden, usual_path = {name: sys.modules.pop(name) for name in names}, sys.path
        # These come last, so that a stray script there cannot hide a library.
        folders = [str(self._copy_of(folder)) for folder in self._import_folders()]
        sys.path = [*map(os.path.abspath, usual_path), *folders]
        sys.meta_path.insert(0, self)
        usual_variables = _set_variables(variables)
        try:
            with chdir(self._copy_of(self._folder)):
                yield
        finally:
            _set_variables(usual_variables)
            sys.meta_path.remove(self)
            for name in self.imported():
                del sys.modules[name]
            sys.path = usual_path
            sys.modules.update(hidden)

    def _import_folders(self) -> list[Path]:
        """Where a module with a computed name may lie."""
        plain = (s for name, s in self._sources.items() if "." not in name and not s.is_package)
        return list(dict.fromkeys([self._folder, *(Path(source.path).parent for source in plain)]))

    def imported(self) -> set[str]:
        """The user's modules that are loaded, including any that the snapshot lacks."""
        names = {name for name in list(sys.modules) if name.partition(".")[0] in self._sources}
        for name in sys.modules.keys() - self._known_modules:
            file = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
            if file.startswith(f"{self._root}/") and not is_installed(Path(file)):
                names.add(name)
        return names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (source := self._sources.get(name)):
            return None
        file = self._copy_of(source.path)
        folders = [str(file.parent)] if source.is_package else None
        return importlib.util.spec_from_file_location(
            name, file, loader=self, submodule_search_locations=folders
        )

    def get_source(self, name: str) -> str:
        return self._sources[name].text

    def exec_module(self, module: ModuleType) -> None:
        """Run a module's copy, under its original path so that tracebacks name that file."""
        source = self._sources[module.__name__]
        with restoring_generators():
            exec(compile(source.text, source.path, "exec"), vars(module))


def _set_variables(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Set these variables, or unset those that are None. Returns the values that they had."""
    before = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return before


def _installed_importer() -> Importer | None:
    return next((each for each in sys.meta_path if isinstance(each, Importer)), None)


def users_modules() -> list[ModuleType]:
    """Those that are loaded in the present `running` block."""
    importer = _installed_importer()
    return [sys.modules[name] for name in sorted(importer.imported())] if importer else []


@contextmanager
def loading(plugin: Plugin) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Import a plug-in's class or function, and give it with its arguments.

    Outside `running`, the plug-in's modules and variables last only for this block.
    """
    importer = _installed_importer()
    if importer is None:
        with Importer([plugin]).installed(), loading(plugin) as loaded:
            yield loaded
        return
    module, _, name = plugin.target.partition(":")
    with restoring_generators():
        named = getattr(importlib.import_module(module), name)
    yield named, importer.with_copies(plugin.args)


def construct(maker: Callable, args: dict[str, Any], classes: int, channels: int = 1) -> Any:
    """Call `maker`, passing the class and channel counts if it has parameters for them."""
    parameters, counts = inspect.signature(maker).parameters, {}
    for names, count in ((CLASS_COUNT_NAMES, classes), (CHANNEL_COUNT_NAMES, channels)):
        if name := next((name for name in names if name in parameters), None):
            counts[name] = count
    return maker(**counts | args)


@contextmanager
def restoring_generators(seed: int | None = None) -> Iterator[None]:
    """Seed the global random generators if asked to, and restore them after the block."""
    python, numpy = random.getstate(), np.random.get_state()
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    with torch.random.fork_rng(range(gpus)):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
