"""Hand a study to a cluster's head. Only the study and its own code are uploaded, never data."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from capsbench.config.reader import read_study
from capsbench.config.spec import Study
from capsbench.errors import InputError, SettingError
from capsbench.execution.ray.client import Cluster, DriverLostError, RunSettings
from capsbench.execution.runner import Request
from capsbench.planning.trying import tried_setup
from capsbench.plugins.plugin import Plugin
from capsbench.store.trials import TrialStore


def submit(
    request: Request, command: Sequence[str], detach: bool, on_line: Callable[[str, bool], object]
) -> int:
    """Run `command`, such as ["run"], for the request. Paths are read on the head.

    `on_line` gets each line, and whether it is the job's own output.
    """
    # The head checks every method, so it needs the code of those that --method leaves out.
    overrides = replace(request.overrides, methods=())
    study = read_study(
        request.study, request.data, request.profile, find_data=False, overrides=overrides
    )
    wanted = request.resources
    options = {
        "out": request.out.absolute(),
        "profile": study.profile,
        "address": "auto",
        "track": request.track,
        **{name: getattr(wanted, name) for name in ("gpus", "cpus", "workers", "wait")},
    }
    arguments = [*command, f"./{request.study.name}", *request.overrides.options]
    if request.retry_failed:
        arguments.append("--retry-failed")
    arguments += [f"--{name}={value}" for name, value in options.items() if value is not None]
    arguments.append(f"--submitted-from={request.study.resolve()}")
    arguments += [
        f"--data={name}={path.absolute()}"
        for name, path in (study.data | study.predictions).items()
        if path
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(RunSettings("", TrialStore(request.out), None, wanted, 0)) as cluster,
    ):
        shutil.copy(request.study, folder)
        _copy_code(plugins := _plugins(study), Path(folder))
        variables = dict(pair for plugin in plugins for pair in plugin.code.variables.items())
        try:
            return cluster.submit(Path(folder), arguments, variables, detach, on_line)
        except DriverLostError as error:
            raise InputError(f"cannot submit to {wanted.address}: {error}") from None


def _copy_code(plugins: set[Plugin], folder: Path) -> None:
    """Modules go beside the study, and the files that they read keep their places around them."""
    for plugin in plugins:
        code, places = plugin.code, {plugin.code.folder: folder}
        for module, source in code.modules.items():
            name = f"{module}.__init__" if source.is_package else module
            file = folder.joinpath(*name.split("."))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".py").write_text(source.text, encoding="utf-8")
            places.setdefault(Path(source.path).parent, file.parent)
        for (path, content), (old, new) in product(code.files.items(), places.items()):
            if path.is_relative_to(old):
                (file := new / path.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)


def _plugins(study: Study) -> set[Plugin]:
    """Trying them shows what else they import. The head has the data, and so says what is wrong."""
    methods = (method for chain in study.chains for cell in chain for method in cell.methods)
    plugins = set()
    for setup in {setup for method in methods for setup in method.candidates.values()}:
        for channels, classes in product((1, 3, 2, 4), (2, 3, 4)):
            with suppress(SettingError):
                wide = replace(setup, model=replace(setup.model, channels=channels))
                setup = tried_setup(wide, classes, study.finder)
                break
        trains = filter(None, (setup.train, setup.source_train, setup.fine_train))
        model = getattr(setup.model, "target", setup.model)
        plugins |= {getattr(part, "plugin", None) for part in (model, setup.loss)}
        plugins |= {plugin for train in trains for plugin in train.plugins}
    return set(filter(None, plugins))
