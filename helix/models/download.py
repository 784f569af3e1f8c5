"""Configuration of the Hugging Face client, and translation of its failures into a cause and a next step."""

import errno
import logging
import os
import socket
import ssl
import sys
from collections.abc import Iterator
from http.client import responses
from urllib.request import getproxies, proxy_bypass

from helix.events.errors import ModelUnavailable

# poll() takes a 32-bit count of milliseconds, so a socket timeout above 24 days raises OverflowError.
MAX_TIMEOUT_SECONDS = 24 * 60 * 60


def configure_client() -> None:
    """Disable the client's telemetry and warnings, and cap its timeouts at `MAX_TIMEOUT_SECONDS`."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    # The client prefers these settings to its `etag_timeout` parameter, and sentence-transformers has no parameter.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def check_connection(model_name: str, *, revision: str | None = None, token: bool | None = None) -> None:
    """Send one request for the model without retries. Offline, a download retries each file for half a minute."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    url = hf_hub_url(model_name, "config.json", revision=revision)
    get_hf_file_metadata(url, token=token, timeout=constants.HF_HUB_ETAG_TIMEOUT)


def announce_download(model_name: str) -> None:
    """Print one line to stderr. At a terminal, the client then draws a progress bar for each file."""
    if sys.stderr is not None:  # print() would fall back to stdout, which is reserved for MCP and the hooks
        print(f"Downloading {model_name} (first use only)", file=sys.stderr)


def build_download_error(model_name: str, error: BaseException) -> ModelUnavailable:
    """Return a one-line error with the cause of `error` and the next step.

    The text of `error` is never quoted: it can contain a URL with credentials, or a server's response body.
    """
    return ModelUnavailable(
        f"The model {model_name} is not on this machine and could not be downloaded: {_describe_failure(error)}"
    )


def _describe_failure(error: BaseException) -> str:
    import httpx2
    from huggingface_hub.errors import FileMetadataError, HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    chain = list(_walk_causes(error))

    def find_cause[E: BaseException](*types: type[E]) -> E | None:
        return next((cause for cause in chain if isinstance(cause, types)), None)

    if find_cause(OfflineModeIsEnabled):
        return (
            "offline mode is set. Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE, "
            "or set HELIX_MODELS to a copy of another machine's models."
        )
    if find_cause(HFValidationError):
        return "the name is neither a directory nor a model ID. Use the form publisher/model."
    for cause in chain:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return "the disk is full. Free some space, or set HELIX_MODELS and HF_HOME to directories on another disk."
    if find_cause(FileMetadataError):
        return "the response is not from a model hub. Check HF_ENDPOINT, and whether the network requires a login."
    if status_error := find_cause(HfHubHTTPError):
        return _describe_status(status_error.response.url.host, status_error.response.status_code)
    if transport_error := find_cause(httpx2.TransportError):
        url = transport_error.request.url
        uses_proxy = bool(getproxies().keys() & {url.scheme, "all"}) and not proxy_bypass(url.host)
        peer = f"the proxy for {url.host}" if uses_proxy else url.host
        settings = f"{url.scheme.upper()}_PROXY and ALL_PROXY" if uses_proxy else "the network and HF_ENDPOINT"
        if isinstance(transport_error, httpx2.ProxyError):
            return f"{peer} rejected the request. Check the address and the credentials in {settings}."
        if find_cause(ssl.SSLCertVerificationError):
            return (
                f"the TLS certificate of {url.host} failed verification. "
                "Check the system clock, or set SSL_CERT_FILE to your network's CA bundle."
            )
        if isinstance(transport_error, httpx2.TimeoutException):
            return (
                f"the request to {peer} timed out. "
                f"Check {settings}, or raise HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT."
            )
        if find_cause(socket.gaierror):
            return f"the DNS lookup of {peer} failed. Check {settings}."
        if find_cause(ConnectionRefusedError):
            return f"{peer} refused the connection. Check {settings}."
        if isinstance(transport_error, httpx2.ConnectError) and find_cause(ssl.SSLError):
            return f"the TLS handshake with {peer} failed. Check {settings}."
        if isinstance(transport_error, httpx2.ConnectError):
            return f"{peer} is unreachable ({_describe_exception(chain[-1])}). Check {settings}."
        if isinstance(transport_error, httpx2.NetworkError | httpx2.RemoteProtocolError):
            return f"the connection to {peer} was interrupted. Try again."
    return f"{_describe_exception(chain[-1])}. Check the HF_* and proxy variables, and the model cache's permissions."


def _describe_status(host: str, status_code: int) -> str:
    if status_code == 407:
        next_step = "Check the credentials in HTTPS_PROXY."
    elif status_code == 429 or status_code >= 500:
        next_step = "Try again later."
    elif status_code in (401, 403):
        next_step = "Check the model's name, and that this network and account may access it."
    else:
        next_step = "Check the model's name and HF_ENDPOINT."
    return f"{host} returned HTTP {status_code} ({responses.get(status_code, 'unknown status')}). {next_step}"


def _describe_exception(error: BaseException) -> str:
    """Return the exception's type and, for a system call, the description of its errno."""
    if isinstance(error, OSError) and error.errno:
        return f"{type(error).__name__}: {os.strerror(error.errno)}"
    return type(error).__name__


def _walk_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and each exception that led to it, outermost first."""
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
