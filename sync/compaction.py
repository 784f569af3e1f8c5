"""Folder compaction: merge small packs, and delete redundant packs and files that remain damaged."""

from bisect import bisect

from helix.sync.packs import TARGET_PACK_BYTES, TARGET_PACK_EVENT_COUNT, split_into_packs
from helix.sync.push import apply_to_files, delete_pack, iter_frames, replace_pack, write_pack
from helix.sync.session import SyncSession
from helix.sync.state import FileRecord

# A file is deleted only after this many consecutive syncs select it: the folder may be only partly downloaded.
MIN_OBSERVATION_COUNT = 3
GRACE_PERIOD_SECONDS = 24 * 3600
# The upper bound of each size tier. Packs are merged within a tier, so each event is copied only a few times.
_TIER_FILL_RATIOS = (1 / 256, 1 / 16, 1 / 2)
_MERGE_THRESHOLD_PACK_COUNT = 16


def compact_folder(session: SyncSession) -> None:
    """Run one compaction pass. Call it only after a successful push.

    A failed deletion does not block the others: the first `OSError` is raised at the end.
    """
    obsolete_files = _collect_redundant_packs(session) + _collect_unrepairable_files(session)
    _merge_small_packs(session)
    if errors := apply_to_files(session, obsolete_files, _discard_file):
        raise errors[0]


def _discard_file(session: SyncSession, file: FileRecord) -> None:
    """Delete a redundant pack, or replace a damaged or unfinished file without losing its intact events."""
    (delete_pack if file.state == "intact" else replace_pack)(session, file)


def _collect_redundant_packs(session: SyncSession) -> list[FileRecord]:
    """Count an observation of each redundant pack, and return those that are due for deletion.

    A pack is redundant if packs that precede it in `rank` order contain all its events and intact bodies.
    """
    ranked_files = sorted(session.get_files_by_state("intact"), key=lambda file: file.rank)
    retained_files: list[FileRecord] = []
    checked_files = []
    for file in ranked_files:
        if file.has_overlap:
            file.has_overlap = not file.pending_event_count and session.folder_state.is_covered(file, retained_files)
            file.observation_count = file.observation_count + 1 if file.has_overlap else 0
            checked_files.append(file)
        if not file.has_overlap:
            retained_files.append(file)
    session.folder_state.update_files(checked_files)
    return [file for file in checked_files if file.observation_count >= MIN_OBSERVATION_COUNT]


def _collect_unrepairable_files(session: SyncSession) -> list[FileRecord]:
    """Count an observation of each damaged or unfinished file, and return those that are due for replacement.

    The grace period does not apply to a file that could contain an erased body.
    """
    files = session.get_files_by_state("damaged", "unfinished")
    recent_files = [file for file in files if file.observation_count < MIN_OBSERVATION_COUNT]
    for file in recent_files:
        file.observation_count += 1
    session.folder_state.update_files(recent_files)
    log = session.log
    return [
        file
        for file in files
        if file.observation_count >= MIN_OBSERVATION_COUNT
        and (
            log.environment.clock() >= file.first_seen_time + GRACE_PERIOD_SECONDS
            or (file.has_opaque_bytes and log.has_tombstone_targets())
        )
    ]


def _get_fill_ratio(file: FileRecord) -> float:
    """Return the pack's fraction of the target event count or of the target size, whichever is larger."""
    return max(file.event_count / TARGET_PACK_EVENT_COUNT, file.entry.size / TARGET_PACK_BYTES)


def _merge_small_packs(session: SyncSession) -> None:
    """Merge the packs of each tier that reached the threshold. Later passes delete the originals as redundant."""
    folder_state = session.folder_state
    for tier in range(len(_TIER_FILL_RATIOS)):
        mergeable_packs = [
            file
            for file in session.get_files_by_state("intact")
            if not (file.observation_count or file.pending_event_count)
        ]
        tier_packs = sorted(
            (file for file in mergeable_packs if bisect(_TIER_FILL_RATIOS, _get_fill_ratio(file)) == tier),
            key=lambda file: file.rank,
        )
        while len(tier_packs) >= _MERGE_THRESHOLD_PACK_COUNT:
            group, fill_ratio = [], 0.0
            while tier_packs and (fill_ratio := fill_ratio + _get_fill_ratio(tier_packs[-1])) <= 1:
                group.append(tier_packs.pop())
            positions = sorted({position for file in group for position in folder_state.get_body_states(file)})
            frames, *overflow = split_into_packs(iter_frames(session.log, positions))
            if overflow:
                continue
            merged_pack = write_pack(session, positions, frames)
            for file in group:
                file.has_overlap, file.observation_count = True, 1
            with folder_state.db.write_transaction():
                folder_state.update_files(group)
                folder_state.mark_events_dirty(merged_pack)  # it may make packs outside `group` redundant too
