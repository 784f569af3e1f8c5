"""An encrypted SQLite file that several processes and threads share."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import apsw

from helix.events.errors import Damaged, StaleHandle, StorageError, Unwritable
from helix.events.open_files import DATABASE_SUFFIXES, get_file_id, register_database, unregister_database
from helix.events.store.fork_safety import close_inherited_databases, track_database, untrack_database
from helix.events.store.sqlite_errors import translate_sqlite_error

_BUSY_TIMEOUT_SECONDS = 120
_CHECKPOINT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.002
_UNLOCKED_VFS = f"multipleciphers-{'win32' if os.name == 'nt' else 'unix'}-none"


class MovedToMemory(Unwritable):
    """A write to a disposable database failed, and the database is now a copy in memory. Repeat the write."""


def check_cipher() -> None:
    """Raise `StorageError` if apsw cannot encrypt. Plain apsw has the same module name, but ignores the key."""
    if not hasattr(apsw, "mc_version"):
        raise StorageError("the installed apsw cannot encrypt; uninstall apsw, then reinstall apsw-sqlite3mc")


class Database:
    """A connection whose transactions take the thread lock and translate SQLite's errors into Helix errors.

    Run all SQL inside `read_transaction` or `write_transaction`. A corrupt file raises `corruption_error`. A `durable`
    database syncs on each commit, and raises rather than acknowledge a write that could be lost. Any other is
    disposable: when its file cannot be written, it continues as a private copy in memory. With `in_memory`, it starts
    as an empty database in memory.
    """

    def __init__(
        self,
        path: Path,
        key: bytes,
        *,
        durable: bool,
        lock: threading.RLock | None = None,
        corruption_error: type[Damaged] = Damaged,
        in_memory: bool = False,
    ) -> None:
        check_cipher()
        self.path, self.durable = path, durable
        self.lock = lock or threading.RLock()
        self.rollback_callbacks: list[Callable[[], None]] = []
        self.read_only_cause: str | None = None  # set if the file was opened without locks, for reading only
        self.in_memory = False
        self.is_inherited = False  # this process is a fork of the one that opened the file
        self._corruption_error = corruption_error
        self._busy_timeout_seconds: float = _BUSY_TIMEOUT_SECONDS
        self._wait_start_time = 0.0
        self._is_writing = self._is_closed = False
        self._cursors: list[weakref.ref[apsw.Cursor]] = []
        close_inherited_databases(path)
        try:
            if in_memory:
                self._connect_in_memory()
            else:
                self._connect_file(key)
        except Unwritable as error:
            self.read_only_cause = str(error)
            self._connect_read_only(key)
        self._file_identity, self._file_stamp = self._read_identity(), _read_file_stamp(path)
        track_database(self)
        if not self.in_memory:
            register_database(self, path)

    def _connect_file(self, key: bytes) -> None:
        """Open or create the file in WAL mode, accessible to its owner only."""
        # SQLite would create WAL files with the same read-only mode, which then block writes after a chmod.
        if not os.access(self.path, os.W_OK) and self.path.exists() and get_file_id(f"{self.path}-shm") is None:
            raise self._translate_error(apsw.ReadOnlyError())
        with self._open_connection(key, "mode=rwc"):
            with suppress(OSError):  # SQLite gives the WAL the same mode; FAT and some shares have no modes
                if (mode := self.path.stat().st_mode) & 0o077:
                    self.path.chmod(mode & 0o600)
            self.connection.pragma("page_size", 8192)
            for attempt in range(1, 500):
                try:
                    self.connection.pragma("journal_mode", "wal")
                    break
                except apsw.BusyError:  # SQLite calls no busy handler when two processes switch a new file at once
                    time.sleep(_POLL_INTERVAL_SECONDS * attempt**0.5)

    def _connect_read_only(self, key: bytes) -> None:
        """Open a file whose WAL index cannot be created. That takes no locks, so `is_replaced` detects writes."""
        has_wal = bool(_read_file_stamp(f"{self.path}-wal"))
        try:
            with self._open_connection(key, f"mode=ro&vfs={_UNLOCKED_VFS}" if has_wal else "mode=ro&immutable=1"):
                self.connection.pragma("locking_mode", "exclusive")  # keeps the WAL index in this process's memory
                self.connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        except Unwritable:
            if self.durable:
                raise
            self._connect_in_memory()

    def _connect_in_memory(self) -> None:
        self.connection = apsw.Connection(":memory:")
        self.connection.cursor_factory, self.in_memory = self._create_cursor, True
        self.connection.pragma("temp_store", "memory")

    @contextmanager
    def _open_connection(self, key: bytes, parameters: str) -> Iterator[None]:
        """Open `self.connection` with `key`, run the block before the first read, and close it on failure."""
        with self._translate_sqlite_errors():
            # A URI carries the path's bytes, which need not be UTF-8.
            flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI
            self.connection = apsw.Connection(f"file:{quote(bytes(self.path), safe='')}?{parameters}", flags)
            try:
                self.connection.cursor_factory = self._create_cursor
                self.connection.set_busy_handler(self._handle_busy)
                self.connection.pragma("cipher", "aegis")
                self.connection.pragma("key", f"raw:{key.hex()}")
                yield
                self.connection.execute(
                    f"PRAGMA synchronous = {'full' if self.durable else 'normal'}; PRAGMA fullfsync = on;"
                    "PRAGMA secure_delete = on; PRAGMA temp_store = memory; PRAGMA cache_size = -32768;"
                    "PRAGMA journal_size_limit = 16777216; PRAGMA user_version"
                ).fetchall()
            except BaseException:
                self.connection.close()
                raise

    def _read_identity(self) -> tuple[object, object]:
        """Return values that change when the file or its WAL is replaced or, after a read-only open, modified."""
        if self.read_only_cause:
            return _read_file_stamp(self.path), _read_file_stamp(f"{self.path}-wal")
        return get_file_id(self.path), get_file_id(f"{self.path}-wal")

    def is_replaced(self) -> bool:
        """Return whether the path no longer refers to the files that this connection has open."""
        return not (self.in_memory or self._is_closed) and self._read_identity() != self._file_identity

    def check_process(self) -> None:
        """Raise `StaleHandle` in a forked child, which has none of the connection's file locks."""
        if self.is_inherited:
            raise StaleHandle("this store was opened before a fork; call Helix.open in the child process")

    def check_current(self) -> None:
        """Raise `StaleHandle` if the connection was inherited through a fork or its files were replaced."""
        self.check_process()
        if self.is_replaced():
            change = "changed after a read-only open" if self.read_only_cause else "was replaced while it was open"
            raise StaleHandle(f"{self.path} {change}; open the store again")

    def _prepare_write(self) -> None:
        """Raise if a durable write could be lost. Move a read-only disposable database to memory."""
        if not self.durable:
            if self.read_only_cause and not self.in_memory:
                self._move_to_memory()
            return
        self.check_current()
        if self.read_only_cause:
            raise Unwritable(f"{self.read_only_cause}, then open the store again")
        # A backup that is copied over the file keeps its inode, and SQLite would keep using the cached pages.
        previous_stamp, self._file_stamp = self._file_stamp, _read_file_stamp(self.path)
        if self._file_stamp != previous_stamp:
            self.connection.release_memory()
            if (
                self._file_stamp[:1] < previous_stamp[:1]
                and self.connection.execute("PRAGMA quick_check(1)").get != "ok"
            ):
                self._file_stamp = previous_stamp
                raise apsw.CorruptError

    def _move_to_memory(self) -> None:
        """Close the file of a disposable database and continue on a copy in memory."""
        pages = bytearray(self.connection.serialize("main") or b"")
        if pages:
            pages[18:20] = b"\1\1"  # the header's journal mode: a database in memory has no WAL
        self.connection.deserialize("main", pages)
        self.in_memory = True
        unregister_database(self)

    def _create_cursor(self, connection: apsw.Connection) -> apsw.Cursor:
        cursor = apsw.Cursor(connection)
        self._cursors.append(weakref.ref(cursor))
        return cursor

    def _close_cursors(self) -> None:
        # apsw 3.54 never frees a cursor that outlives another, and each one left open slows every later statement.
        cursors, self._cursors = self._cursors, []
        for reference in cursors:
            if (cursor := reference()) is not None:
                cursor.close(force=True)

    def _handle_busy(self, attempt_count: int) -> bool:
        """Sleep for one poll interval, and return whether SQLite should retry the lock."""
        # SQLite's own handler backs off to 100 ms, which lets a busy writer starve the others.
        if attempt_count == 0:
            self._wait_start_time = time.monotonic()
        time.sleep(_POLL_INTERVAL_SECONDS)
        return time.monotonic() - self._wait_start_time < self._busy_timeout_seconds

    def _translate_error(self, error: apsw.Error) -> Exception:
        return translate_sqlite_error(error, self.path, self._corruption_error)

    @contextmanager
    def _translate_sqlite_errors(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            raise self._translate_error(error) from None

    def read_transaction(self) -> AbstractContextManager[apsw.Connection]:
        """Return a context manager for a read snapshot. If a transaction is already open, it joins that one."""
        return _Transaction(self, is_write=False)

    def write_transaction(self) -> AbstractContextManager[apsw.Connection]:
        """Return a context manager that excludes other writers. If a write is already open, it joins that one."""
        return _Transaction(self, is_write=True)

    def ensure_schema(self, schema: str, version: int) -> None:
        """Create `schema` in an empty file. Close a file of another `version`, and raise the corruption error."""
        try:
            with self.read_transaction() as connection:
                stored_version = connection.pragma("user_version")
            while not stored_version:
                with suppress(MovedToMemory):
                    stored_version = self._create_schema(schema, version)
            if stored_version != version:
                raise self._corruption_error(
                    f"{self.path.name} was created by another version of Helix "
                    f"(schema version {stored_version}, expected {version})"
                )
        except BaseException:
            self.close()
            raise

    def _create_schema(self, schema: str, version: int) -> int:
        """Create `schema` unless another process just created one. Return the file's schema version."""
        with self.write_transaction() as connection:
            if not connection.pragma("user_version"):
                connection.execute(f"{schema}; PRAGMA user_version = {version}").fetchall()
            return int(connection.pragma("user_version"))

    def check_integrity(self) -> None:
        """Read every page, and raise the corruption error if one is corrupt."""
        with self.read_transaction() as connection:
            if connection.execute("PRAGMA quick_check(1)").get != "ok":
                raise apsw.CorruptError

    def acquire_exclusive_lock(self) -> None:
        """Lock out other processes until `close`, because their writes would be lost when the file is replaced."""
        with self.lock, self._translate_sqlite_errors():
            self.connection.set_busy_timeout(1000)
            try:
                self.connection.execute("PRAGMA locking_mode = exclusive; BEGIN EXCLUSIVE; COMMIT").fetchall()
            except apsw.BusyError:
                raise StorageError(
                    "another process has this home open; close your agents and `helix sync --watch`, then try again"
                ) from None

    def compact_file(self) -> bool:
        """Rewrite the file and truncate its WAL, so that no page contains deleted data.

        Return False if a reader prevents the truncation. The caller must have acquired `lock`; this method does not, so
        that two databases can be compacted on two threads.
        """
        with self._translate_sqlite_errors():
            try:
                self.connection.execute("VACUUM")
            except apsw.FullError, apsw.IOError:
                with suppress(apsw.Error):
                    self._truncate_wal()  # the partial copy would keep the disk full
                raise
            return self._truncate_wal()

    def _truncate_wal(self) -> bool:
        """Checkpoint and truncate the WAL. Return False if that is still blocked after the checkpoint timeout."""
        deadline = time.monotonic() + _CHECKPOINT_TIMEOUT_SECONDS
        self._busy_timeout_seconds = _CHECKPOINT_TIMEOUT_SECONDS
        try:
            while time.monotonic() < deadline:
                try:
                    self.connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
                except apsw.BusyError:  # raised immediately while another process is checkpointing
                    time.sleep(_POLL_INTERVAL_SECONDS)
                else:
                    self.connection.release_memory()
                    self._file_stamp = _read_file_stamp(self.path)
                    return True
            return False
        finally:
            self._busy_timeout_seconds = _BUSY_TIMEOUT_SECONDS

    def set_busy_timeout(self, timeout_seconds: float) -> None:
        """Set how long a transaction waits for another process before it raises `DatabaseBusy`."""
        self._busy_timeout_seconds = timeout_seconds

    def get_used_bytes(self) -> int:
        """Return the size of the pages in use, which is what `compact_file` writes to the WAL."""
        with self.read_transaction() as connection:
            return int(
                (connection.pragma("page_count") - connection.pragma("freelist_count"))
                * int(connection.pragma("page_size"))
            )

    def close(self) -> None:
        """Close the connection. A forked child leaves it open if the parent was using it at the fork."""
        if not self.lock.acquire(blocking=not self.is_inherited):
            return
        try:
            if self._is_closed or (self.is_inherited and self.connection.in_transaction):
                return  # a rollback would change the WAL index, which the child shares with the parent
            if self.is_inherited or self.is_replaced():
                # The checkpoint would write outdated pages, and then delete a WAL that another connection uses.
                self.connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            self.connection.close(force=True)
            self._is_closed = True
            untrack_database(self)
            unregister_database(self)
        finally:
            self.lock.release()


class _Transaction:
    """A reentrant transaction. It is a class because a generator-based context manager is several times slower."""

    __slots__ = ("_db", "_is_outermost", "_is_write")

    def __init__(self, db: Database, *, is_write: bool) -> None:
        self._db, self._is_write, self._is_outermost = db, is_write, False

    def __enter__(self) -> apsw.Connection:
        db = self._db
        db.check_process()  # before locking: the thread that owns the lock may not exist in a forked child
        db.lock.acquire()
        try:
            if db.connection.in_transaction:
                assert db._is_writing or not self._is_write, "a write cannot start inside a read"
            else:
                if self._is_write:
                    db._prepare_write()
                self._is_outermost, db._is_writing = True, self._is_write
                db.connection.execute("BEGIN IMMEDIATE" if self._is_write else "BEGIN")
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return db.connection

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._is_outermost:
                self._commit_or_rollback(error is None)
            if isinstance(error, apsw.Error):
                raise error
            if error is None and self._is_outermost and self._is_write and self._db.durable:
                self._db.check_current()  # the files may have been replaced during the transaction
        except apsw.Error as sqlite_error:
            raise self._translate_error(sqlite_error) from None
        finally:
            self._db.lock.release()

    def _translate_error(self, sqlite_error: apsw.Error) -> BaseException:
        """Return the Helix error for `sqlite_error`. After a failed write, move a disposable database to memory."""
        db = self._db
        error = db._translate_error(sqlite_error)
        if (
            isinstance(error, Unwritable)
            and self._is_write
            and not (db.durable or db.in_memory or db.connection.in_transaction)
        ):
            with db._translate_sqlite_errors():
                db._move_to_memory()
            return MovedToMemory(str(error))
        return error

    def _commit_or_rollback(self, succeeded: bool) -> None:
        db, committed = self._db, False
        try:
            db._close_cursors()
            if succeeded:
                db.connection.execute("COMMIT")
                committed = True
        finally:
            if not committed:
                for callback in db.rollback_callbacks if self._is_write else ():
                    callback()
                if db.connection.in_transaction:
                    db.connection.execute("ROLLBACK")


def _read_file_stamp(path: str | Path) -> tuple[int, ...]:
    """Return the size, modification time and inode of a file, or an empty tuple if it is absent or empty."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ()
    return (status.st_size, status.st_mtime_ns, status.st_ino) if status.st_size else ()


def delete_database(path: Path) -> None:
    """Delete the database at `path`, its WAL and its WAL index."""
    for suffix in reversed(DATABASE_SUFFIXES):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
