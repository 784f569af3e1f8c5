"""Export of a store's events to a .dna archive, and import from one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from helix.events.errors import InvalidInput
from helix.events.event import MEMBERSHIP_KINDS
from helix.events.open_files import open_file
from helix.events.progress import ProgressCallback
from helix.events.store.log import EventLog
from helix.maintenance.runner import run_post_pull_tasks, run_query
from helix.replication.sync import SyncReport, embed_received_chunks
from helix.storage.workspace import Workspace
from helix.sync.archive import ArchiveReader, write_archive
from helix.sync.ingest import PackIngester
from helix.sync.packs import decode_pack
from helix.sync.push import iter_frames


@dataclass(frozen=True)
class ArchiveImportResult:
    """The counts of an archive import: new `events`, memories `added`, and events `refused` as invalid."""

    events: int
    added: int
    refused: int


def write_log_archive(log: EventLog, file: BinaryIO) -> int:
    """Write every event of `log` to `file`, membership events first, and return the event count."""
    while True:
        with log.db.read_transaction():
            end_position = log.get_end_position()
            membership_ids = (event.id for event in log.get_events_by_kind(*MEMBERSHIP_KINDS))
            membership_positions = sorted(log.get_positions(membership_ids).values())
        other_positions = sorted(set(range(1, end_position.position + 1)).difference(membership_positions))
        event_count = write_archive(file, log.store_id, iter_frames(log, membership_positions + other_positions))
        if log.get_end_position().change_sequence == end_position.change_sequence:
            return event_count
        # After a concurrent erasure, the file could contain the erased body or lack its tombstone, so start again.
        file.seek(0)
        file.truncate()


@contextmanager
def open_archive(path: Path) -> Iterator[ArchiveReader]:
    """Yield a reader of the archive at `path`. Raise `InvalidInput` if the file cannot be read."""
    try:
        with open_file(path) as file:
            yield ArchiveReader(file)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read ({error.strerror}); check the path") from None


def ingest_archive(log: EventLog, path: Path, progress: ProgressCallback | None = None) -> tuple[int, int]:
    """Append the events of the archive at `path` to `log`, and return the counts of added and refused events.

    The whole file is read first, so a corrupt archive changes nothing.
    """
    with open_archive(path) as archive:
        if archive.store_id != log.store_id:
            raise InvalidInput("the .dna file belongs to another store; restore it with `helix join FILE.dna`")
        pack_count = sum(1 for _ in archive.iter_packs())
    ingester, refused_count = PackIngester(log), 0
    with open_archive(path) as archive:
        for pack_bytes in archive.iter_packs():
            ingester.ingest_membership_events(pack_bytes)
    with open_archive(path) as archive:
        for pack_number, pack_bytes in enumerate(archive.iter_packs(), 1):
            pack = decode_pack(pack_bytes)
            [result] = ingester.ingest_packs([pack.frames])
            refused_count += (
                len(pack.damage) + result.invalid_event_count + result.corrupt_body_count + len(result.pending_frames)
            )
            if progress:
                progress(pack_number, pack_count)
    return ingester.added_count, refused_count


def import_archive(workspace: Workspace, path: Path, progress: ProgressCallback | None = None) -> ArchiveImportResult:
    """Merge this store's archive at `path`. Like any union of events, it restores nothing that was removed."""
    storage = workspace.storage

    def count_visible_memories() -> int:
        with storage.read_transaction():
            return storage.index.states.count_by_status().get("active", 0)

    initial_count = run_query(workspace, count_visible_memories)
    event_count, refused_count = ingest_archive(storage.log, path, progress)
    run_post_pull_tasks(workspace)
    embed_received_chunks(workspace, SyncReport(), progress)
    added_count = max(0, run_query(workspace, count_visible_memories) - initial_count)
    return ArchiveImportResult(event_count, added_count, refused_count)
