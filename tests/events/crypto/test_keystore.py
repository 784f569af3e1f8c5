"""Tests of the keystore on an OS keyring. The keyring is an external service, so the backends here are in memory."""

import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.backends import Windows, chainer, fail, null

from helix import Helix, KeyMissing
from helix.events.crypto.keystore import DeviceSecrets, choose_keystore, delete_secrets, load_secrets, save_secrets
from helix.events.filesystem import get_config_directory


class InMemoryKeyring(KeyringBackend):
    priority = 5
    viable = False  # so that keyring never selects it automatically

    def __init__(self):
        self.credentials, self.error = {}, None

    def _get_credentials(self):
        if self.error:
            raise self.error
        return self.credentials

    def get_password(self, service, username):
        return self._get_credentials().get((service, username))

    def set_password(self, service, username, password):
        self._get_credentials()[service, username] = password

    def delete_password(self, service, username):
        del self._get_credentials()[service, username]


class PlaintextKeyring(InMemoryKeyring):
    priority = 0.5


class FakeWindowsKeyring(Windows.WinVaultKeyring):
    """keyring's own Windows backend, with a dict instead of the system calls."""

    priority = 5
    viable = False

    def __init__(self):
        self.credentials = {}

    def _read_credential(self, target):
        return self.credentials.get(target)

    def _set_password(self, target, username, password):
        self.credentials[target] = Windows.DecodingCredential(
            UserName=username, CredentialBlob=password.encode("utf-16")
        )


@pytest.fixture
def install_backend(monkeypatch):
    """A function that makes its argument the active keyring backend, and returns it."""
    monkeypatch.delenv("HELIX_KEYSTORE")

    def set_backend(backend):
        monkeypatch.setattr(keyring.core, "_keyring_backend", backend)
        return backend

    return set_backend


def test_keys_are_stored_in_keyring_and_not_in_files(install_backend, tmp_path):
    backend = install_backend(InMemoryKeyring())
    with Helix.open(tmp_path / "a") as store:
        device = store.device
    with Helix.open(tmp_path / "a") as store:
        assert store.device == device
    assert len(backend.credentials) == 1
    assert not list(get_config_directory().rglob("*.json"))


def test_cleared_keyring_raises_until_home_is_recovered(install_backend, tmp_path):
    backend = install_backend(InMemoryKeyring())
    with Helix.open(tmp_path / "a") as store:
        device, key = store.device, store.recovery_key()
    backend.credentials.clear()
    with pytest.raises(KeyMissing, match="helix recover"):
        Helix.open(tmp_path / "a")
    with Helix.recover(tmp_path / "a", key) as store:
        assert store.device == device


@pytest.mark.parametrize("backend", [fail.Keyring, null.Keyring, PlaintextKeyring])
def test_unusable_keyring_falls_back_to_file(install_backend, backend):
    install_backend(backend())
    assert choose_keystore() == "file"


@pytest.mark.parametrize(
    ("first_backend", "expected_keystore"), [(PlaintextKeyring, "file"), (InMemoryKeyring, "keyring")]
)
def test_chained_keyring_is_selected_by_first_backend(install_backend, monkeypatch, first_backend, expected_keystore):
    monkeypatch.setattr(keyring.backend, "get_all_keyring", lambda: [first_backend(), PlaintextKeyring()])
    assert install_backend(chainer.ChainerBackend()).priority > 1
    assert choose_keystore() == expected_keystore


def test_store_creation_fails_if_keyring_discards_keys(install_backend, monkeypatch, tmp_path):
    install_backend(null.Keyring())
    monkeypatch.setenv("HELIX_KEYSTORE", "keyring")
    with pytest.raises(KeyMissing, match="HELIX_KEYSTORE=file"):
        Helix.open(tmp_path / "a")
    install_backend(InMemoryKeyring())
    Helix.open(tmp_path / "a").close()


@pytest.mark.parametrize("error", [keyring.errors.KeyringLocked(), Exception("no logon session")])
@pytest.mark.parametrize(
    "operation", [load_secrets, delete_secrets, lambda *arguments: save_secrets(*arguments, DeviceSecrets(b"d"))]
)
def test_backend_error_message_names_next_step(install_backend, error, operation):
    install_backend(InMemoryKeyring()).error = error
    with pytest.raises(KeyMissing, match="unlock it"):
        operation("keyring", "device")


@pytest.mark.parametrize("later_homes", [[], ["other"]])
def test_windows_backend_retains_no_deleted_recovery_key(install_backend, later_homes):
    backend = install_backend(FakeWindowsKeyring())
    save_secrets("keyring", "device", DeviceSecrets(b"device seed", b"recovery seed"))
    for name in later_homes:
        save_secrets("keyring", name, DeviceSecrets(b"other seed"))
    save_secrets("keyring", "device", DeviceSecrets(b"device seed"))
    assert load_secrets("keyring", "device") == DeviceSecrets(b"device seed")
    assert not [target for target, credential in backend.credentials.items() if "recovery" in credential.value]


def test_delete_secrets_is_idempotent(install_backend):
    backend = install_backend(InMemoryKeyring())
    save_secrets("keyring", "device", DeviceSecrets(b"seed"))
    delete_secrets("keyring", "device")
    delete_secrets("keyring", "device")
    assert backend.credentials == {}
