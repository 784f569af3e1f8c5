"""Pushing to a folder: publish the events that it lacks, and replace packs that are damaged or differ from the log."""

import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, count

from helix.events.errors import UpgradeNeeded
from helix.events.store.log import EventLog
from helix.sync.ingest import PackIngester
from helix.sync.packs import (
    MAX_PACK_BYTES,
    PREAMBLE_BYTES,
    Frame,
    compute_pack_id,
    decode_pack,
    encode_pack,
    format_pack_name,
    split_into_packs,
)
from helix.sync.session import SyncSession
from helix.sync.state import BODY_ABSENT, BODY_INTACT, FileRecord

_POSITION_BATCH_SIZE = 4096
_FRAME_BATCH_SIZE = 32  # small, because one body can be several megabytes


def iter_frames(log: EventLog, positions: Sequence[int]) -> Iterator[Frame]:
    """Yield the frame of the event at each of `positions`. No transaction stays open between frames."""
    for batch in batched(positions, _FRAME_BATCH_SIZE, strict=False):
        yield from map(Frame._make, log.get_raw_events(batch))


def push_events(session: SyncSession, *, replace: bool) -> None:
    """Update the session's folder to match the log. Without `replace`, only add packs.

    A failed write does not block the others: the first `OSError` is raised at the end.
    """
    log, folder_state = session.log, session.folder_state
    errors: list[OSError] = []
    if replace:
        repairable_files = [file for file in session.get_files_by_state("damaged") if file.expected_positions]
        errors += apply_to_files(session, repairable_files, replace_pack)
    log_end = log.get_end_position()
    positions = folder_state.get_dirty_positions().union(
        range(folder_state.position + 1, log_end.position + 1),
        (position for _, position in log.get_changes(folder_state.change_sequence)),
    )
    try:
        missing_events, missing_bodies = _compare_with_log(
            session, sorted(position for position in positions if position <= log_end.position)
        )
        # Publish first, so that a tombstone reaches the folder before the body that it covers is removed.
        publish_events(session, missing_events)
    except OSError as error:
        errors.append(error)
        missing_bodies = None
    if replace:
        stale_files = [file for file in session.get_files_by_state("intact", "damaged", "unfinished") if file.is_stale]
        errors += apply_to_files(session, stale_files, replace_pack)
    if missing_bodies is not None and positions:
        # Replacing the stale files may already have restored some of these bodies.
        copies = folder_state.get_files_by_position(missing_bodies)
        publish_events(
            session, [position for position in missing_bodies if not _has_intact_body(copies.get(position, []))]
        )
        folder_state.mark_synced(log_end)
    if errors:
        raise errors[0]


def _has_intact_body(copies: Iterable[tuple[FileRecord, int]]) -> bool:
    """Return whether any of an event's `copies`, as (file, body state), has the intact body in a finished file."""
    return any(body_state == BODY_INTACT and file.state != "unfinished" for file, body_state in copies)


def _compare_with_log(session: SyncSession, positions: list[int]) -> tuple[list[int], list[int]]:
    """Return the `positions` whose event the folder lacks, and those for which it lacks only the body.

    Also set `is_stale` and `has_overlap` on the files that contain these events.
    """
    missing_events, missing_bodies = [], []
    flagged_files: dict[str, FileRecord] = {}
    for batch in batched(positions, _POSITION_BATCH_SIZE, strict=False):
        copies_by_position = session.folder_state.get_files_by_position(batch)
        for position, log_has_body, is_erased in session.log.get_body_states(batch):
            copies = copies_by_position.get(position, [])
            published_copy_count = 0
            for file, body_state in copies:
                published_copy_count += file.state != "unfinished"  # sync clients do not transfer temporary files
                if (is_erased and body_state != BODY_ABSENT) or (
                    log_has_body and body_state == BODY_ABSENT and file.state == "intact"
                ):
                    file.is_stale, flagged_files[file.name] = True, file
                if len(copies) > 1:
                    file.has_overlap, flagged_files[file.name] = True, file
            if not published_copy_count:
                missing_events.append(position)
            elif log_has_body and not _has_intact_body(copies):
                missing_bodies.append(position)
    session.folder_state.update_files(flagged_files.values())
    return missing_events, missing_bodies


def publish_events(session: SyncSession, positions: Sequence[int]) -> None:
    """Write the events at `positions` as new packs."""
    offset = 0
    for frames in split_into_packs(iter_frames(session.log, positions)):
        write_pack(session, positions[offset : offset + len(frames)], frames)
        offset += len(frames)
        session.published_count += len(frames)


def write_pack(
    session: SyncSession, positions: Sequence[int], frames: Sequence[Frame], old_file: FileRecord | None = None
) -> FileRecord:
    """Write `frames` as one pack, overwriting `old_file` if there is one, and return its record.

    `positions` are the log positions of the leading frames. The remaining frames are pending events.
    """
    pack_id = compute_pack_id(frame.id for frame in frames)
    name = old_file.name if old_file else _choose_pack_name(session, pack_id)
    entry = session.write_file(name, encode_pack(session.log.store_id, frames))
    file = FileRecord(
        name,
        entry,
        "intact",
        pack_id=pack_id,
        event_count=len(frames),
        first_seen_time=session.log.environment.clock(),
        has_overlap=True,
    )
    file.pending_event_count = len(frames) - len(positions)
    if old_file and old_file.state == "intact":
        file.problem = old_file.problem
    body_states = {
        position: BODY_ABSENT if frame.body is None else BODY_INTACT
        for position, frame in zip(positions, frames, strict=False)
    }
    replaced_file = session.folder_state.files.get(name)
    with session.folder_state.db.write_transaction():
        if replaced_file and replaced_file.state != "intact":
            session.folder_state.mark_events_dirty(replaced_file)
        session.folder_state.put_file(file, body_states, mark_dirty=False)
    return file


def _choose_pack_name(session: SyncSession, pack_id: bytes) -> str:
    """Return the canonical name for `pack_id`, or a numbered variant if overwriting that file would lose data."""
    names = (f"{pack_id.hex()}.{number}.pack" if number else format_pack_name(pack_id) for number in count())
    return next(
        name
        for name in names
        if (existing := session.folder_state.files.get(name)) is None
        or existing.state == "unreadable"
        or (existing.pack_id == pack_id and not existing.pending_event_count)
    )


def apply_to_files(
    session: SyncSession, files: Iterable[FileRecord], operation: Callable[[SyncSession, FileRecord], None]
) -> list[OSError]:
    """Call `operation` on each of `files` that has not been replaced in the meantime, and return the errors."""
    errors = []
    for file in files:
        try:
            if session.folder_state.files.get(file.name) is file:
                operation(session, file)
        except OSError as error:
            errors.append(error)
    return errors


def replace_pack(session: SyncSession, file: FileRecord) -> None:
    """Rewrite `file` from the log, preserving its pending events.

    A temporary file, or a damaged pack whose full event list is unknown, is deleted instead, after its intact events
    have been written to other packs.
    """
    folder_state = session.folder_state
    pending_frames, body_states = _read_pending_frames(session, file), folder_state.get_body_states(file)
    if file.state == "intact" or (file.state == "damaged" and file.expected_positions):
        _rewrite_pack(session, file, body_states, pending_frames)
        return
    for frames in split_into_packs(pending_frames):
        write_pack(session, [], frames)
    if not folder_state.is_covered(file, session.get_files_by_state("intact")):
        publish_events(session, list(body_states))
    if folder_state.files.get(file.name) is file:
        delete_pack(session, file)


def _rewrite_pack(
    session: SyncSession, file: FileRecord, body_states: dict[int, int], pending_frames: list[Frame]
) -> None:
    """Overwrite `file` with the log's copy of its events and `pending_frames`, unless it would be unchanged."""
    positions = file.expected_positions or list(body_states)
    frames = dict(zip(positions, iter_frames(session.log, positions), strict=True))
    if PREAMBLE_BYTES + sum(frame.size for frame in (*frames.values(), *pending_frames)) > MAX_PACK_BYTES:
        # The missing bodies do not fit, so `push_events` publishes them in separate packs.
        frames = {
            position: frame if body_states.get(position) == BODY_INTACT else frame._replace(body=None)
            for position, frame in frames.items()
        }
    if (
        file.state == "intact"
        and not pending_frames
        and all((frame.body is None) == (body_states[position] == BODY_ABSENT) for position, frame in frames.items())
    ):
        file.is_stale = False
        session.folder_state.update_files([file])
    else:
        write_pack(session, positions, [*frames.values(), *pending_frames], file)
        session.rewritten_count += 1


def _read_pending_frames(session: SyncSession, file: FileRecord) -> list[Frame]:
    """Reread and ingest `file`, and return its pending events without erased bodies. They are stored nowhere else."""
    if not file.pending_event_count:
        return []
    try:
        pack = decode_pack(session.folder.read(file.name))
    except UpgradeNeeded:
        pack = None
    frames_by_id = (
        {frame.id: frame for frame in PackIngester(session.log).ingest_packs([pack.frames])[0].pending_frames}
        if pack
        else {}
    )
    if len(frames_by_id) != file.pending_event_count:
        raise OSError(errno.EAGAIN, f"{file.name} changed during the sync")
    return list(frames_by_id.values())


def delete_pack(session: SyncSession, file: FileRecord) -> None:
    """Delete `file`. The caller ensures that other packs contain all its events and unerased bodies."""
    session.delete_file(file.name)
    session.folder_state.remove_file(file.name, mark_dirty=False)
    session.deleted_count += 1
