"""Pulling events from folders into the log.

A pull is a set union: it trusts signatures and not file names, and a file's absence deletes nothing from the log.
"""

from collections.abc import Sequence

from helix.events.errors import UpgradeNeeded
from helix.events.progress import ProgressCallback
from helix.events.store.log import EventLog
from helix.sync.ingest import MAX_BATCH_BYTES, MAX_BATCH_EVENT_COUNT, PackIngester, PackIngestResult
from helix.sync.packs import MAX_PACK_BYTES, Pack, decode_pack, parse_pack_id, read_pack_summary
from helix.sync.session import SyncProblem, SyncSession, describe_os_error
from helix.sync.state import FileRecord

# Ingestion takes two passes: membership events, then all events. Packs that exceed this cache are read twice.
_MAX_CACHED_BYTES = 256 << 20


def pull_events(log: EventLog, sessions: Sequence[SyncSession], progress: ProgressCallback | None = None) -> int:
    """Ingest the new and changed files of `sessions`. Return the number of events and missing bodies added to `log`."""
    ingester = PackIngester(log)
    changed_files = [
        (session, name)
        for session in sessions
        for name, entry in session.listing.items()
        if (record := session.folder_state.files.get(name)) is None
        or record.entry != entry
        or record.state == "unreadable"
    ]
    _ingest_files(ingester, changed_files, progress)
    for session in sessions:
        if removed_files := [file for file in session.folder_state.files.values() if _is_file_removed(session, file)]:
            with session.folder_state.db.write_transaction():
                for file in removed_files:
                    session.folder_state.remove_file(file.name)
    if pending_files := [
        (session, file)
        for session in sessions
        for file in session.folder_state.files.values()
        if file.pending_event_count
    ]:
        generation = _get_ingest_generation(log)
        _ingest_files(
            ingester,
            [(session, file.name) for session, file in pending_files if file.ingest_generation != generation],
            None,
        )
    return ingester.added_count


def _is_file_removed(session: SyncSession, file: FileRecord) -> bool:
    return file.name not in session.listing and file.state != "marker"


def _get_ingest_generation(log: EventLog) -> tuple[int, int]:
    """Return a value that changes whenever a pending event may have become admissible or had its body erased."""
    return len(log.members.enrolled), log.get_end_position().change_sequence


def _ingest_files(
    ingester: PackIngester, files: list[tuple[SyncSession, str]], progress: ProgressCallback | None
) -> None:
    """Ingest the membership events of all `files`, then all their events in batches."""
    packs: list[tuple[SyncSession, str, bytes | None]] = []
    read_bytes = 0
    # Read previously unreadable files last: they may time out again.
    for session, name in sorted(files, key=lambda pair: _has_failed_read(*pair)):
        if (data := _read_pack_file(session, name)) is not None:
            ingester.ingest_membership_events(data)
            read_bytes += len(data)
            packs.append((session, name, data if read_bytes <= _MAX_CACHED_BYTES else None))

    batch: list[tuple[SyncSession, str, Pack]] = []
    event_count = batch_bytes = 0
    pack_count = len(packs)
    packs.reverse()
    while packs:
        session, name, data = packs.pop()
        if data is not None or (data := _read_pack_file(session, name)) is not None:
            pack = decode_pack(data)
            # Every header contains the store id, so a file without it contains none of this store's events.
            if ingester.log.store_id not in data:
                pack.damage = [damage._replace(opaque=False) for damage in pack.damage]
            batch.append((session, name, pack))
            event_count, batch_bytes = event_count + len(pack.frames), batch_bytes + len(data)
        if not packs or event_count >= MAX_BATCH_EVENT_COUNT or batch_bytes >= MAX_BATCH_BYTES:
            _ingest_batch(ingester, batch)
            batch, event_count, batch_bytes = [], 0, 0
            if progress:
                progress(pack_count - len(packs), pack_count)


def _has_failed_read(session: SyncSession, name: str) -> bool:
    return name in session.folder_state.files and session.folder_state.files[name].state == "unreadable"


def _read_pack_file(session: SyncSession, name: str) -> bytes | None:
    """Return the content of `name` if it is this store's pack, even if damaged. Otherwise record it and return None."""
    file = FileRecord(name, session.listing[name], "foreign")
    try:
        if file.entry.size > MAX_PACK_BYTES or len(data := session.folder.read(name)) > MAX_PACK_BYTES:
            file.problem = f"larger than the pack size limit of {MAX_PACK_BYTES >> 20} MiB, so it is ignored"
        elif (summary := read_pack_summary(data)) is None and parse_pack_id(name) is None:
            file.problem = "not a pack, so it is ignored"
        elif summary and summary.store_id != session.log.store_id:
            file.problem = "a pack of another store, so it is ignored"
        else:
            return data
    except FileNotFoundError:
        file.state = "unreadable"  # another device compacted the folder after it was listed
    except OSError as error:
        file.state, file.problem = "unreadable", f"cannot be read ({describe_os_error(error)}); each sync retries it"
    except UpgradeNeeded:
        file.problem = "a pack of a newer format; upgrade Helix"
    _record_file(session, file, {})
    return None


def _ingest_batch(ingester: PackIngester, batch: list[tuple[SyncSession, str, Pack]]) -> None:
    """Ingest the packs in `batch` in one transaction, and record each file in sync.db."""
    if not batch:
        return
    generation = _get_ingest_generation(ingester.log)
    results = ingester.ingest_packs([pack.frames for _, _, pack in batch])
    with batch[0][0].folder_state.db.write_transaction():  # all sessions share one database
        for (session, name, pack), result in zip(batch, results, strict=True):
            file = _build_file_record(session, name, pack, result)
            file.ingest_generation = generation
            _record_file(session, file, result.body_states)


def _build_file_record(session: SyncSession, name: str, pack: Pack, result: PackIngestResult) -> FileRecord:
    """Return the record of the file `name`, with the state and problem that `pack` and `result` imply."""
    file = FileRecord(
        name,
        session.listing[name],
        "intact",
        pack_id=pack.summary.id if pack.summary else parse_pack_id(name) or b"",
        event_count=len(pack.frames),
        pending_event_count=len({frame.id for frame in result.pending_frames}),
        has_opaque_bytes=bool(result.invalid_event_count) or any(damage.opaque for damage in pack.damage),
        is_stale=result.has_erased_body,
    )
    if pack.damage or result.corrupt_body_count:
        file.state = "damaged"
        file.problem = f"damaged: {pack.damage[0].reason if pack.damage else 'a body does not match its header'}"
    elif result.invalid_event_count:
        file.state, file.problem = "damaged", "forged or damaged: an event's signature is invalid"
    elif result.has_newer_format:
        file.problem = "contains events of a newer format; upgrade Helix"
    elif result.pending_frames:
        file.problem = "contains events of a device that is not enrolled; they are pending until its enrolment arrives"
    if file.state == "damaged" and not pack.damage and not result.invalid_event_count:
        file.expected_positions = sorted(result.body_states)
    if name.lower().endswith(".tmp"):
        file.state = "unfinished"
    return file


def _record_file(session: SyncSession, file: FileRecord, body_states: dict[int, int]) -> None:
    """Save `file` and its `body_states` in sync.db, and report its problem unless it was already reported."""
    folder_state = session.folder_state
    previous = folder_state.files.get(file.name)
    if file.name.lower().endswith(".tmp"):
        file.problem = ""
    if file.problem and (previous is None or previous.problem != file.problem):
        session.problems.append(SyncProblem(session.folder.location, file.name, file.problem))
    file.first_seen_time = (
        previous.first_seen_time if previous and previous.entry == file.entry else session.log.environment.clock()
    )
    if file.state == "damaged" and not file.expected_positions:
        # The pack's full event list may be known from its record before the damage, or from a copy's record.
        for other in folder_state.files.values():
            if (
                other.pack_id == file.pack_id
                and not other.pending_event_count
                and (other.expected_positions or other.state == "intact")
            ):
                file.expected_positions = other.expected_positions or list(folder_state.get_body_states(other))
                break
        if file.pending_event_count or not body_states.keys() <= set(file.expected_positions):
            file.expected_positions = []  # the file has that pack's name, but different events
    folder_state.put_file(file, body_states)
