"""Contract tests for `Folder`, run against a local directory and a real S3-compatible server."""

import os
import sys
import uuid
from contextlib import suppress

import pytest
from devices import get_memory_texts
from servers import find_free_ports, run_seaweedfs
from sync_folders import get_encrypted_bodies, sync_until_converged, wait_until

from helix import FolderError
from helix.sync.factory import open_folder


@pytest.fixture(scope="module")
def fake_aws_credentials(tmp_path_factory):
    missing_path = str(tmp_path_factory.mktemp("aws") / "absent")
    environment = {
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": missing_path,
        "AWS_SHARED_CREDENTIALS_FILE": missing_path,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        yield environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"]


@pytest.fixture(scope="module")
def endpoint(fake_aws_credentials, tmp_path_factory):
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    with run_seaweedfs(tmp_path_factory.mktemp("weed"), *fake_aws_credentials) as url:
        client = boto3.Session().client("s3", endpoint_url=url)

        def is_server_ready():
            with suppress(BotoCoreError, ClientError):
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket="helix")
                return client.put_object(Bucket="helix", Key="ready", Body=b"yes")

        wait_until(is_server_ready, 120)
        yield url


@pytest.fixture(params=["directory", pytest.param("s3", marks=pytest.mark.programs)])
def get_location(request, tmp_path):
    """A function that returns the location of this test's folder, with an optional suffix on its name."""
    if request.param == "directory":
        return lambda suffix="": f"{tmp_path / 'shared'}{suffix}"
    url, prefix = request.getfixturevalue("endpoint"), uuid.uuid4().hex
    return lambda suffix="": f"s3://helix/team/{prefix}{suffix}?endpoint={url}"


@pytest.fixture
def sync_folder(get_location):
    return open_folder(get_location(), create=True)


def test_written_files_are_listed_and_read_back(sync_folder):
    assert sync_folder.list() == {}
    files = {"a.pack": os.urandom(5 << 20), "b (conflicted copy é+1).pack": b"b", "empty": b""}
    entries = {name: sync_folder.write(name, data) for name, data in files.items()}
    assert sync_folder.list() == entries == open_folder(sync_folder.location).list()
    assert {name: sync_folder.read(name) for name in entries} == files
    assert [entry.size for entry in entries.values()] == list(map(len, files.values()))


def test_entry_changes_when_content_of_same_size_is_written(sync_folder):
    first_entry = sync_folder.write("a.pack", b"one")
    wait_until(lambda: sync_folder.write("a.pack", b"two") != first_entry, 5)  # file timestamps can be coarse
    assert (list(sync_folder.list()), sync_folder.read("a.pack")) == (["a.pack"], b"two")


def test_delete_removes_file_and_is_idempotent(sync_folder):
    sync_folder.write("a.pack", b"one")
    sync_folder.delete("a.pack")
    sync_folder.delete("a.pack")
    assert sync_folder.list() == {}
    with pytest.raises(FileNotFoundError):
        sync_folder.read("a.pack")


def test_listing_excludes_subdirectories_and_siblings(sync_folder, get_location):
    for suffix in ("/inner", "-neighbour"):
        open_folder(get_location(suffix), create=True).write("a.pack", b"theirs")
    assert sync_folder.list() == {}


def test_paginated_listing_is_complete(sync_folder):
    names = {f"{number}.pack" for number in range(1005)}
    for name in names:
        sync_folder.write(name, b"")
    assert sync_folder.list().keys() == names


def test_devices_join_sync_and_erase_through_folder(store, join_device, sync_folder, get_location):
    erased_memory, _ = store.remember("The launch is on the ninth"), store.remember("Deploys go out on Tuesdays")
    erased_bodies = get_encrypted_bodies(store, erased_memory)
    store.link(get_location())
    peer = join_device("b", get_location())
    peer.erase(erased_memory.id)
    sync_until_converged(store, peer)
    assert get_memory_texts(store) == ["Deploys go out on Tuesdays"]
    assert not any(body in sync_folder.read(name) for name in sync_folder.list() for body in erased_bodies)


@pytest.mark.programs
def test_link_reports_missing_bucket_and_wrong_secret(store, endpoint, monkeypatch):
    with pytest.raises(FolderError, match="NoSuchBucket"):
        store.link(f"s3://absent/x?endpoint={endpoint}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(FolderError, match="SignatureDoesNotMatch"):
        store.link(f"s3://helix/x?endpoint={endpoint}")
    assert store.folders() == []


def test_link_reports_unreachable_server_and_missing_extra(store, fake_aws_credentials, monkeypatch):
    url = f"s3://helix/x?endpoint=http://127.0.0.1:{find_free_ports(1)[0]}"
    with pytest.raises(FolderError, match="EndpointConnectionError"):
        store.link(url)
    monkeypatch.setitem(sys.modules, "botocore.exceptions", None)
    with pytest.raises(FolderError, match=r"the \[s3\] extra"):
        store.link(url)


@pytest.mark.parametrize("location", ["", "s3://", "s3://me:hunter2@bucket/x", "smb://me:hunter2@server/x"])
def test_invalid_location_is_rejected_without_quoting_it(location):
    with pytest.raises(FolderError) as error_info:
        open_folder(location)
    assert "hunter2" not in str(error_info.value)
