"""Find a plug-in's code without running it: its modules, libraries, files and variables."""

import ast
import hashlib
import importlib.util
import os
import re
import sysconfig
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from capsbench.errors import SettingError, require
from capsbench.plugins.imports import imported_names
from capsbench.plugins.packages import (
    EXEMPT,
    installed_hash,
    library_hash,
    published_variables,
    site_folder,
    users_packages,
    watched_packages,
)
from capsbench.plugins.plugin import Code, ModuleSource, Plugin
from capsbench.plugins.variables import Values, named_variables

MOST_FILE_BYTES = 2 * 10**9
WEIGHT_FILES = {"model.safetensors", "weights.safetensors"}
_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/", "/usr/lib/", "/usr/share/")


def is_installed(path: Path) -> bool:
    return bool(site_folder(path)) or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def is_users(path: Path, folder: Path) -> bool:
    """Whether a file is the user's, and not the system's, a library's or a cache's."""
    if is_installed(path) or re.search(r"/(__pycache__|torchinductor|\w+\.egg-info)", str(path)):
        return False
    elsewhere = (*_SYSTEM_FOLDERS, f"{Path.home()}/.")
    is_near = path.is_relative_to(folder) and folder != Path.home()
    return is_near or not str(path).startswith(elsewhere)


class Finder:
    """Finds modules in the given folders first, and then on Python's path."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [folder.absolute() for folder in folders]
        self._found: dict[tuple[str, ...], Code] = {}
        self._contents: dict[Path, bytes] = {}
        PathFinder.invalidate_caches()

    def __reduce__(self) -> tuple[type, tuple]:
        return Finder, (self.folders,)

    def find(self, key: str, target: str, args: Mapping[str, Any]) -> Plugin:
        module, _, name = target.partition(":")
        named = all(word.isidentifier() for word in [*module.split("."), name])
        require(named, key, f"'{target}' must be written as package.module:Name")
        require(
            module != "__main__", key, "cannot come from a notebook or script; put it in a module"
        )
        if (known := (module, *_texts(args))) not in self._found:
            cause = f"names the module '{module}', which is neither beside the study nor installed"
            require(self._spec(module), key, cause)
            top = module.partition(".")[0]
            names = [module, *users_packages(top, [top])]
            code = self.extended(key, Code(self.folders[0]), names, known[1:])
            code = with_published_variables(target, code)
            if not code.variables:
                code = replace(code, text_hash=self._text_hash(module, code))
            self._found[known] = replace(code, packages=packages_of(target, args, code))
        return Plugin.of(target, args, self._found[known])

    def extended(
        self,
        key: str,
        code: Code,
        names: Iterable[str],
        texts: Iterable[str],
        added: Sequence[Path] = (),
    ) -> Code:
        """Add these modules, their imports, and the variables and files that they name.

        `texts` may name further files. `added` holds the folders that it puts on `sys.path`.
        """
        modules, libraries = dict(code.modules), dict(code.libraries)
        wider = Finder([*self.folders, *added]) if added else self
        again = [name for own, source in modules.items() for name in _imports(own, source)]
        try:
            for name in [*names, *again]:
                wider._gather(name, modules, libraries)
        except SyntaxError as error:
            cause = f"cannot be read: {error.filename}:{error.lineno}: {error.msg}"
            raise SettingError(key, cause) from None
        written = {(Path(s.path).parent, text) for s in modules.values() for text in literals_in(s)}
        nodes = (node for source in modules.values() for node in _nodes(source))
        variables = {**named_variables(nodes), **code.variables}
        given, literals = {*texts, *filter(None, variables.values())}, {text for _, text in written}
        # A path may be joined from a folder's name and a file's, or a library may look inside.
        files_named = {text for text in literals if "." in text} | WEIGHT_FILES
        inside = (t for t in given | literals if any(_is_folder(f, t) for f in self.folders))
        texts = given | literals | {f"{folder}/{name}" for folder in inside for name in files_named}
        # Relative paths start beside the study, unless only the current folder has them.
        relative = [text for text in texts if not text.startswith(("/", "~"))]
        holds = (f for f in (code.folder, *self.folders) if any(named_file(f, t) for t in relative))
        folder = next(holds, code.folder)
        named = {named_file(*pair) for pair in (*written, *((folder, text) for text in texts))}
        paths = {path for path in named if path and is_users(path, folder)}
        paths -= {Path(source.path) for source in modules.values()}
        size = sum(path.stat().st_size for path in paths)
        cause = f"uses files of {size:,} bytes, such as {max(paths, default='')}; the limit is 2 GB"
        require(size <= MOST_FILE_BYTES, key, cause)
        for path in paths - self._contents.keys():
            self._contents[path] = path.read_bytes()
        files = {path: self._contents[path] for path in paths} | dict(code.files)
        # The hash of the text does not cover variables, or modules that were found later.
        text_hash = code.text_hash if modules == code.modules and not variables else ""
        return Code(
            folder,
            modules,
            files,
            libraries,
            text_hash,
            variables=variables,
            packages=code.packages,
        )

    def _text_hash(self, module: str, code: Code) -> str:
        texts = [f"{name}\0{code.modules[name].text}".encode() for name in sorted(code.modules)]
        if not texts and module.partition(".")[0] != "torch":
            return installed_hash(self._spec(module))
        return hashlib.sha256(b"\0".join(texts)).hexdigest()[:16]

    def _spec(self, module: str) -> ModuleSpec | None:
        parent, _, name = module.rpartition(".")
        if parent:
            package = self._spec(parent)
            places = package and package.submodule_search_locations
            return PathFinder.find_spec(name, list(places)) if places else None
        spec = PathFinder.find_spec(module, list(map(str, self.folders)))
        if spec is None or spec.origin is None:
            with suppress(ValueError):
                spec = importlib.util.find_spec(module) or spec
        return spec

    def _gather(
        self, module: str, modules: dict[str, ModuleSource], libraries: dict[str, str]
    ) -> None:
        """Add a module of the user's own with its packages and imports, or else its library."""
        top = module.partition(".")[0]
        if module in modules or top in libraries or top == "capsbench":
            return
        if (spec := self._spec(module if top in modules else top)) is None:
            return
        place = Path(spec.origin or next(iter(spec.submodule_search_locations or []), ""))
        if is_installed(place) or (spec.origin and place.suffix != ".py"):
            if top not in EXEMPT and top not in modules:
                libraries |= {
                    name: library_hash(name) for name in (top, *users_packages("", [top]))
                }
            return
        name, is_package = module if top in modules else top, bool(spec.submodule_search_locations)
        text = importlib.util.decode_source(place.read_bytes()) if spec.origin else ""
        modules[name] = ModuleSource(text, is_package, spec.origin or str(place / "__init__.py"))
        for each in filter(None, [module, name.rpartition(".")[0], *_imports(name, modules[name])]):
            self._gather(each, modules, libraries)


def with_published_variables(target: str, code: Code) -> Code:
    found = published_variables(re.split("[.:]", target)[0], code.libraries)
    return replace(code, variables={**found, **code.variables}, text_hash="") if found else code


def packages_of(target: str, args: Mapping[str, Any], code: Code) -> frozenset[str]:
    """The installed packages to watch. Code may import any that a text names."""
    literals = (text for source in code.modules.values() for text in literals_in(source))
    named, *others = (re.split("[.:]", text)[0] for text in (target, *_texts(args), *literals))
    imported = {*code.libraries, *filter(str.isidentifier, others)} - code.modules.keys()
    return watched_packages(named, imported)


def _is_folder(folder: Path, text: str) -> bool:
    with suppress(OSError, ValueError, RuntimeError):
        return bool(text.strip("./")) and (folder / Path(text).expanduser()).is_dir()
    return False


def named_file(folder: Path, text: str) -> Path | None:
    with suppress(OSError, ValueError, RuntimeError):
        if (path := folder / Path(text).expanduser()).is_file():
            return Path(os.path.normpath(path))
    return None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)


@cache
def _nodes(source: ModuleSource) -> list[ast.AST]:
    return list(ast.walk(ast.parse(source.text, source.path)))


def variables_named_by(file: str, definitions: Container[str]) -> Values:
    """The variables that these classes and functions of a module read by a literal name."""
    text = importlib.util.decode_source(Path(file).read_bytes())
    nodes = _nodes(ModuleSource(text, False, file))
    wanted = (
        n for n in nodes if isinstance(n, ast.ClassDef | ast.FunctionDef) and n.name in definitions
    )
    return named_variables(node for each in wanted for node in ast.walk(each))


def literals_in(source: ModuleSource) -> Iterator[str]:
    """Yield the source's one-line strings, any of which may name a file or a variable."""
    for node in _nodes(source):
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and "\n" not in node.value
        ):
            yield node.value


def _imports(name: str, source: ModuleSource) -> Iterator[str]:
    return imported_names(_nodes(source), name if source.is_package else name.rpartition(".")[0])
