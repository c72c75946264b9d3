"""Paths in a bucket: universal_pathlib's, on the file system that PyArrow opens for the URI."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow import ArrowException
from pyarrow.fs import FileSelector, FileSystem, SubTreeFileSystem
from upath import UPath
from upath.registry import register_implementation

from capsbench.errors import InputError
from capsbench.store.credentials import prepare_credentials


@cache
def open_bucket(bucket: str, query: str) -> ArrowFSWrapper:
    prepare_credentials(bucket + query)
    try:
        system, root = FileSystem.from_uri(f"{bucket}/{query}")
    except (ArrowException, OSError) as error:
        raise InputError(f"{bucket}: cannot be opened: {error}") from None
    return ArrowFSWrapper(SubTreeFileSystem(root, system))


@cache
def _s3_client(bucket: str, query: str) -> Any:
    """For conditional writes, which PyArrow lacks. It reads the same credentials."""
    region = open_bucket(bucket, query).fs.base_fs.region
    options = dict(parse_qsl(query.removeprefix("?")))
    endpoint = options.get("endpoint_override")
    if endpoint and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    return botocore.session.get_session().create_client(
        "s3",
        region or None,
        endpoint_url=endpoint,
        verify=options.get("tls_ca_file_path"),
        config=Config(
            connect_timeout=5,
            retries={"total_max_attempts": 2},
            request_checksum_calculation="when_required",
        ),
    )


class BucketPath(UPath):
    """Takes the options `bucket`, such as s3://lab, and `query`, such as ?region=eu-west-1."""

    @classmethod
    def _fs_factory(cls, path: str, protocol: str, options: Mapping[str, Any]) -> ArrowFSWrapper:
        return open_bucket(**options)

    def __str__(self) -> str:
        return "{bucket}{path}{query}".format(path=self.path, **self.storage_options)

    def file_sizes(self, recursive: bool) -> dict[PurePosixPath, int]:
        """List the files below this path in one go. fsspec would ask for each folder in turn."""
        selector = FileSelector(self.path, allow_not_found=True, recursive=recursive)
        files = (entry for entry in self.fs.fs.get_file_info(selector) if entry.is_file)
        return {PurePosixPath("/", file.path).relative_to(self.path): file.size for file in files}

    def glob(self, pattern: str, **_: Any) -> Iterator[Self]:
        names = self.file_sizes(recursive="/" in pattern)
        return (self / str(name) for name in names if name.match(pattern))

    def upload(self, content: bytes) -> None:
        if self.fs.fs.base_fs.type_name not in ("s3", "gcs", "abfs"):
            # Unlike these object stores, HDFS has real folders.
            self.fs.makedirs(self.parent.path)
        self.write_bytes(content)

    def version(self) -> str | None:
        """In S3, a tag that changes with the file's content."""
        return self._call_s3("head_object").get("ETag")

    def upload_unless_changed(self, version: str | None, content: bytes) -> bool:
        """Of several who saw this version, one succeeds. Without conditional writes, none does."""
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        return bool(self._call_s3("put_object", Body=content, **condition))

    def _call_s3(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """The answer, which is empty after a refusal."""
        bucket = urlsplit(self.storage_options["bucket"])
        if bucket.scheme == "s3":
            with suppress(BotoCoreError, ClientError):
                call = getattr(_s3_client(**self.storage_options), operation)
                return call(Bucket=bucket.hostname, Key=self.path.lstrip("/"), **arguments)
        return {}


register_implementation("pyarrow", BucketPath)
