"""Try users' code before any training, and see what it is really made of."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache

import torch

from capsbench.errors import SettingError, described
from capsbench.models.base import Shape
from capsbench.models.custom.network import CustomNet
from capsbench.models.custom.settings import Custom
from capsbench.plugins.finder import Finder, packages_of, with_published_variables
from capsbench.plugins.plugin import Plugin
from capsbench.plugins.workspace import Workspace, without_seeding

BATCH = 2


class Watch:
    """Runs plug-ins from the user's folders, and records what the last of them uses."""

    def __init__(self, key: str, finder: Finder, *plugins: Plugin) -> None:
        self._key, self._finder, self._plugin = key, finder, plugins[-1]
        self._workspace = Workspace(plugins, finder.folders)
        self._usual_path = set(self._workspace.path)
        # What the other plug-ins use is in their own ids.
        self._known_modules = {name for plugin in plugins for name in plugin.code.modules}
        self._known_variables = {name for plugin in plugins for name in plugin.code.variables}
        self._paths = {path for plugin in plugins for path in plugin.code.paths}

    @contextmanager
    def trying(self, remedy: str = "") -> Iterator[None]:
        """Turn an error into one message with its file and line."""
        try:
            with self._workspace.shared(), without_seeding(), redirect_stdout(sys.stderr):
                torch.manual_seed(0)
                yield
        except (Exception, SystemExit) as error:
            cause = f"'{self._plugin}' fails: {described(error, self._paths)}{remedy}"
            raise SettingError(self._key, cause) from error

    def completed(self, made: object = None) -> Plugin:
        """The plug-in with all that it uses. If it is still not `is_tried`, try that one again."""
        workspace, code = self._workspace, self._plugin.code
        kinds = set(map(type, made.modules())) if isinstance(made, torch.nn.Module) else set()
        imported = workspace.modules.keys() - self._known_modules
        read = set(map(str, workspace.read)) - self._paths
        names = [*code.modules, *imported, *{kind.__module__ for kind in kinds}]
        added = [code.folder / entry for entry in workspace.path if entry not in self._usual_path]
        used = {**workspace.installed_variables(self._plugin, kinds), **workspace.variables}
        variables = {k: v for k, v in used.items() if k not in self._known_variables}
        code = replace(code, variables={**code.variables, **variables})
        code = self._finder.extended(self._key, code, names, read, added)
        code = with_published_variables(self._plugin.target, code)
        packages = packages_of(self._plugin.target, self._plugin.args, code)
        if packages - code.packages:
            # Code that was found only now imports them, so they were not watched.
            wider = replace(self._plugin.code, packages=packages | code.packages, is_tried=False)
            return replace(self._plugin, code=wider)
        files = {path: data for path, data in code.files.items() if path not in workspace.written}
        shapes = (
            [tuple(t.shape) for t in made.parameters()] if isinstance(made, torch.nn.Module) else []
        )
        return Plugin.of(
            self._plugin.target,
            self._plugin.args,
            replace(code, files=files, shapes=shapes, is_tried=True),
        )


@cache
def tried_model(model: Custom, classes: int, shape: Shape) -> Custom:
    """Run the model once in training and once in evaluation, and record what it uses."""
    watch, found = Watch("model", model.finder, model.plugin), set()
    remedy = f"; the images have {model.channels} channels, unless train.grey is true"
    with watch.trying(remedy * (model.channels > 1)):
        network = CustomNet(model, classes)
        if not list(network.parameters()):
            raise ValueError("it has no parameters to train")
        for is_training, batch in ((True, BATCH), (False, 1)):
            network.softmax = model.keys.softmax
            network.train(is_training)(torch.rand(batch, model.channels, *shape))
            found.add(network.softmax)
        if len(found) > 1:
            raise ValueError(
                "it gives logits in only one of training and evaluation; do so in both"
            )
    if not (plugin := watch.completed(network)).code.is_tried:
        return tried_model(replace(model, plugin=plugin), classes, shape)
    return replace(
        model,
        plugin=plugin,
        keys=replace(model.keys, softmax=found.pop()),
        guessed_output=network.guess,
    )


@cache
def require_single_frames(model: Custom, classes: int, shape: Shape) -> None:
    remedy = (
        "; some batches here hold one frame, so set train.batch to 2 or more, and "
        "train.last_batch to filled"
    )
    with Watch("model", model.finder, model.plugin).trying(remedy):
        CustomNet(model, classes)(torch.rand(1, model.channels, *shape))
