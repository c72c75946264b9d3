"""Hash installed packages, and find and import those that are the user's own."""

import ast
import hashlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from importlib.machinery import ModuleSpec
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType

from capsbench.hashing import stamp
from capsbench.plugins.imports import imported_names
from capsbench.plugins.variables import Values, settings_among

# As for the built-in models, another release of these retrains nothing.
EXEMPT = {"torch", "numpy", "capsbench", *sys.stdlib_module_names}
# Never the user's own, even if the study names one or it was built from source.
_LIBRARIES = re.compile(
    r"torch(vision|audio|metrics|io)|monai|timm|segmentation_models_pytorch|transformers|diffusers"
    r"|huggingface_hub|kornia|albumentations|dynamic_network_architectures|(pytorch_)?lightning"
    r"|einops|triton|numba|ray|scipy|skimage|sklearn|cv2|PIL|matplotlib|pandas|tqdm|wandb|mlflow"
    r"|polars|pyarrow|fsspec|boto3|botocore|requests|rich|pydicom|nibabel|SimpleITK|h5py|sympy"
    r"|tensorboard|tensorflow|jax|IPython|pytest|setuptools"
)
_COMPUTED_IMPORT = re.compile(r"import_module\(f['\"](\w+)")
_QUOTED_WORD = re.compile(r"""['"](\w+)(?=['"{])""")
_READ_WORD = re.compile(r"""(?:env|environ|environ\.get)[(\[]\s*['"](\w+)""")
_PLAIN_IMPORT = re.compile(r"^(?:from|import) (\w+)", re.MULTILINE)
_MAY_READ = re.compile(r"\b(environ|getenv|expandvars)\b")


def _spec(name: str) -> ModuleSpec | None:
    with suppress(ValueError):
        return importlib.util.find_spec(name)
    return None


def _python_files(spec: ModuleSpec | None) -> list[Path]:
    folders = map(Path, (spec and spec.submodule_search_locations) or [])
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return [file for file in files or [Path((spec and spec.origin) or "")] if file.is_file()]


class _Source:
    """What a package's files say. Each fact is read once for each state of the files."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = list(files)

    def _texts(self) -> Iterator[str]:
        return (f.read_text("utf-8-sig", "replace") for f in self._files if f.suffix == ".py")

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(b"\0".join(map(Path.read_bytes, self._files))).hexdigest()[:16]

    @cached_property
    def imports(self) -> set[str]:
        names = []
        for text in self._texts():
            names += _COMPUTED_IMPORT.findall(text)
            # A package may hold a file that is never imported, such as a template.
            with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
                names += imported_names(ast.walk(ast.parse(text)), "")
        return {name.partition(".")[0] for name in names} - {""}

    @cached_property
    def plain_imports(self) -> set[str]:
        """Those that are not optional. They are far quicker to find than `imports`."""
        return {name for text in self._texts() for name in _PLAIN_IMPORT.findall(text)}

    @cached_property
    def likely_variables(self) -> set[str]:
        """A plain word such as NAME is one only where it is read from the environment."""
        if not self.may_read_variables:
            return set()
        read = {word for text in self._texts() for word in _READ_WORD.findall(text)}
        return read | {word for word in self.words if "_" in word}

    @cached_property
    def may_read_variables(self) -> bool:
        return any(map(_MAY_READ.search, self._texts()))

    @cached_property
    def words(self) -> set[str]:
        """The quoted words, any of which may name a variable or start its name."""
        return {word for text in self._texts() for word in _QUOTED_WORD.findall(text)}


def _source(spec: ModuleSpec | None) -> _Source:
    return _source_of(tuple((file, stamp(file)) for file in _python_files(spec)))


@cache
def _source_of(files: tuple[tuple[Path, object], ...]) -> _Source:
    return _Source(file for file, _ in files)


def library_hash(name: str) -> str:
    """Hash an installed package's Python files."""
    return installed_hash(_spec(name))


def installed_hash(spec: ModuleSpec | None) -> str:
    return _source(spec).hash


def site_folder(path: Path) -> Path | None:
    folders = (path, *path.parents)
    return next((up for up in folders if up.name in ("site-packages", "dist-packages")), None)


@cache
def _published(site: Path, _stamp: object) -> set[str]:
    """The packages here that came from an index or a wheel, and not a folder or a repository."""
    names = set()
    for each in distributions(path=[str(site)]):
        is_built_here = re.search(r'"(dir|vcs)_info"', each.read_text("direct_url.json") or "")
        # Conda's packages name the folder in which their publisher built them.
        if not is_built_here or "conda" in (each.read_text("INSTALLER") or ""):
            listed = each.read_text("RECORD") or each.read_text("top_level.txt") or ""
            names |= set(re.findall(r"^\w+", listed, re.MULTILINE))
    return names


def _site_of(name: str) -> Path | None:
    """Where a package is installed, unless it is a well-known library."""
    if name in EXEMPT or name == "__main__" or _LIBRARIES.fullmatch(name):
        return None
    if not (spec := _spec(name)):
        return None
    return site_folder(Path(spec.origin or next(iter(spec.submodule_search_locations or []), "")))


def users_packages(named: str, imported: Iterable[str]) -> dict[str, _Source]:
    """The user's installed packages that a plug-in uses, by name.

    They are the one that the study has `named`, and the imported ones that were never published.
    """
    waiting, seen, sources = set(imported), set[str](), dict[str, _Source]()
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        if (site := _site_of(name)) and (
            name == named or name not in _published(site, stamp(site))
        ):
            sources[name] = _source(_spec(name))
            waiting |= sources[name].imports
    return sources


def watched_packages(named: str, imported: Iterable[str]) -> frozenset[str]:
    """The names of those packages, unless none of them could read a variable."""
    sources = users_packages(named, imported)
    return frozenset(sources if any(s.may_read_variables for s in sources.values()) else ())


def published_variables(named: str, imported: Collection[str]) -> Values:
    """The set variables that are named by the published packages that the user's code needs.

    Such a package may be the user's too. But it may not be safe to import twice, as watching it
    would need, so its source is searched.
    """
    own = users_packages(named, imported)
    waiting = set(imported).union(*(source.imports for source in own.values()))
    seen, words = set(own), set[str]()
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        if _site_of(name):
            words |= (source := _source(_spec(name))).likely_variables
            waiting |= source.plain_imports
    return settings_among(words)


_shared: dict[frozenset, dict[str, ModuleType]] = {}


class PackageImport:
    """One import of some packages, apart from any that this process already has.

    A module keeps the values that it read, so an import is shared only until it has read one.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)
        self._key = frozenset((name, library_hash(name)) for name in self.names)
        self.modules = _shared.setdefault(self._key, {})

    def words(self) -> Iterator[str]:
        """Yield the quoted words in the packages' source, any of which may name a variable."""
        for name in self.names:
            yield from _source(_spec(name)).words

    def stop_sharing(self) -> None:
        if _shared.get(self._key) is self.modules:
            del _shared[self._key]

    @contextmanager
    def applied(self) -> Iterator[None]:
        outside = self._swap(self.modules)
        try:
            yield
        finally:
            # Without another import to restore, it stays for code that runs later, as in backward.
            self.modules.update(self._swap(outside))
            sys.modules.update({} if outside else self.modules)

    def _swap(self, modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
        loaded = list(sys.modules) if self.names else []
        before = {n: sys.modules.pop(n) for n in loaded if n.partition(".")[0] in self.names}
        sys.modules.update(modules)
        return before
