"""Find the environment variables that a user's code reads, and give it the values in its id."""

import ast
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from types import FrameType

Values = Mapping[str, str | None]
"""Variables by name. None stands for one that is not set."""

_OF_THE_MACHINE = (
    r"HOME|PATH|USER|USERNAME|LOGNAME|HOSTNAME|PWD|TMPDIR|TEMP|TMP|SHELL|TERM|LANG|DISPLAY|TZ"
    r"|VIRTUAL_ENV|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|PYTHON[A-Z]+"
    r"|TORCH_HOME|HF_(HOME|HUB_\w+)|(?i:(https?|all|no)_proxy)"
    r"|(CUDA|CUBLAS|NVIDIA|NCCL|GLOO|PYTORCH|OMP|MKL|KMP|SLURM|PBS|LSB|OMPI|RAY|LD|LC|XDG|SSH|CONDA"
    r"|AWS|WANDB|MLFLOW|CAPSBENCH)_\w+"
)
# Narrow on purpose: USE_CLS_TOKEN and KEY_SIZE are settings.
_CREDENTIALS = (
    r"(\w+_)?(PASSWORD|SECRET|CREDENTIALS|(API|ACCESS|AUTH|SECRET|HF|HUB|GITHUB)_(KEY|TOKEN))"
)
_LEFT_ALONE = re.compile(f"{_OF_THE_MACHINE}|{_CREDENTIALS}")
# General packages read these, and they differ between a terminal, a notebook and a job.
_OF_THE_SURROUNDINGS = re.compile(
    r"_|CI|CC|CXX|COLUMNS|LINES|LANGUAGE|EDITOR|VISUAL|PAGER|LESS|BROWSER|SHLVL|TMUX|MPLBACKEND"
    r"|(NO_|FORCE_|CLI)COLOR|COLOR(TERM|FGBG)|\w+_(TOKEN|KEY|CERTS?|CERT_\w+|CA_BUNDLE)"
    r"|(TERM|TTY|JPY|JUPYTER|VSCODE|PYCHARM|COLAB|KUBERNETES|CONTAINER|GITHUB|PIP|UV|PYENV|PYTEST"
    r"|VIRTUAL_ENV|DBUS|WAYLAND|WSL|QT|OPENBLAS|NUMBA|AZURE|GOOGLE|GCP|GCS|S3|DATABRICKS)_\w+"
)
_NAME_OR_PREFIX = re.compile(r"[A-Z][A-Z\d_]{2,}")
_READERS = re.compile(r"(\w+\.)?(getenv|environ\.(get|pop|setdefault))")
_GO_BETWEENS = {__name__, "os", "posixpath", "collections.abc", "_collections_abc"}
_thread = threading.local()
_overwritten: dict[tuple[str, str | None], str | None] = {}
"""For a name and a value that a plug-in's code gave it, the value that it had before."""


def is_setting(name: str) -> bool:
    """Whether a variable belongs in a trial's id. The machine's own and credentials do not."""
    return bool(re.fullmatch(r"[^=\0]+", name)) and not _LEFT_ALONE.fullmatch(name)


def settings_among(words: Collection[str]) -> Values:
    """The variables that the user has set, and that these words name: whole, or as LAB_ does."""
    prefixes = tuple(w for w in filter(_NAME_OR_PREFIX.fullmatch, words) if w.endswith("_"))
    names = (name for name in os.environ if name in words or name.startswith(prefixes))
    given = {n: _given(n) for n in names if is_setting(n) and not _OF_THE_SURROUNDINGS.fullmatch(n)}
    return {name: value for name, value in given.items() if value is not None}


def _given(name: str) -> str | None:
    """A variable's value, from before a plug-in or a package that it imports wrote to it."""
    value = os.environ.get(_Listed(name))
    return _overwritten.get((name, value), value)


def named_variables(nodes: Iterable[ast.AST]) -> Values:
    """The variables that source code reads by a literal name, with their present values."""
    names = []
    for node in nodes:
        match node:
            case ast.Call(func=reader, args=[ast.Constant(str(name)), *_]):
                names += [name] * bool(_READERS.fullmatch(ast.unparse(reader)))
            case (
                ast.Subscript(value=source, slice=ast.Constant(str(name)), ctx=ast.Load())
                | ast.Compare(left=ast.Constant(str(name)), comparators=[source])
            ):
                names += [name] * (ast.unparse(source).rpartition(".")[2] == "environ")
    return {name: os.environ.get(name) for name in names if is_setting(name)}


class Environment:
    """The variables of some plug-ins. What they set in them lasts only while their code runs."""

    def __init__(
        self,
        values: Values,
        words: Callable[[], Iterable[str]],
        is_own: Callable[[FrameType], bool],
        on_new: Callable[[str, str | None], None],
    ) -> None:
        """`on_new` is told when code that `is_own` reads a variable that is not in `values`.

        Code that lists the whole environment counts as reading the names that start with one of
        `words`, the texts in its source.
        """
        self._values, self._is_own, self._on_new = dict(values), is_own, on_new
        self._outside: dict[str, str | None] = {}
        self._words = words

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        return tuple(filter(_NAME_OR_PREFIX.fullmatch, self._words()))

    @contextmanager
    def applied(self) -> Iterator[None]:
        # Python raises no audit event when a variable is read.
        os.environ.__class__ = _WatchedEnviron
        self._outside, _thread.environment = _swap(self._values), self
        try:
            yield
        finally:
            _thread.environment = None
            self._values = _swap(self._outside)

    def is_reader(self) -> bool:
        """Whether the user's code is reading the environment, and not a library that it calls."""
        frame = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
            frame = frame.f_back
        return self._is_own(frame)

    def note(self, name: str) -> None:
        if name not in self._outside and is_setting(name):
            value = os.environ.get(_Listed(name))
            self._on_new(str(name), value)
            self._outside[name] = value


def _swap(values: Values) -> dict[str, str | None]:
    """Set these variables, and return the values that they had."""
    before = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return before


class _Listed(str):
    """A name that came from listing the environment. Looking it up does not count as a read."""


def _reader() -> Environment | None:
    environment = getattr(_thread, "environment", None)
    return environment if environment and environment.is_reader() else None


class _WatchedEnviron(os._Environ):
    def __getitem__(self, name: str) -> str:
        if type(name) is not _Listed and isinstance(name, str) and (environment := _reader()):
            environment.note(name)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        if getattr(_thread, "environment", None) and isinstance(name, str):
            _overwritten[name, value] = _given(name)
        super().__setitem__(name, value)

    def __iter__(self) -> Iterator[str]:
        if not (environment := _reader()):
            return super().__iter__()
        names = list(super().__iter__())
        for name in names:
            if name.startswith(environment.prefixes):
                environment.note(name)
        return map(_Listed, names)
