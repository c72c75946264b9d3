"""Try the user's code before any training, and complete its id with what that shows."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from typing import NamedTuple

import torch

from capsbench.errors import SettingError, described
from capsbench.hashing import digest, stamp
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import Plugin
from capsbench.plugins.running import Importer, loading, restoring_generators
from capsbench.plugins.tracing import Trace

BATCH = 2


class Tried(NamedTuple):
    plugin: Plugin
    fingerprints: list[str | None]
    """None stands for one that does not repeat, as when the code has an unseeded generator."""


@contextmanager
def trying(key: str, plugins: Sequence[Plugin], remedy: str = "") -> Iterator[Importer]:
    """Run plug-ins with a fixed seed, and turn an error into one message about the last of them."""
    importer = Importer(plugins)
    try:
        with importer.installed(), restoring_generators(0), redirect_stdout(sys.stderr):
            yield importer
    except (Exception, SystemExit) as error:
        paths = {path for plugin in plugins for path in plugin.code.paths}
        cause = f"'{plugins[-1]}' fails: {described(error, paths)}{remedy}"
        raise SettingError(key, cause) from error


def traced(
    key: str,
    finder: Finder,
    plugins: Sequence[Plugin],
    run: Callable[[Trace], list[str]],
    remedy: str = "",
) -> Tried:
    """Complete the last of the plug-ins. `run` uses it, and returns its results' fingerprints."""
    *others, plugin = plugins
    # Installed packages are imported only once, so that must not be part of a trace.
    with trying(key, plugins, remedy), loading(plugin):
        pass
    with trying(key, plugins, remedy) as importer:
        first = _on_one_thread(run)
        # It may have imported modules by a computed name, or from a folder that it put on the path.
        modules = importer.imported().difference(*(other.code.modules for other in others))
        plugin = finder.find(key, plugin.target, plugin.args, plugin.code.depends_on, modules)
    stamps = {path: stamp(path) for path in plugin.code.files if path.exists()}
    with trying(key, [*others, plugin], remedy):
        second = _on_one_thread(run)
    written = {path for path in stamps if not path.exists() or stamp(path) != stamps[path]}
    inputs = {path: data for path, data in plugin.code.files.items() if path not in written}
    code = replace(plugin.code, files=inputs)
    repeated = [one if one == other else None for one, other in zip(first, second, strict=True)]
    return Tried(replace(plugin, code=code, code_id=digest(code.id, repeated)), repeated)


def _on_one_thread(run: Callable[[Trace], list[str]]) -> list[str]:
    """Sums depend on the number of threads, and the code may pass them through NumPy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad(), torch.jit.optimized_execution(False), Trace() as trace:
            return run(trace)
    finally:
        torch.set_num_threads(threads)
