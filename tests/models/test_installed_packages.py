"""A trial depends on the versions of the installed packages that the user's code imports."""

import importlib
import sys

import pytest
from conftest import backlog, do_task
from test_variables import OWN, PLACES, own_id

from capsbench import InputError
from capsbench.store.trials import TrialStore

FOLDER = '{"url": "file:///src", "dir_info": {}}'
REPOSITORY = '{"url": "https://example.invalid/lab", "vcs_info": {"vcs": "git"}}'
WHEEL = '{"url": "file:///lab.whl", "archive_info": {}}'


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package as an installer would. By default, it came from an index."""
    site, names = tmp_path / "site-packages", set()
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def write(name, source, origin=None, installer="pip", version="1"):
        names.add(name)
        files = {f"{name}/__init__.py": "", f"{name}/parts.py": source}
        facts = {"RECORD": ",,\n".join(files), "INSTALLER": installer, "direct_url.json": origin}
        facts["METADATA"] = f"Name: {name}\nVersion: {version}\n"
        files |= {f"{name}-1.dist-info/{key}": text for key, text in facts.items() if text}
        for path, text in files.items():
            (site / path).parent.mkdir(exist_ok=True)
            (site / path).write_text(text)
        importlib.invalidate_caches()
        # A later command would run in a new process.
        sys.modules.pop(f"{name}.parts", None)

    yield write
    for module in [module for module in sys.modules if module.partition(".")[0] in names]:
        del sys.modules[module]


def source(**reads):
    return OWN.format(**dict.fromkeys(PLACES, 1) | reads)


@pytest.fixture(params=["lab.parts", "own"])
def path(request, study, tmp_path):
    """A study that names the package, or a module that imports it."""
    (tmp_path / "own.py").write_text("from lab.parts import Net")
    return study(
        capsnet=f"{{model: {request.param}:Net}}", unet="{model: unet_res, widths: [2, 2]}"
    )


def test_another_version_trains_again_and_is_refused_on_a_node(install, path, tmp_path):
    install("lab", source(), version="1+cpu")
    task = backlog(path).tasks[0]
    install("lab", source(), version="1+cu128")
    assert own_id(path) == task.trial.id
    install("lab", source(), version="2")
    assert own_id(path) != task.trial.id
    with pytest.raises(InputError, match="the package lab is missing here, or differs"):
        do_task(task, TrialStore(tmp_path / "store"))


def test_an_edit_without_a_new_version_changes_the_trace(install, path):
    install("lab", source())
    before = own_id(path)
    install("lab", source(forward=1.25))
    assert own_id(path) != before


@pytest.mark.parametrize(
    ("origin", "installer", "retrains"),
    [
        (FOLDER, "pip", True),
        (REPOSITORY, "uv", True),
        (WHEEL, "pip", True),
        (FOLDER, "conda", False),
    ],
)
def test_any_edit_counts_unless_it_came_from_an_index(install, path, origin, installer, retrains):
    install("lab", source(), origin, installer)
    before = own_id(path)
    install("lab", source(late=1.25), origin, installer)
    assert (own_id(path) != before) == retrains
