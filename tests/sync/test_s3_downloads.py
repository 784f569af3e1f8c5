"""Interrupted and oversized downloads from a fake S3 server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from helix.sync.packs import MAX_PACK_BYTES
from helix.sync.s3 import S3Folder


class FakeS3Handler(BaseHTTPRequestHandler):
    """For the object key `DECLARED-SENT`, declares a Content-Length of DECLARED and sends SENT bytes."""

    def do_GET(self):
        declared_size, sent_size = self.path.rpartition("/")[2].split("-")
        self.send_response(200)
        self.send_header("Content-Length", declared_size)
        self.end_headers()
        self.wfile.write(bytes(int(sent_size)))

    def log_message(self, *_):
        pass


@pytest.fixture
def folder(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), FakeS3Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield S3Folder(f"s3://bucket/helix?endpoint=http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.mark.parametrize("sent_size", [0, 500])
def test_interrupted_download_raises_os_error(folder, sent_size):
    with pytest.raises(OSError):
        folder.read(f"1000-{sent_size}")


@pytest.mark.parametrize(("size", "expected_size"), [(0, 0), (1000, 1000), (MAX_PACK_BYTES + 9, MAX_PACK_BYTES + 1)])
def test_download_stops_one_byte_past_size_limit(folder, size, expected_size):
    assert len(folder.read(f"{size}-{size}")) == expected_size
