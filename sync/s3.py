"""A `Folder` backed by an S3 prefix. Credentials come from the standard AWS configuration and are never stored."""

import errno
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

from helix.events.errors import FolderError
from helix.sync.folder import Entry
from helix.sync.packs import MAX_PACK_BYTES

_S3_URL_PATTERN = re.compile(r"s3://([\w.-]{3,255})(/[^?]*)?(?:\?endpoint=(https?://[^\s@?&#]+))?", re.IGNORECASE)


class S3Folder:
    """The folder at `s3://bucket/prefix`. Append `?endpoint=https://host` to `url` for a server other than AWS."""

    def __init__(self, url: str) -> None:
        if not (match := _S3_URL_PATTERN.fullmatch(url)):
            raise FolderError("the S3 URL is invalid; use s3://bucket/prefix or s3://bucket/prefix?endpoint=URL")
        self._bucket, prefix, self._endpoint = match[1], (match[2] or "").strip("/"), match[3]
        self._prefix = f"{prefix}/" if prefix else ""
        self.location = f"s3://{self._bucket}/{prefix}" + (f"?endpoint={self._endpoint}" if self._endpoint else "")

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        # Many S3-compatible servers reject the checksums that boto3 would add, and packs have their own.
        config = Config(
            connect_timeout=5,
            read_timeout=20,
            retries={"mode": "standard", "total_max_attempts": 2},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return boto3.Session().client("s3", endpoint_url=self._endpoint, config=config)

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        """Yield the S3 client, translating its exceptions to `OSError`."""
        try:
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise FolderError("an s3:// folder requires boto3; reinstall Helix with the [s3] extra") from None
        # botocore's messages can quote the request, so report only the error code or the exception's type.
        try:
            yield self._client
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "an error")
            raise OSError(errno.ENOENT if code == "NoSuchKey" else errno.EIO, f"S3 returned {code}") from None
        except (BotoCoreError, ValueError) as error:
            raise OSError(errno.EIO, type(error).__name__) from None

    def list(self) -> dict[str, Entry]:
        with self._open_client() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix, Delimiter="/"
            )
            return {
                name: Entry(item["Size"], item["ETag"].strip('"'))
                for page in pages
                for item in page.get("Contents", ())
                if (name := item["Key"].removeprefix(self._prefix))
            }

    def read(self, name: str) -> bytes:
        # Use `closing`: the body's context manager returns the raw HTTP stream, which raises non-botocore errors.
        with (
            self._open_client() as s3,
            closing(s3.get_object(Bucket=self._bucket, Key=self._get_object_key(name))["Body"]) as body,
        ):
            data = bytearray()
            # botocore checks the length only at EOF, and an interrupted download must not appear as a damaged pack.
            while len(data) <= MAX_PACK_BYTES and (chunk := body.read(MAX_PACK_BYTES + 1 - len(data))):
                data += chunk
            return bytes(data)

    def write(self, name: str, data: bytes) -> Entry:
        with self._open_client() as s3:
            response = s3.put_object(Bucket=self._bucket, Key=self._get_object_key(name), Body=data)
            return Entry(len(data), response["ETag"].strip('"'))

    def delete(self, name: str) -> None:
        with self._open_client() as s3:
            s3.delete_object(Bucket=self._bucket, Key=self._get_object_key(name))

    def _get_object_key(self, name: str) -> str:
        return self._prefix + name
