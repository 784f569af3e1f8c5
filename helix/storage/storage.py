"""The open databases of a home, and the transactions that span them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from helix.events.event import format_device_id
from helix.events.store.log import EventLog, RuntimeEnvironment
from helix.events.store.vault import Vault
from helix.events.store.writer import EventWriter, open_event_writer
from helix.projections.index import CorruptIndexError, Index
from helix.projections.reader import MemoryReader
from helix.storage.home import Home

if TYPE_CHECKING:
    from helix.storage.linked_folders import LinkedFolders

# A longer backlog is indexed before taking the log's write lock, for which every other writer waits.
_MAX_LOCKED_BACKLOG_EVENT_COUNT = 1024


class Storage:
    """The log, the index and the vault of one home.

    Threads can share it. Both transactions hold `lock`, so run models outside them.
    """

    def __init__(self, home: Home, environment: RuntimeEnvironment, *, create: bool = True) -> None:
        self.home, self.environment = home, environment
        self.log: EventLog = home.open_log(environment, create=create)
        try:
            self.index = Index(home.index_file, self.log)
        except BaseException:
            self.log.db.close()
            raise
        self.device_id = format_device_id(self.log.keys.id)
        self.lock = self.log.db.lock
        self.vault = Vault(self.log)
        self._in_transaction = False

    @contextmanager
    def read_transaction(self) -> Iterator[MemoryReader]:
        """Yield a reader on one snapshot of the log and of an up-to-date index, so nothing erased is served.

        Inside another transaction, it joins that one.
        """
        self.log.db.check_process()
        with self.lock, ExitStack() as transaction:
            if not self._in_transaction:
                self._begin_read(transaction)
                self._track_transaction(transaction)
            else:  # a nested transaction still translates SQLite's errors for the block
                transaction.enter_context(self.index.db.read_transaction())
            yield MemoryReader(self.log)

    @contextmanager
    def write_transaction(self) -> Iterator[tuple[EventWriter, MemoryReader]]:
        """Yield the writer of one durable transaction and a reader on its initial state, then update the index."""
        self.log.db.check_process()
        with self.lock:
            assert not self._in_transaction, "a write cannot start inside another transaction"
            with ExitStack() as transaction:
                writer = self._begin_write(transaction)
                self._track_transaction(transaction)
                start_position = self.log.get_end_position()
                yield writer, MemoryReader(self.log)
                writer.flush_events()
                has_log_changed = self.log.get_end_position() != start_position
            if has_log_changed:
                self.index.apply_committed_events()

    def _begin_read(self, transaction: ExitStack) -> None:
        self.log.db.check_current()
        transaction.enter_context(self.log.db.read_transaction())
        transaction.enter_context(self.index.db.read_transaction())
        if not self.index.is_up_to_date():
            with suppress(CorruptIndexError):  # the update below resets a corrupt index
                transaction.close()
            self.index.apply_pending_events()
            transaction.enter_context(self.log.db.read_transaction())
            transaction.enter_context(self.index.db.read_transaction())

    def _begin_write(self, transaction: ExitStack) -> EventWriter:
        writer = transaction.enter_context(open_event_writer(self.log))
        with suppress(CorruptIndexError), ExitStack() as index_snapshot:
            index_snapshot.enter_context(self.index.db.read_transaction())
            if self.index.is_up_to_date():
                transaction.push(index_snapshot.pop_all())
                return writer
        if self.index.db.is_replaced() or not 0 <= self.index.count_pending_events() <= _MAX_LOCKED_BACKLOG_EVENT_COUNT:
            transaction.close()
            self.index.apply_pending_events()
            writer = transaction.enter_context(open_event_writer(self.log))
        self.index.apply_pending_events()
        transaction.enter_context(self.index.db.read_transaction())
        return writer

    def _track_transaction(self, transaction: ExitStack) -> None:
        """Finish opening the outermost transaction, and make nested reads join it until it ends."""
        self.log.check_kinds_supported()
        self.index.evict_deleted_rows()
        self._in_transaction = True
        transaction.callback(setattr, self, "_in_transaction", False)

    @property
    def is_revoked(self) -> bool:
        """Whether this device knows that it was revoked. It then reads and applies tombstones, but writes nothing."""
        return self.log.keys.id in self.log.members.revoked

    @cached_property
    def links(self) -> LinkedFolders:
        """The linked sync folders."""
        from helix.storage.linked_folders import LinkedFolders

        return LinkedFolders(self.home, self.log)

    def close(self) -> None:
        """Close the databases."""
        if "links" in vars(self):
            self.links.close()
        self.index.close()
        self.log.db.close()
