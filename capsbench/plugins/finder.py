"""Take a snapshot of a plug-in: its modules, and the packages, files and variables they name."""

import importlib.util
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from capsbench.errors import SettingError, require
from capsbench.plugins.packages import is_installed, location, package_version
from capsbench.plugins.plugin import Code, Plugin
from capsbench.plugins.source import ModuleSource, imported_names, string_literals

MOST_FILE_BYTES = 2 * 10**9
WEIGHT_FILES = {"model.safetensors", "weights.safetensors"}
# Built-in models do not depend on their versions either.
_UNVERSIONED = {"torch", "numpy", "capsbench", *sys.stdlib_module_names}
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/", "/usr/lib/", "/usr/share/")
_MACHINE_VARIABLES = (
    r"_|HOME|PATH|USER|USERNAME|LOGNAME|HOSTNAME|PWD|TMPDIR|TEMP|TMP|SHELL|TERM|LANG|DISPLAY|TZ"
    r"|COLUMNS|LINES|VIRTUAL_ENV|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
    r"|PYTHON[A-Z]+|TORCH_HOME|HF_(HOME|HUB_\w+)|(?i:(https?|all|no)_proxy)"
    r"|(CUDA|CUBLAS|NVIDIA|NCCL|GLOO|PYTORCH|OMP|MKL|KMP|SLURM|PBS|LSB|OMPI|RAY|LD|LC|XDG|SSH|CONDA"
    r"|AWS|WANDB|MLFLOW|CAPSBENCH)_\w+"
)
# Narrow on purpose: USE_CLS_TOKEN and KEY_SIZE are settings.
_CREDENTIALS = (
    r"(\w+_)?(PASSWORD|SECRET|CREDENTIALS|(API|ACCESS|AUTH|SECRET|HF|HUB|GITHUB)_(KEY|TOKEN))"
)
_NOT_A_SETTING = re.compile(f"{_MACHINE_VARIABLES}|{_CREDENTIALS}")


class Finder:
    """Finds modules in the given folders first, and then on Python's path.

    It reads everything only once, so all of a study's trials get the same code.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [folder.absolute() for folder in folders]
        self._environment = dict(os.environ)
        self._read, self._version = cache(Path.read_bytes), cache(package_version)
        self._snapshot = cache(self._take_snapshot)
        PathFinder.invalidate_caches()

    def __reduce__(self) -> tuple[type, tuple]:
        return Finder, (self.folders,)

    def find(
        self,
        key: str,
        target: str,
        args: Mapping[str, Any],
        depends_on: Sequence[str] = (),
        more_modules: Iterable[str] = (),
    ) -> Plugin:
        """The plug-in that the setting `key` names. Raises `SettingError`."""
        module, _, name = target.partition(":")
        is_named = all(word.isidentifier() for word in [*module.split("."), name])
        require(is_named, key, f"'{target}' must be written as package.module:Name")
        cause = "cannot come from a notebook or script; put it in a module"
        require(module != "__main__", key, cause)
        modules, listed = (module, *sorted(more_modules)), tuple(sorted(depends_on))
        code = self._snapshot(key, modules, frozenset(_strings(args)), listed)
        return Plugin(target, json.dumps(args, sort_keys=True), code.id, code)

    def _take_snapshot(
        self, key: str, names: Sequence[str], arguments: frozenset[str], depends_on: tuple[str, ...]
    ) -> Code:
        cause = f"names the module '{names[0]}', which is neither beside the study nor installed"
        require(self._spec(names[0]), key, cause)
        modules: dict[str, ModuleSource] = {}
        packages: dict[str, str | None] = {}
        try:
            for name in names:
                self._gather(name, modules, packages)
        except SyntaxError as error:
            cause = f"cannot be read: {error.filename}:{error.lineno}: {error.msg}"
            raise SettingError(key, cause) from None
        strings = set(arguments).union(*map(string_literals, modules.values()))
        named = _variable_names(strings) | {entry[1:] for entry in depends_on if entry[0] == "$"}
        variables = {name: self._environment[name] for name in named & self._environment.keys()}
        listed = [entry for entry in depends_on if entry[0] != "$"]
        folder, paths = self._named_files({*strings, *variables.values()}, listed, modules.values())
        size = sum(path.stat().st_size for path in paths)
        cause = f"uses files of {size:,} bytes, such as {max(paths, default='')}; the limit is 2 GB"
        require(size <= MOST_FILE_BYTES, key, cause)
        files, unset = {path: self._read(path) for path in paths}, named - variables.keys()
        return Code(folder, modules, packages, files, variables, frozenset(unset), depends_on)

    def _named_files(
        self, strings: set[str], listed: Sequence[str], modules: Collection[ModuleSource]
    ) -> tuple[Path, set[Path]]:
        """The folder where relative paths start, and the files that are named or `listed`."""
        # A path may be joined from a folder's name and a file's, or a library may look inside.
        file_names = {text for text in strings if "." in text} | WEIGHT_FILES
        folder_names = {text for text in strings if text.strip("./")}

        def files_from(start: Path) -> set[Path]:
            inner = filter(os.path.isdir, (_path(start, text) for text in folder_names))
            paths = {_path(start, text) for text in strings}
            paths |= {_path(folder, name) for folder in inner for name in file_names}
            files = {path for path in paths if os.path.isfile(path) and _is_users(path, start)}  # noqa: PTH113
            return files.union(*(_files_in(_path(start, entry)) for entry in listed))

        found = {start: files_from(start) for start in self.folders}
        # Beside the study, unless only the current folder has files for the relative paths.
        anywhere = set.intersection(*found.values())
        folder = next((start for start in found if found[start] - anywhere), self.folders[0])
        for entry in listed:
            cause = f"lists '{entry}', but {folder} has no such file or folder"
            require(_path(folder, entry).exists(), "depends_on", cause)
        sources = {Path(source.path) for source in modules}
        beside_modules = map(files_from, {source.parent for source in sources} - {folder})
        return folder, found[folder].union(*beside_modules) - sources

    def _spec(self, module: str) -> ModuleSpec | None:
        parent, _, name = module.rpartition(".")
        if parent:
            package = self._spec(parent)
            places = package and package.submodule_search_locations
            return PathFinder.find_spec(name, list(places)) if places else None
        local = PathFinder.find_spec(module, list(map(str, self.folders)))
        if local and local.origin:
            return local
        with suppress(ValueError):
            # As in Python, a folder without an __init__.py does not hide a real package.
            if (usual := importlib.util.find_spec(module)) and (usual.origin or not local):
                return usual
        return local

    def _gather(
        self, module: str, modules: dict[str, ModuleSource], packages: dict[str, str | None]
    ) -> None:
        """Add a module of the user's with its parents and imports, or else its package."""
        top = module.partition(".")[0]
        name = module if top in modules else top
        if name in modules or top in packages or not (spec := self._spec(name)):
            return
        path = location(spec)
        if is_installed(path) or (spec.origin and path.suffix != ".py"):
            if top not in _UNVERSIONED and top not in modules:
                packages[top] = self._version(top)
            return
        text = importlib.util.decode_source(self._read(path)) if path.is_file() else ""
        is_package = bool(spec.submodule_search_locations)
        modules[name] = ModuleSource(text, is_package, spec.origin or str(path / "__init__.py"))
        parent = name.rpartition(".")[0]
        for other in filter(None, [module, parent, *imported_names(name, modules[name])]):
            self._gather(other, modules, packages)


def _variable_names(strings: Collection[str]) -> set[str]:
    """A string names a variable as a whole, or as in "$GAIN"."""
    names = {name for text in strings for name in re.findall(r"\$\{?(\w+)", text)}
    names |= {text for text in strings if text.isascii() and text.isidentifier()}
    return {name for name in names if not _NOT_A_SETTING.fullmatch(name)}


def _path(start: Path, text: str) -> Path:
    with suppress(RuntimeError, ValueError):
        text = str(Path(text).expanduser())
    return Path(os.path.normpath(start / text))


def _files_in(path: Path) -> set[Path]:
    paths = [path, *path.rglob("*")]
    return {file for file in paths if file.is_file() and "__pycache__" not in file.parts}


def _is_users(path: Path, folder: Path) -> bool:
    """Whether a file is the user's, and not the system's, a package's or a cache's."""
    is_near = path.is_relative_to(folder) and folder != Path.home()
    is_systems = str(path).startswith((*_SYSTEM_FOLDERS, f"{Path.home()}/."))
    return not is_installed(path) and (is_near or not is_systems)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
