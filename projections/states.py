"""The status, fingerprint and pending maintenance tasks of every memory, visible or not."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b

import apsw
from msgspec import Struct

from helix.events.bodies import Content


class StateRecord(Struct, gc=False):
    """The indexed state of one memory."""

    memory_id: bytes
    status: str
    fingerprint: bytes  # the memory's contribution to the store's digest
    duplicate_key: int | None
    row_stamp: int | None  # changes whenever the memory's row must be replaced; None unless the memory is visible
    row_number: int | None  # None unless the memory is visible
    pending_tasks: list[tuple[str, float]]  # see `MemoryReader.compute_pending_tasks`


def compute_duplicate_key(content: Content) -> int | None:
    """Return a hash of the scope, audience and text, or None for a turn of a thread, which is never a duplicate."""
    if content.thread is not None:
        return None
    key_text = "\0".join((content.scope, *content.audience, "", content.text.strip()))
    return int.from_bytes(blake2b(key_text.encode(), digest_size=8).digest(), signed=True)


class StateTable:
    """The `states` and `pending_tasks` tables. Call all methods inside a transaction of the index."""

    SCHEMA = """
    CREATE TABLE states (
        memory BLOB PRIMARY KEY, status TEXT NOT NULL, fingerprint BLOB NOT NULL,
        duplicate_key INTEGER, row_stamp INTEGER, row INTEGER
    ) WITHOUT ROWID;
    CREATE INDEX states_by_duplicate_key ON states (duplicate_key) WHERE duplicate_key IS NOT NULL;
    CREATE TABLE pending_tasks (
        memory BLOB, task TEXT, due_time REAL NOT NULL, PRIMARY KEY (memory, task)
    ) WITHOUT ROWID;
    CREATE INDEX pending_tasks_by_due_time ON pending_tasks (task, due_time);
    """

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def put_records(self, records: Sequence[StateRecord]) -> None:
        """Insert or replace the state and the pending tasks of each of `records`."""
        connection = self._connection
        state_rows = sorted(
            (state.memory_id, state.status, state.fingerprint, state.duplicate_key, state.row_stamp, state.row_number)
            for state in records
        )
        connection.executemany("INSERT OR REPLACE INTO states VALUES (?, ?, ?, ?, ?, ?)", state_rows)
        if connection.execute("SELECT 1 FROM pending_tasks LIMIT 1").get:
            memory_ids = ((state.memory_id,) for state in records)
            connection.executemany("DELETE FROM pending_tasks WHERE memory = ?", memory_ids)
        task_rows = [(state.memory_id, *task) for state in records for task in state.pending_tasks]
        connection.executemany("INSERT INTO pending_tasks VALUES (?, ?, ?)", task_rows)

    def get_rows_and_stamps(self, memory_ids: Iterable[bytes]) -> dict[bytes, tuple[int | None, int | None]]:
        """Return the row number and row stamp of each indexed memory in `memory_ids`. Both are None unless visible."""
        query = "SELECT memory, row, row_stamp FROM states WHERE memory = ?"
        results = self._connection.executemany(query, zip(memory_ids))
        return {memory_id: (row_number, row_stamp) for memory_id, row_number, row_stamp in results}

    def get_statuses(self, memory_ids: Iterable[bytes]) -> dict[bytes, str]:
        """Return the status of each indexed memory in `memory_ids`."""
        return dict(self._connection.executemany("SELECT memory, status FROM states WHERE memory = ?", zip(memory_ids)))

    def iter_ids_in_range(self, min_id: bytes, max_id: bytes) -> Iterator[bytes]:
        """Yield the indexed memory ids from `min_id` to `max_id`, inclusive."""
        query = "SELECT memory FROM states WHERE memory BETWEEN ? AND ?"
        return (memory_id for (memory_id,) in self._connection.execute(query, (min_id, max_id)))

    def get_ids_by_status(self, status: str) -> list[bytes]:
        """Return the ids of the memories that have `status`."""
        query = "SELECT memory FROM states WHERE status = ?"
        return [memory_id for (memory_id,) in self._connection.execute(query, (status,))]

    def get_ids_by_duplicate_key(self, duplicate_key: int) -> list[bytes]:
        """Return the ids of the memories, in any status, whose latest version has `duplicate_key`."""
        query = "SELECT memory FROM states WHERE duplicate_key = ?"
        return [memory_id for (memory_id,) in self._connection.execute(query, (duplicate_key,))]

    def get_ids_with_due_task(self, task: str, now: float = 0) -> list[bytes]:
        """Return the ids of the memories for which `task` is due at `now` (seconds), earliest first."""
        query = "SELECT memory FROM pending_tasks WHERE task = ? AND due_time <= ? ORDER BY due_time, memory"
        return [memory_id for (memory_id,) in self._connection.execute(query, (task, now))]

    def get_first_due_time(self, task: str) -> float | None:
        """Return the earliest time at which `task` is due for any memory, or None if it is not pending."""
        query = "SELECT min(due_time) FROM pending_tasks WHERE task = ?"
        due_time: float | None = self._connection.execute(query, (task,)).get
        return due_time

    def count_by_status(self) -> dict[str, int]:
        """Return the number of memories in each status."""
        return dict(self._connection.execute("SELECT status, count(*) FROM states GROUP BY status"))

    def iter_fingerprints(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the id and the fingerprint of each memory, in id order."""
        return iter(self._connection.execute("SELECT memory, fingerprint FROM states ORDER BY memory"))
