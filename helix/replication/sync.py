"""The sync sequence: pull every folder, reconcile, push to and compact every folder, and only then embed.

Folder I/O runs outside `Storage.lock` and outside log transactions, so a slow folder never blocks a read.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from helix.domain.pluralization import format_count
from helix.erasure.scrub import describe_pending_scrub
from helix.erasure.subjects.pending_matches import count_pending_matches
from helix.events.errors import FolderError, HelixError, ModelUnavailable, Unwritable, UpgradeNeeded
from helix.events.progress import ProgressCallback, StageProgressCallback
from helix.events.store.database import MovedToMemory
from helix.maintenance.runner import embed_backlog, run_post_pull_tasks
from helix.storage.home import Home
from helix.storage.linked_folders import check_home_outside_folder
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace
from helix.sync.compaction import compact_folder
from helix.sync.factory import FolderLocation, open_folder
from helix.sync.folder import Folder
from helix.sync.pull import pull_events
from helix.sync.push import push_events
from helix.sync.session import SyncProblem, SyncSession, claim_folder, describe_os_error
from helix.sync.state import FolderState, SyncStateDamaged


def bind_stage_progress(stage_progress: StageProgressCallback | None, stage_name: str) -> ProgressCallback | None:
    """Return a callback that reports to `stage_progress` under `stage_name`, or None without `stage_progress`."""
    return partial(stage_progress, stage_name) if stage_progress else None


@dataclass
class SyncReport:
    """The result of a sync. `received` and `published` count events; `rewritten` and `deleted` count files.

    `folders` lists the folders that were synced, and `failed` maps each other folder to its error. A problem with a
    file appears in `problems` only once, but `status` continues to list it. `warnings` concern this device.
    """

    folders: list[str] = field(default_factory=list)
    received: int = 0
    published: int = 0
    rewritten: int = 0
    deleted: int = 0
    recomputed: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    problems: list[SyncProblem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def wrote(self) -> bool:
        """Whether any folder was changed."""
        return bool(self.published or self.rewritten or self.deleted)

    def get_messages(self) -> list[str]:
        """Return the problems, warnings and folder errors as one-line messages for the user."""
        return [*map(str, self.problems), *self.warnings, *self.failed.values()]


def link_folder(
    workspace: Workspace, location: FolderLocation, stage_progress: StageProgressCallback | None = None
) -> SyncReport:
    """Claim the folder at `location` for this store, link it, and sync. This also refills an emptied folder."""
    storage = workspace.storage
    folder = _prepare_folder(storage.home, location)
    with storage.home.acquire_lock("sync"):
        claim_folder(folder, storage.log.store_id)
        storage.links.add_folder(folder)
    report = sync_available_folders(workspace, stage_progress=stage_progress)
    if error := report.failed.get(folder.location):
        raise FolderError(error)
    return report


def check_first_link(home: Home, location: FolderLocation) -> None:
    """Raise the error that `link_folder` would raise for `location`, before a store is created in `home`."""
    claim_folder(_prepare_folder(home, location), None)


def _prepare_folder(home: Home, location: FolderLocation) -> Folder:
    """Open the folder at `location`, creating it only after checking that it does not contain `home`."""
    check_home_outside_folder(home, open_folder(location))
    return open_folder(location, create=True)


def unlink_folder(storage: Storage, location: FolderLocation) -> None:
    """Stop syncing with the folder at `location`."""
    is_linked = isinstance(location, str) and location in storage.links.list_locations()
    with storage.home.acquire_lock("sync"):
        storage.links.remove_folder(str(location) if is_linked else open_folder(location).location)


def sync_folders(
    workspace: Workspace, *, full: bool = False, stage_progress: StageProgressCallback | None = None
) -> SyncReport:
    """Sync every linked folder. Raise `FolderError` if none is linked or all of them fail."""
    if not workspace.storage.links.list_locations():
        raise FolderError("no folder is linked; run `helix link FOLDER` first")
    report = sync_available_folders(workspace, full=full, stage_progress=stage_progress)
    if not report.folders:
        raise FolderError("; ".join(report.failed.values()))
    return report


def sync_available_folders(
    workspace: Workspace,
    *,
    full: bool = False,
    compact: bool = True,
    embed: bool = True,
    stage_progress: StageProgressCallback | None = None,
) -> SyncReport:
    """Sync the available linked folders, and report the others as `failed`. With `full`, read every file again."""
    storage = workspace.storage
    report = SyncReport()
    if not storage.links.list_locations():
        return report
    with storage.home.acquire_lock("sync"):
        sync_state = storage.links.sync_state
        try:
            if full:
                sync_state.clear_folder_state()
            _run_sync_pass(workspace, report, compact, stage_progress)
        except SyncStateDamaged:
            sync_state.reset_database()
            _run_sync_pass(workspace, report := SyncReport(), compact, stage_progress)
        except MovedToMemory:
            _run_sync_pass(workspace, report := SyncReport(), compact, stage_progress)
    if embed and report.folders:
        embed_received_chunks(workspace, report, bind_stage_progress(stage_progress, "Embedding"))
    return report


def embed_received_chunks(
    workspace: Workspace, report: SyncReport, progress: ProgressCallback | None, limit: int = -1
) -> None:
    """Embed all chunks that lack a vector, or up to `limit`. Until then they match only by keyword.

    An unavailable model adds a warning to `report`.
    """
    try:
        with suppress(UpgradeNeeded):  # `_reconcile_after_pull` has reported it
            embed_backlog(workspace, progress, limit=limit)
    except ModelUnavailable as error:
        report.warnings.append(str(error))


def _run_sync_pass(
    workspace: Workspace, report: SyncReport, compact: bool, stage_progress: StageProgressCallback | None
) -> None:
    """Pull, reconcile and push once, recording the results in `report`. The caller holds the sync lock."""
    storage = workspace.storage
    links = storage.links
    links.sync_state.clear_if_log_rolled_back()
    sessions = []
    for location in links.list_locations():
        try:
            sessions.append(SyncSession(links.sync_state, links.get_folder(location)))
        except (FolderError, UpgradeNeeded) as error:
            report.failed[location] = str(error)
            FolderState(links.sync_state, location).record_sync_result(str(error))
    if not sessions:
        return
    try:
        report.received = pull_events(storage.log, sessions, bind_stage_progress(stage_progress, "Reading"))
    except Unwritable:
        # Local tombstones must be published even if the disk is full.
        _push_to_folders(storage, sessions, report, compact=False)
        raise
    try:
        _reconcile_after_pull(workspace, report, stage_progress)
    except HelixError:
        # Local tombstones must be published even if, for example, a model is missing.
        _push_to_folders(storage, sessions, report, compact)
        raise
    _push_to_folders(storage, sessions, report, compact)


def _reconcile_after_pull(
    workspace: Workspace, report: SyncReport, stage_progress: StageProgressCallback | None
) -> None:
    """Index the pulled events, run maintenance, and add a warning to `report` for whatever remains pending."""
    storage = workspace.storage
    try:
        storage.log.check_kinds_supported()
        storage.index.apply_pending_events(bind_stage_progress(stage_progress, "Indexing"))
        result = run_post_pull_tasks(workspace)
    except UpgradeNeeded as error:
        report.warnings.append(str(error))
        return
    report.recomputed = len(result.recomputed_memory_ids)
    if not result.scrubbed and (pending_scrub := describe_pending_scrub(storage)):
        report.warnings.append(pending_scrub)
    if storage.is_revoked:
        report.warnings.append(
            "this device was revoked and cannot read new memories; run `helix join FOLDER` to enroll it again"
        )
    elif match_count := count_pending_matches(storage):
        matches = format_count(match_count, "further match", "further matches")
        report.warnings.append(f"a person's erasure is not finished: decide on {matches} in `helix review`")


def _push_to_folders(storage: Storage, sessions: Sequence[SyncSession], report: SyncReport, compact: bool) -> None:
    # A revoked device's tombstones may be invalid on every other device, so it must not delete bodies from a folder.
    is_member = not storage.is_revoked
    for session in sessions:
        location, failure = session.folder.location, None
        try:
            push_events(session, replace=is_member)
            if is_member and compact:
                compact_folder(session)
        except OSError as error:
            failure = f"{location} cannot be written ({describe_os_error(error)}); fix the cause and sync again"
        session.folder_state.record_sync_result(failure)
        if failure:
            report.failed[location] = failure
        else:
            report.folders.append(location)
        report.published += session.published_count
        report.rewritten += session.rewritten_count
        report.deleted += session.deleted_count
        report.problems += session.problems
