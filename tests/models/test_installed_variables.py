"""A user's code is no less theirs for being installed: the variables that it reads count."""

import importlib
import os
import pickle
import sys

import pytest
from conftest import backlog, do_task
from test_variables import COMPUTED, OWN, PLACES, own_id

from capsbench import InputError
from capsbench.hashing import digest
from capsbench.plugins.packages import library_hash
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

    def write(name, source, origin=None, installer="pip"):
        names.add(name)
        files = {f"{name}/__init__.py": "", f"{name}/parts.py": source}
        facts = {"RECORD": ",,\n".join(files), "INSTALLER": installer, "direct_url.json": origin}
        files |= {f"{name}-1.dist-info/{key}": text for key, text in facts.items() if text}
        for path, text in files.items():
            (site / path).parent.mkdir(exist_ok=True)
            (site / path).write_text(text)
        importlib.invalidate_caches()

    yield write
    for module in [module for module in sys.modules if module.partition(".")[0] in names]:
        del sys.modules[module]


def source(**reads):
    return OWN.format(**dict.fromkeys(PLACES, 1) | reads)


@pytest.fixture
def naming(study):
    return lambda module, augment=None: study(
        capsnet=f"{{model: {module}:Net, loss: {module}:loss}}",
        unet="{model: unet_res, widths: [2, 2]}",
        train=f"{{steps: 20, size: 16, augment: {{custom: {augment or module}:change}}}}",
    )


def variables(path):
    return {name for each in backlog(path).tasks[0].trial.plugins for name in each.code.variables}


def weights(task, folder):
    do_task(task, store := TrialStore(folder))
    return store[task.trial.id].outcome()["weights_hash"]


@pytest.mark.parametrize(
    ("place", "read"),
    [
        *((place, COMPUTED) for place in PLACES[:-1]),
        ("late", "os.getenv('GAIN', 1)"),
        ("built", "sum(int(v) for k, v in env.items() if k.startswith('GAI')) or 1"),
    ],
)
def test_a_variable_enters_the_id_and_travels(install, naming, monkeypatch, tmp_path, place, read):
    install("lab", source(**{place: read}))
    # As in a notebook, it is already imported.
    imported, path = importlib.import_module("lab.parts"), naming("lab.parts")
    unset = pickle.dumps(backlog(path).tasks[0])
    monkeypatch.setenv("GAIN", "3")
    tasks = [pickle.loads(unset), pickle.loads(pickle.dumps(backlog(path).tasks[0]))]
    monkeypatch.delenv("GAIN")
    assert own_id(path) == tasks[0].trial.id != tasks[1].trial.id
    assert len({weights(task, tmp_path / "store") for task in tasks}) == 2
    assert sys.modules["lab.parts"] is imported and "GAIN" not in os.environ


@pytest.mark.parametrize(
    ("origin", "installer", "counted"),
    [
        (FOLDER, "pip", {"GAIN"}),
        (REPOSITORY, "uv", {"GAIN"}),
        (None, "pip", set()),
        (WHEEL, "pip", set()),
        (FOLDER, "conda", set()),
    ],
)
@pytest.mark.parametrize("importer", ["own", "lab.parts"])
def test_an_imported_package_is_watched_unless_it_was_published(
    install, naming, tmp_path, importer, origin, installer, counted
):
    install("helper", source(at_import=COMPUTED), origin, installer)
    install("lab", text := "from helper.parts import Net, loss, change")
    (tmp_path / "own.py").write_text(text)
    assert variables(naming(importer)) == counted


@pytest.mark.parametrize("origin", [None, WHEEL])
@pytest.mark.parametrize("importer", ["own", "lab.parts"])
@pytest.mark.parametrize("read", ["os.getenv('LAB_GAIN', 1)", "env.get(f'LAB_{\"GAIN\"}', 1)"])
def test_a_published_packages_variable_counts_when_it_is_set(
    install, naming, monkeypatch, tmp_path, importer, origin, read
):
    install("helper", source(built=read), origin)
    install("lab", text := "from helper.parts import Net, loss, change")
    (tmp_path / "own.py").write_text(text)
    path = naming(importer)
    assert not variables(path)
    tasks = [backlog(path).tasks[0]]
    for value in "23":
        monkeypatch.setenv("LAB_GAIN", value)
        tasks.append(backlog(path).tasks[0])
    monkeypatch.delenv("LAB_GAIN")
    assert len({task.trial.id for task in tasks}) == 3
    assert len({weights(task, tmp_path / "store") for task in tasks}) == 3


def test_a_variable_of_what_a_published_package_imports_counts(
    install, naming, monkeypatch, tmp_path
):
    install("helper", source(built="os.getenv('GAIN', 1)"))
    install("front", "from helper.parts import Net, loss, change")
    (tmp_path / "own.py").write_text("from front.parts import Net, loss, change")
    monkeypatch.setenv("GAIN", "2")
    assert variables(naming("own")) == {"GAIN"}


def test_a_published_packages_credentials_terminal_and_plain_words_do_not_count(
    install, naming, monkeypatch, tmp_path
):
    names = ["COLUMNS", "NO_COLOR", "REQUESTS_CA_BUNDLE", "AZURE_CLIENT_ID", "LAB_SAS_TOKEN"]
    install("helper", "\n".join(["import os", "'UID'", *(f"os.getenv({n!r})" for n in names)]))
    (tmp_path / "own.py").write_text(f"import helper.parts, polars\n{source()}")
    for name in (*names, "UID"):
        monkeypatch.setenv(name, "80")
    assert not variables(naming("own"))


@pytest.mark.parametrize("given", [{}, {"LAB_RUN": "mine"}])
def test_what_a_published_package_writes_does_not_count(
    install, naming, monkeypatch, tmp_path, given
):
    monkeypatch.setenv("LAB_RUN", "mine")
    if not given:
        monkeypatch.delenv("LAB_RUN")
    install("helper", "import os\nos.environ['LAB_RUN'] = os.urandom(4).hex()")
    (tmp_path / "own.py").write_text(f"import helper.parts\n{source()}")
    for _ in range(2):
        plugins = backlog(naming("own")).tasks[0].trial.plugins
        assert all(plugin.code.variables == given for plugin in plugins)


@pytest.mark.parametrize("place", ["built", "loss", "augment"])
@pytest.mark.parametrize("module", ["helper.parts", "wrapper"])
def test_a_package_that_is_imported_by_name_counts(install, naming, tmp_path, place, module):
    install("helper", "import os\nGAIN = os.getenv('GA' + 'IN', 1)", FOLDER)
    (tmp_path / "wrapper.py").write_text("from helper.parts import GAIN")
    read = f"__import__({module!r}, fromlist=['GAIN']).GAIN"
    (tmp_path / "own.py").write_text(source(**{place: read}))
    assert variables(naming("own")) == {"GAIN"}


def test_a_package_that_reads_nothing_keeps_its_id_and_is_imported_once(
    install, naming, monkeypatch, tmp_path
):
    unused = "def download():\n    return os.getenv('GAIN')\n"
    once = "torch.lab_imports.append(1)\n"
    monkeypatch.setattr("torch.lab_imports", imports := [], raising=False)
    monkeypatch.setenv("GAIN", "3")
    install("lab", source(built="bool(__import__('shutil').get_terminal_size())") + unused + once)
    task = backlog(naming("lab.parts")).tasks[0]
    libraries = {"lab": library_hash("lab")}
    assert task.trial.plugins[0].code_id == digest({}, [], libraries, [(3, 1, 1, 1), (3,)])
    assert weights(task, tmp_path / "store") and imports == [1]


def test_a_named_librarys_variables_do_not_count(study, monkeypatch):
    pytest.importorskip("monai")
    monkeypatch.setenv("MONAI_DEBUG", "0")
    assert not variables(
        study(capsnet="{model: unet_res, widths: [2, 2], loss: monai.losses:DiceLoss}")
    )


def test_a_package_is_a_library_to_the_plugins_that_only_import_it(install, naming, tmp_path):
    install("lab", source(forward=COMPUTED))
    (tmp_path / "own.py").write_text("from lab.parts import Net, loss")
    task = backlog(path := naming("own", augment="lab.parts")).tasks[0]
    assert not variables(path) and weights(task, tmp_path / "store")


def test_a_variable_that_no_id_holds_is_not_read(install, naming, tmp_path):
    install("lab", source(late=COMPUTED))
    with pytest.raises(InputError, match="first reads the environment variable GAIN late"):
        do_task(backlog(naming("lab.parts")).tasks[0], TrialStore(tmp_path / "store"))


@pytest.mark.parametrize(("origin", "retrains"), [(FOLDER, True), (None, False)])
def test_the_code_of_an_own_package_that_only_another_imports_counts(
    install, naming, origin, retrains
):
    install("lab", f"import math, helpers.parts\n{source()}")
    ids = set()
    for text in ("SCALE = 1", "SCALE = 22"):
        install("helpers", text, origin)
        ids.add(own_id(naming("lab.parts")))
    assert len(ids) == 1 + retrains
