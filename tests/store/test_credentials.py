"""PyArrow is a stand-in here, so no cloud's library looks for credentials."""

import os
from types import SimpleNamespace

import pytest
from pyarrow import fs

from capsbench.errors import InputError
from capsbench.execution.private import private_environment
from capsbench.store import bucket, location
from capsbench.store.credentials import GOOGLE_METADATA


@pytest.fixture
def homes(tmp_path, monkeypatch):
    """The HOME at each opening of a bucket."""
    seen = []
    (tmp_path / "runs").touch()

    def from_uri(uri):
        seen.append(os.environ["HOME"])
        return fs.LocalFileSystem(), str(tmp_path)

    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.setattr(bucket, "FileSystem", SimpleNamespace(from_uri=from_uri))
    bucket.open_bucket.cache_clear()
    yield seen
    bucket.open_bucket.cache_clear()


def test_rays_processes_open_a_bucket_with_the_users_own_home(homes, tmp_path):
    with private_environment() as environment:
        os.environ.update(environment)
        assert os.environ["HOME"] != str(tmp_path)
        assert location.locate("s3://lab/runs").exists()
    assert homes == [str(tmp_path)] and os.environ["AWS_EC2_METADATA_DISABLED"] == "true"


@pytest.mark.parametrize(
    ("uri", "remedy"),
    [
        ("gs://lab/runs", GOOGLE_METADATA),
        ("gcs://lab/runs", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("abfs://lab@account.dfs.core.windows.net/runs", "credential_kind=cli"),
    ],
)
def test_no_metadata_server_is_asked_unbidden(homes, uri, remedy):
    with pytest.raises(InputError, match=remedy):
        location.locate(uri).exists()
    assert not homes


@pytest.mark.parametrize("way", ["login", "named", "request"])
def test_google_storage_opens_with_a_file_or_on_request(homes, tmp_path, way):
    keys = tmp_path / ".config/gcloud/application_default_credentials.json"
    if way == "request":
        os.environ[GOOGLE_METADATA] = "true"
    else:
        if way == "named":
            os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = str(keys := tmp_path / "keys.json")
        keys.parent.mkdir(parents=True, exist_ok=True)
        keys.write_text("{}")
    assert location.locate("gs://lab/runs").exists()
