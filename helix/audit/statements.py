"""The signed text format of checkpoints and certificates: a title, `name value` lines, and a signature or checksum."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from helix.domain.timestamps import to_datetime, to_microseconds
from helix.events.crypto.keys import KeySet
from helix.events.errors import InvalidInput, TooLarge, UpgradeNeeded
from helix.events.open_files import read_text_file

STATEMENT_FORMAT_VERSION = 1
MAX_STATEMENT_BYTES = 128 << 20
# A statement's text, or the path of its file. A string that contains a newline is text.
TextOrPath = str | os.PathLike[str]

_COMMON_FIELD_PATTERNS = {"store": "[0-9a-f]{32}", "time": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "signer": "[0-9a-f]{64}"}
_INTEGRITY_FIELD_PATTERNS = {"signature": "[0-9a-f]{128}", "checksum": "[0-9a-f]{64}"}


@dataclass(frozen=True)
class SignedStatement:
    """A parsed statement. `is_intact` is true if its signature (or checksum, without a `signer`) is valid."""

    store_id: bytes
    time: int
    signer: bytes | None
    is_intact: bool
    values: dict[str, list[str]]


def is_signed_by(key: bytes, message: bytes, signature: bytes) -> bool:
    """Return whether `signature` is valid for the public `key` and `message`, which includes its signing context."""
    try:
        crypto_sign_open(signature + message, key)
    except BadSignatureError:
        return False
    return True


def _build_signing_context(title: str) -> bytes:
    return f"helix-{title}\0".encode()


def serialize_statement(
    title: str, store_id: bytes, timestamp: int, fields: Iterable[tuple[str, str]], keys: KeySet | None
) -> str:
    """Return the statement's text. Without `keys` it ends in a checksum, which detects only accidental changes."""
    lines = [
        f"helix {title} {STATEMENT_FORMAT_VERSION}",
        f"store {store_id.hex()}",
        f"time {to_datetime(timestamp):%Y-%m-%dT%H:%M:%SZ}",
    ]
    lines += (f"{name} {value}" for name, value in fields)
    lines += [f"signer {keys.id.hex()}"] if keys else []
    text = "".join(f"{line}\n" for line in lines)
    if keys:
        return f"{text}signature {keys.sign_message(text.encode(), _build_signing_context(title)).hex()}\n"
    return f"{text}checksum {sha256(_build_signing_context(title) + text.encode()).hexdigest()}\n"


def read_statement(title: str, text_or_path: TextOrPath, patterns: dict[str, str]) -> SignedStatement:
    """Parse a statement whose specific fields match `patterns`. Blank lines and spacing added by mail are ignored."""
    text = (
        text_or_path
        if isinstance(text_or_path, str) and "\n" in text_or_path
        else _read_statement_file(title, Path(text_or_path))
    )
    lines = [" ".join(line.split()) for line in text.removeprefix("\ufeff").splitlines() if line.strip()]
    if not lines or not (version := re.fullmatch(rf"helix {title} ([1-9]\d{{0,5}})", lines[0])):
        raise InvalidInput(
            f"the input is not a {title}; pass the file whose first line is `helix {title} {STATEMENT_FORMAT_VERSION}`"
        )
    if int(version[1]) > STATEMENT_FORMAT_VERSION:
        raise UpgradeNeeded(
            f"the {title} has format {version[1]}, but the latest supported is "
            f"{STATEMENT_FORMAT_VERSION}; upgrade Helix"
        )
    compiled_patterns = {
        name: re.compile(pattern, re.ASCII)
        for name, pattern in (patterns | _COMMON_FIELD_PATTERNS | _INTEGRITY_FIELD_PATTERNS).items()
    }
    values: dict[str, list[str]] = {name: [] for name in compiled_patterns}
    for line_number, line in enumerate(lines[1:], 2):
        name, _, value = line.partition(" ")
        if name not in compiled_patterns or not compiled_patterns[name].fullmatch(value):
            raise InvalidInput(f"line {line_number} of the {title} is malformed; use an unmodified copy")
        values[name].append(value)

    integrity_field = "signature" if values["signer"] else "checksum"
    required_fields = ["store", "time", integrity_field, *(["signer"] if values["signer"] else [])]
    if any(
        len(values[name]) != (name in required_fields) for name in _COMMON_FIELD_PATTERNS | _INTEGRITY_FIELD_PATTERNS
    ) or not lines[-1].startswith(integrity_field):
        raise InvalidInput(f"the {title} is truncated or has an extra line; use an unmodified copy")
    message = _build_signing_context(title) + "".join(f"{line}\n" for line in lines[:-1]).encode()
    signer, proof = bytes.fromhex("".join(values["signer"])) or None, bytes.fromhex(values[integrity_field][0])
    is_intact = is_signed_by(signer, message, proof) if signer else sha256(message).digest() == proof
    return SignedStatement(
        bytes.fromhex(values["store"][0]), to_microseconds(values["time"][0]), signer, is_intact, values
    )


def _read_statement_file(title: str, path: Path) -> str:
    try:
        text = read_text_file(path.expanduser(), MAX_STATEMENT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"the {title} {path} cannot be read ({error.strerror}); check the path") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text; pass an unmodified copy of the {title}") from None
    if len(text) > MAX_STATEMENT_BYTES:
        raise TooLarge(f"{path} exceeds the limit of {MAX_STATEMENT_BYTES:,} bytes for a {title}; check the path")
    return text
