"""A home: the directory that contains one device's copy of a store, and access to that device's keys."""

import os
import re
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from helix.config.home_paths import get_default_home
from helix.events.crypto.encryption import unwrap_secret, wrap_secret
from helix.events.crypto.keys import KeySet, RecoveryKey
from helix.events.crypto.keystore import DeviceSecrets, choose_keystore, delete_secrets, load_secrets, save_secrets
from helix.events.errors import Damaged, InvalidInput, KeyMissing, StorageError, Unwritable, UpgradeNeeded, WrongKey
from helix.events.filesystem import expand_user_path, write_file_atomically
from helix.events.open_files import DATABASE_SUFFIXES
from helix.events.store.database import delete_database
from helix.events.store.enrollment import create_store
from helix.events.store.log import EventLog, RuntimeEnvironment
from helix.sync.marker import MARKER_FILE_NAME

HOME_FORMAT_VERSION = 1
_HOME_FILE_PATTERN = re.compile(r"home\.json|\w+\.lock|(?:log|index|sync)(?:\.\w+)?\.db(?:-wal|-shm)?")
PathLike = str | os.PathLike[str]


class _VersionedFile(msgspec.Struct):
    format: int


class HomeIdentity(_VersionedFile):
    """The contents of home.json. `sealed_seed` lets the recovery key restore the device's keys if they are lost."""

    store: bytes
    device: bytes
    keystore: str
    sealed_seed: bytes


def is_home_file(path: Path) -> bool:
    """Return whether `path` is one of the files that Helix stores in a home."""
    return bool(_HOME_FILE_PATTERN.fullmatch(path.name)) and (path.parent / "home.json").exists()


def get_default_device_name() -> str:
    """Return the host name without its domain, for a device that the user does not name."""
    return socket.gethostname().partition(".")[0] or "device"


class Home:
    """The files of one device. The constructor accesses none of them."""

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = (get_default_home() if path is None else expand_user_path(path)).absolute()
        self.identity_file = self.path / "home.json"
        self.log_file = self.path / "log.db"
        self.index_file = self.path / "index.db"
        self.sync_file = self.path / "sync.db"
        self.damaged_log_file = self.path / "log.damaged.db"
        self._new_log_file = self.path / "log.new.db"
        self._successor_directory = self.path / "joined"

    def has_store(self) -> bool:
        """Return whether a store was ever created in this home."""
        return self.identity_file.exists() or self.log_file.exists()

    @contextmanager
    def acquire_lock(self, name: str, timeout: float = -1) -> Iterator[None]:
        """Hold the interprocess lock `name`, which a killed process releases.

        Raise `TimeoutError` after `timeout` seconds. A negative `timeout` waits indefinitely.
        """
        from filelock import FileLock

        lock = FileLock(self.path / f"{name}.lock", timeout=timeout, mode=0o600)
        try:
            lock.acquire()
        except TimeoutError:
            raise
        except OSError as error:
            raise Unwritable(f"{self.path} cannot be written ({error.strerror}); check its disk and owner") from None
        try:
            yield
        finally:
            lock.release()

    def read_identity(self) -> HomeIdentity:
        """Read home.json. Raise `Damaged` if it is missing or invalid, and `UpgradeNeeded` if its format is newer."""
        try:
            text = self.identity_file.read_bytes()
            format_version = msgspec.json.decode(text, type=_VersionedFile).format
            if format_version > HOME_FORMAT_VERSION:
                raise UpgradeNeeded(
                    f"this home was written by a newer Helix (home format {format_version}; "
                    f"supported: {HOME_FORMAT_VERSION}); upgrade Helix"
                )
            return msgspec.json.decode(text, type=HomeIdentity)
        except FileNotFoundError, ValueError:
            raise Damaged(
                f"{self.identity_file} is missing or damaged; restore it, or `helix join` your folder from a new home"
            ) from None
        except OSError as error:
            raise StorageError(f"{self.identity_file} cannot be read ({error.strerror}); check the path") from None

    def open_log(self, environment: RuntimeEnvironment, *, create: bool = True) -> EventLog:
        """Open the log, completing any interrupted setup. If there is no store and `create` is true, create one."""
        if self._successor_directory.exists():
            with self._lock_for_setup():
                self._install_successor()
        if not (self.identity_file.exists() and self.log_file.exists()):
            if not create and not self.has_store():
                raise InvalidInput(f"there is no store in {self.path}; run `helix add`, `helix import` or `helix join`")
            with self._lock_for_setup():
                if not self.has_store():
                    recovery = RecoveryKey(environment.random(32))
                    with self._create_store_files(recovery, environment, retain_recovery_key=True) as log:
                        create_store(log, recovery, get_default_device_name())
                self._install_new_log()
        identity = self.read_identity()
        log = EventLog(self.log_file, identity.store, KeySet(self.read_secrets(identity).device), environment)
        if log.keys.id not in log.members.enrolled:
            log.db.close()
            raise Damaged(f"{self.log_file} has lost its events; run `helix doctor`")
        return log

    @contextmanager
    def create_joined_log(self, recovery: RecoveryKey, environment: RuntimeEnvironment) -> Iterator[EventLog]:
        """Yield an empty log for a new device of the store of `recovery`, and install it unless the block raises."""
        with self._lock_for_setup():
            if self.has_store():
                raise InvalidInput(f"{self.path} already contains a store; choose another home")
            with self._create_store_files(recovery, environment, retain_recovery_key=False) as log:
                yield log
            self._install_new_log()

    @contextmanager
    def create_replacement_log(self, environment: RuntimeEnvironment) -> Iterator[EventLog]:
        """Yield an empty log for this device, and install it unless the block raises.

        The old log is moved to `damaged_log_file`.
        """
        identity, temporary_file = self.read_identity(), self.path / "log.refill.db"
        with self._lock_for_setup():
            delete_database(temporary_file)
            log = EventLog(temporary_file, identity.store, KeySet(self.read_secrets(identity).device), environment)
            try:
                yield log
                log.db.close()
                temporary_file.replace(self._new_log_file)
            finally:
                log.db.close()
                delete_database(temporary_file)
            # Both databases refer to events by their position in the old log.
            delete_database(self.index_file)
            delete_database(self.sync_file)
            for suffix in reversed(DATABASE_SUFFIXES):
                with suppress(FileNotFoundError):
                    Path(f"{self.log_file}{suffix}").replace(f"{self.damaged_log_file}{suffix}")
            self._install_new_log()

    def commit_successor(self, successor: Home) -> None:
        """Replace this home with `successor`, a closed home in a subdirectory.

        The rename is the commit point, and the next `open_log` moves the files.
        """
        successor.path.replace(self._successor_directory)
        self._write_identity(self.read_identity())  # fsyncs the directory

    def _install_successor(self) -> None:
        """Move the committed successor's files into this home. It can be repeated after a crash."""
        successor = Home(self._successor_directory)
        moves = [
            (successor.sync_file, self.sync_file),
            (successor.index_file, self.index_file),
            (successor.log_file, self.log_file),
        ]
        if successor.identity_file.exists():
            for _, target in moves:
                delete_database(target)
            successor.identity_file.replace(self.identity_file)
        for source, target in moves:
            if source.exists():
                source.replace(target)
        self._write_identity(self.read_identity())
        shutil.rmtree(successor.path, ignore_errors=True)

    @contextmanager
    def _lock_for_setup(self) -> Iterator[None]:
        """Create the home directory and hold its lock. Refuse a new home inside a sync folder."""
        try:
            directories = (self.path, *self.path.parents)
            if not self.has_store() and any((directory / MARKER_FILE_NAME).exists() for directory in directories):
                raise InvalidInput(
                    f"{self.path} is or is inside a shared folder, and a home must never be synced; "
                    "choose another home, and pass the folder to `helix join`"
                )
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.acquire_lock("home"):
                yield
        except OSError as error:
            raise StorageError(f"cannot create a store in {self.path} ({error.strerror}); check the path") from None

    @contextmanager
    def _create_store_files(
        self, recovery: RecoveryKey, environment: RuntimeEnvironment, *, retain_recovery_key: bool
    ) -> Iterator[EventLog]:
        """Yield an empty log with new device keys. Unless the block raises, save the keys and write home.json."""
        # A crash before home.json is written leaves no store. After it, `_install_new_log` completes the store.
        keys, keystore = KeySet(environment.random(32)), choose_keystore()
        delete_database(self._new_log_file)
        log = EventLog(self._new_log_file, recovery.store_id, keys, environment)
        try:
            yield log
            log.db.close()
            secrets = DeviceSecrets(keys.seed, recovery.seed if retain_recovery_key else None)
            save_secrets(keystore, keys.id.hex(), secrets)
        except BaseException:
            log.db.close()
            with suppress(OSError):
                delete_database(self._new_log_file)
            raise
        sealed_seed = wrap_secret(keys.seed, recovery.box_public_key, environment.random)
        self._write_identity(HomeIdentity(HOME_FORMAT_VERSION, recovery.store_id, keys.id, keystore, sealed_seed))

    def _install_new_log(self) -> None:
        """Rename log.new.db to log.db, unless that exists."""
        self.read_identity()
        if self.log_file.exists():
            return
        if not self._new_log_file.exists():
            raise Damaged(f"{self.log_file} is missing; restore it, or run `helix doctor` to repair it from a folder")
        self._new_log_file.replace(self.log_file)
        self._write_identity(self.read_identity())  # fsyncs the directory, so the new name is durable

    def _write_identity(self, identity: HomeIdentity) -> None:
        write_file_atomically(self.identity_file, msgspec.json.format(msgspec.json.encode(identity)) + b"\n")

    def read_secrets(self, identity: HomeIdentity | None = None) -> DeviceSecrets:
        """Return this device's secrets from its keystore."""
        identity = identity or self.read_identity()
        return load_secrets(identity.keystore, identity.device.hex())

    def get_recovery_key(self) -> RecoveryKey:
        """Return the recovery key. Raise `KeyMissing` if this device does not store it."""
        if (seed := self.read_secrets().recovery) is None:
            raise KeyMissing("this device does not store the recovery key; use the copy that you saved")
        return RecoveryKey(seed)

    def delete_recovery_key(self) -> None:
        """Delete this device's copy of the recovery key, so that a stolen device cannot enroll or revoke devices."""
        identity = self.read_identity()
        save_secrets(identity.keystore, identity.device.hex(), DeviceSecrets(self.read_secrets(identity).device))

    def recover_keys(self, recovery: RecoveryKey) -> None:
        """Decrypt this device's seed with `recovery` and save it to a keystore. Raise `WrongKey` if that fails."""
        identity = self.read_identity()
        if (seed := unwrap_secret(identity.sealed_seed, recovery.box_private_key)) is None:
            raise WrongKey("that recovery key belongs to another store; use the one that was saved for this home")
        identity.keystore = choose_keystore()
        save_secrets(identity.keystore, identity.device.hex(), DeviceSecrets(seed))
        self._write_identity(identity)

    def delete_keys(self) -> None:
        """Remove this device's secrets from the keystore, before its home is deleted."""
        identity = self.read_identity()
        delete_secrets(identity.keystore, identity.device.hex())
