"""A store in S3, on a server that the test starts."""

import pickle
import subprocess
import sys

import pytest
from moto.server import ThreadedMotoServer
from pyarrow.fs import S3FileSystem

from capsbench.store import formats
from capsbench.store.location import file_sizes, locate, new_folder, put
from capsbench.store.work import Claim, Work


@pytest.fixture
def query(monkeypatch):
    """The end of a URI that leads to a server with the empty bucket `lab`."""
    for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(key, "test")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    system = S3FileSystem(endpoint_override=endpoint, scheme="http", allow_bucket_creation=True)
    system.create_dir("lab")
    yield f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    system.delete_dir_contents("lab")
    server.stop()


@pytest.mark.parametrize("prefix", ["", "/runs", "/my runs [1]/é"])
def test_files_are_written_listed_and_removed(query, prefix):
    out = locate(f"s3://lab{prefix}/{query}")
    file = out / "demo" / "study.json"
    assert str(file) == f"s3://lab{prefix}/demo/study.json{query}"
    assert {file, locate(str(file)), pickle.loads(pickle.dumps(file))} == {file}
    assert (file.name, file.parent.parent, file.absolute()) == ("study.json", out, file)
    assert not file.exists() and list(out.glob("*/*.json")) == []
    with pytest.raises(FileNotFoundError):
        file.read_bytes()

    put(file, b"plan")
    assert file.read_bytes() == b"plan" and list(file_sizes(out)) == [(file, 4)]
    assert list(out.glob("*/*.json")) == list(file.parent.glob("[!.]*")) == [file]

    for _ in range(2):
        file.unlink(missing_ok=True)
    assert not file.exists() and list(out.glob("*/*.json")) == []


def test_a_new_folder_replaces_an_unfinished_one_but_not_a_finished_one(query):
    trial = locate(f"s3://lab/trial{query}")
    put(trial / "leftover", b"")
    for content in (b"first", b"second"):
        with new_folder(trial, last="record") as draft:
            (draft / "record").write_bytes(content)
    assert {file.name: file.read_bytes() for file in trial.glob("*")} == {"record": b"first"}


@pytest.mark.parametrize("was_abandoned", [False, True])
def test_only_one_of_two_runs_that_both_find_a_trial_free_gets_it(
    query, monkeypatch, was_abandoned
):
    work, read = Work(locate(f"s3://lab/my runs{query}")), Work._claim
    ours, theirs, dead = (Claim.of_this_process(run, "", run) for run in ("ours", "theirs", "dead"))
    if was_abandoned:
        formats.write_json(work.path / "x.claim.json", dead._asdict())

    def read_just_before_them(*arguments):
        monkeypatch.setattr(Work, "_claim", read)
        found = read(*arguments)
        assert work.claim("x", theirs) is None
        return found

    monkeypatch.setattr(Work, "_claim", read_just_before_them)
    assert work.claim("x", ours).run == "theirs"
    (file := work.path / "y").upload_unless_changed(None, b"first")
    file.upload_unless_changed(file.version(), b"second")
    assert file.read_bytes() == b"second"


def test_a_local_store_imports_no_library_for_buckets():
    code = "import sys, capsbench.store.location as m; m.locate('runs'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"fsspec", "upath", "pyarrow"}.isdisjoint(modules)
