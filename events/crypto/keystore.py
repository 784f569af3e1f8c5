"""Storage for a device's secrets: the OS keyring or, if there is none, a file with mode 0600 outside the home."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from helix.events.errors import InvalidInput, KeyMissing
from helix.events.filesystem import get_config_directory, write_file_atomically

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_KEYRING_SERVICE = "helix-store"
_KEYRING_REJECTED_MESSAGE = "the OS keyring refused the device's keys; unlock it, or set HELIX_KEYSTORE=file"
_KEYRING_LOCKED_MESSAGE = "the OS keyring is locked or absent; unlock it, or run `helix recover`"


class DeviceSecrets(msgspec.Struct, frozen=True, omit_defaults=True):
    """The device's seed and, until the user has saved the recovery key, the recovery key's seed."""

    device: bytes
    recovery: bytes | None = None

    def __repr__(self) -> str:
        return "DeviceSecrets()"


def choose_keystore() -> str:
    """Return the keystore for new secrets, "keyring" or "file". $HELIX_KEYSTORE overrides the detection."""
    configured_keystore = os.environ.get("HELIX_KEYSTORE", "").strip().lower()
    if configured_keystore in ("file", "keyring"):
        return configured_keystore
    if configured_keystore:
        raise InvalidInput("HELIX_KEYSTORE is neither 'file' nor 'keyring'; set it to one of them, or unset it")
    with _open_keyring(_KEYRING_REJECTED_MESSAGE) as backend:
        # A chained backend always has a high priority, but it writes to its first backend.
        first_backend = next(iter(getattr(backend, "backends", ())), backend)
        # Backends with a priority below 1 fail, store nothing or store plaintext.
        return "keyring" if first_backend.priority >= 1 else "file"


@contextmanager
def _open_keyring(error_message: str) -> Iterator[KeyringBackend]:
    """Yield the keyring backend, and convert any exception into `KeyMissing` with `error_message`."""
    import keyring

    try:
        yield keyring.get_keyring()
    except Exception:  # backends propagate Windows and D-Bus errors unwrapped
        raise KeyMissing(error_message) from None


def get_key_file_path(name: str) -> Path:
    """Return the path at which the "file" keystore stores the secrets called `name`."""
    return get_config_directory() / "keys" / f"{name}.json"


def save_secrets(keystore: str, name: str, secrets: DeviceSecrets) -> None:
    """Store `secrets` durably in `keystore` under `name`. Raise `KeyMissing` if the keyring does not retain them."""
    encoded = msgspec.json.encode(secrets)
    if keystore == "file":
        get_key_file_path(name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file_atomically(get_key_file_path(name), encoded)
        return
    with _open_keyring(_KEYRING_REJECTED_MESSAGE) as backend:
        # The Windows backend retains the previous value, which may include the recovery key, until the next write.
        for _ in range(2):
            backend.set_password(_KEYRING_SERVICE, name, encoded.decode())
        stored = backend.get_password(_KEYRING_SERVICE, name)
    if stored != encoded.decode():
        raise KeyMissing(_KEYRING_REJECTED_MESSAGE)


def load_secrets(keystore: str, name: str) -> DeviceSecrets:
    """Return the secrets called `name`. If they are unreadable, raise `KeyMissing`; never start a new store."""
    try:
        encoded = get_key_file_path(name).read_bytes() if keystore == "file" else _read_from_keyring(name)
        return msgspec.json.decode(encoded, type=DeviceSecrets)
    except OSError, ValueError:
        location = f"the file {get_key_file_path(name)}" if keystore == "file" else "the OS keyring"
        raise KeyMissing(
            f"this home's keys cannot be read from {location}; "
            "restore them, or run `helix recover` with the recovery key"
        ) from None


def _read_from_keyring(name: str) -> bytes:
    with _open_keyring(_KEYRING_LOCKED_MESSAGE) as backend:
        return (backend.get_password(_KEYRING_SERVICE, name) or "").encode()


def delete_secrets(keystore: str, name: str) -> None:
    """Delete the secrets called `name` from `keystore`, if they exist."""
    if keystore == "file":
        get_key_file_path(name).unlink(missing_ok=True)
        return
    with _open_keyring(_KEYRING_LOCKED_MESSAGE) as backend:
        if backend.get_password(_KEYRING_SERVICE, name) is not None:
            backend.delete_password(_KEYRING_SERVICE, name)
