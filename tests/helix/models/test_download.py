"""Download progress and failures, against a mock hub on loopback."""

import errno
import hashlib
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from helix.models import hub

FILE_CONTENT = b"x" * 2_000_000
PASSWORD = "correct-horse"
ANNOUNCEMENT = f"Downloading {hub.RERANKER.name} (first use only)\n"
# The client reads its environment on import, so each download runs in a new process.
SCRIPT = """
import errno, socket, sys
from pathlib import Path
from helix.events.errors import ModelUnavailable
from helix.models import hub
def raise_error(error):
    raise error
{setup}
try:
    {call}
except ModelUnavailable as error:
    print(error)
"""
DOWNLOAD_DEFAULT = "hub._download_model(hub.RERANKER, Path('downloads'))"
DOWNLOAD_OTHER = "from helix.models.embedder import load_embedder; load_embedder('example/model').embed(['text'])"


class HubHandler(BaseHTTPRequestHandler):
    """Serves `FILE_CONTENT` for every path, as a hub does."""

    status_code = 200

    def do_HEAD(self):
        self.send_response(self.status_code)
        self.send_header("X-Repo-Commit", hub.RERANKER.revision)
        self.send_header("ETag", hashlib.sha256(FILE_CONTENT).hexdigest())
        self.send_header("Content-Length", str(len(FILE_CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(FILE_CONTENT)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("HELIX_MODELS", str(tmp_path / "models"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start_server():
    """Start a `HubHandler` with the given attributes replaced, and return its host and port."""
    with ExitStack() as stack:

        def start_hub(tls_context=None, **attributes):
            server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (HubHandler,), attributes))
            stack.enter_context(server)
            if tls_context:
                server.socket = tls_context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"127.0.0.1:{server.server_port}"

        yield start_hub


@pytest.fixture
def closed_address():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


def run_download(endpoint, *, setup="", call=DOWNLOAD_DEFAULT, stderr=subprocess.PIPE, **environment):
    return subprocess.run(
        [sys.executable, "-c", SCRIPT.format(setup=setup, call=call)],
        env=os.environ | {"HF_ENDPOINT": endpoint} | environment,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        check=True,
        timeout=120,
    )


def get_error_message(endpoint, **options):
    result = run_download(endpoint, **options)
    assert result.stdout.count("\n") == 1
    assert result.stderr in ("", ANNOUNCEMENT)
    assert PASSWORD not in result.stdout
    return result.stdout


def create_self_signed_context(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    pem = serialization.Encoding.PEM
    path = directory / "server.pem"
    path.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def test_download_accepts_timeouts_above_the_socket_limit(start_server, tmp_path):
    timeouts = dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), str(10**12))
    assert run_download(f"http://{start_server()}", **timeouts).stdout == ""
    assert (tmp_path / "downloads/model.safetensors").read_bytes() == FILE_CONTENT


def test_download_without_a_terminal_prints_one_line_to_stderr(start_server):
    result = run_download(f"http://{start_server()}")
    assert (result.stdout, result.stderr) == ("", ANNOUNCEMENT)


def test_download_without_stderr_prints_nothing_to_stdout(start_server):
    assert run_download(f"http://{start_server()}", setup="sys.stderr = None").stdout == ""


def test_download_at_a_terminal_draws_a_bar_with_bytes(start_server):
    termios = pytest.importorskip("termios")
    controller_fd, terminal_fd = os.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 100))
    result = run_download(f"http://{start_server()}", stderr=terminal_fd)
    os.close(terminal_fd)
    output = b""
    with suppress(OSError):  # Linux reports the end of a terminal's output as EIO
        while chunk := os.read(controller_fd, 65536):
            output += chunk
    os.close(controller_fd)
    assert result.stdout == ""
    assert b"model.safetensors: 100%" in output and b"2.00M/2.00M" in output


@pytest.mark.parametrize(
    ("status_code", "expected"),
    [(403, "may access it"), (404, "Check the model's name"), (429, "Try again later"), (503, "Try again later")],
)
def test_error_names_the_http_status(start_server, status_code, expected):
    message = get_error_message(f"http://user:{PASSWORD}@{start_server(status_code=status_code)}")
    assert f"127.0.0.1 returned HTTP {status_code}" in message and expected in message


def test_error_names_a_refused_connection(closed_address):
    assert "127.0.0.1 refused the connection" in get_error_message(f"http://{closed_address}")


def test_error_names_a_timeout():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        message = get_error_message(f"http://127.0.0.1:{listener.getsockname()[1]}", HF_HUB_ETAG_TIMEOUT="1")
    assert "timed out" in message


def test_error_names_an_interrupted_connection(start_server):
    assert "was interrupted" in get_error_message(f"http://{start_server(do_HEAD=lambda handler: None)}")


def test_error_names_an_untrusted_certificate(start_server, tmp_path):
    message = get_error_message(f"https://{start_server(create_self_signed_context(tmp_path))}")
    assert "TLS certificate of 127.0.0.1 failed verification" in message


def test_error_names_a_failed_tls_handshake(start_server):
    address = start_server(handle=lambda handler: handler.request.recv(65536) and handler.wfile.write(b"not TLS\r\n"))
    assert "TLS handshake" in get_error_message(f"https://{address}")


def test_error_names_a_response_that_is_not_from_a_hub(start_server):
    def send_login_page(handler):
        handler.send_response(200)
        handler.end_headers()

    assert "not from a model hub" in get_error_message(f"http://{start_server(do_HEAD=send_login_page)}")


def test_error_names_a_rejecting_proxy_without_its_credentials(start_server, closed_address):
    proxy_address = start_server(do_CONNECT=lambda handler: handler.send_error(407, PASSWORD))
    message = get_error_message(f"https://{closed_address}", HTTPS_PROXY=f"http://user:{PASSWORD}@{proxy_address}")
    assert "the proxy for 127.0.0.1 rejected the request" in message and "HTTPS_PROXY" in message


def test_error_names_a_stopped_proxy_without_its_credentials(start_server, closed_address):
    message = get_error_message(f"http://{start_server()}", HTTP_PROXY=f"http://user:{PASSWORD}@{closed_address}")
    assert "the proxy for 127.0.0.1 refused the connection" in message


def test_error_names_offline_mode(start_server):
    assert "Unset HF_HUB_OFFLINE" in get_error_message(f"http://{start_server()}", HF_HUB_OFFLINE="1")


@pytest.mark.parametrize(
    ("exception", "expected"),
    [
        ("socket.gaierror(socket.EAI_NONAME, 'unknown')", "the DNS lookup of localhost failed"),
        ("OSError(errno.ENETUNREACH, 'no route')", f"is unreachable (OSError: {os.strerror(errno.ENETUNREACH)})"),
        (f"OverflowError('{PASSWORD}')", "downloaded: OverflowError."),
    ],
)
def test_error_names_a_failure_to_connect(closed_address, exception, expected):
    setup = f"socket.getaddrinfo = lambda *arguments, **options: raise_error({exception})"
    assert expected in get_error_message(f"http://{closed_address.replace('127.0.0.1', 'localhost')}", setup=setup)


def test_error_names_a_full_disk(start_server):
    setup = (
        "from huggingface_hub import file_download\n"
        "file_download.http_get = lambda *arguments, **options: raise_error(OSError(errno.ENOSPC, 'full'))"
    )
    assert "the disk is full" in get_error_message(f"http://{start_server()}", setup=setup)


def test_error_for_another_embedder_names_a_refused_connection(closed_address):
    pytest.importorskip("sentence_transformers")
    message = get_error_message(f"http://{closed_address}", call=DOWNLOAD_OTHER, HF_HUB_ETAG_TIMEOUT=str(10**12))
    assert "example/model" in message and "refused the connection" in message


def test_error_for_an_unknown_embedder_names_the_http_status(start_server):
    pytest.importorskip("sentence_transformers")

    def send_not_found(handler):
        handler.send_response(404)
        handler.send_header("X-Error-Code", "RepoNotFound")
        handler.end_headers()

    address = start_server(do_HEAD=send_not_found, do_GET=send_not_found)
    assert "returned HTTP 404" in run_download(f"http://{address}", call=DOWNLOAD_OTHER).stdout


def test_error_for_an_invalid_model_directory_does_not_mention_a_download(closed_address, tmp_path):
    pytest.importorskip("sentence_transformers")
    (tmp_path / "example/model").mkdir(parents=True)
    (tmp_path / "example/model/config.json").write_text("{}")
    assert "could not be loaded" in get_error_message(f"http://{closed_address}", call=DOWNLOAD_OTHER)
