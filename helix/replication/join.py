"""Enrollment of a home in an existing store, from a sync folder or a .dna file, and recovery of lost keys."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from helix.events.crypto.keys import RecoveryKey
from helix.events.errors import FolderError, HelixError, InvalidInput, KeyMissing, WrongKey
from helix.events.progress import StageProgressCallback
from helix.events.store.database import delete_database
from helix.events.store.enrollment import enroll_device, share_content_keys
from helix.events.store.log import EventLog, RuntimeEnvironment
from helix.maintenance.runner import resume_interrupted_erasure, run_maintenance, run_post_pull_tasks
from helix.replication import archives, sync
from helix.replication.sync import SyncReport, bind_stage_progress
from helix.storage.home import Home, get_default_device_name
from helix.storage.linked_folders import LinkedFolders, check_home_outside_folder
from helix.storage.model_provider import ModelOverrides
from helix.storage.workspace import Workspace
from helix.sync.factory import FolderLocation, open_folder
from helix.sync.folder import Folder
from helix.sync.pull import pull_events
from helix.sync.session import SyncSession, list_folder, read_folder_store_id

_MAX_DEVICE_NAME_CHARACTERS = 64
# No release supports this `user_version`, so every process refuses a log that has it.
_RETIRED_FORMAT_VERSION = 2**31 - 1


@dataclass(frozen=True, repr=False)
class _JoinRequest:
    """The validated arguments of a join. `notify` receives each message for the user."""

    source: Folder | Path
    recovery: RecoveryKey
    device_name: str
    environment: RuntimeEnvironment
    models: ModelOverrides
    stage_progress: StageProgressCallback | None
    notify: Callable[[str], None]


def join_existing_store(
    home: Home,
    location: FolderLocation,
    recovery_key: str,
    name: str | None,
    environment: RuntimeEnvironment,
    models: ModelOverrides,
    vectors: bool,
    stage_progress: StageProgressCallback | None,
    notify: Callable[[str], None] | None,
) -> Workspace:
    """Enroll `home` as device `name` of the store at `location`, sync, and return the open workspace.

    If the enrollment fails, `home` is unchanged. Without `vectors`, embedding is left to the next sync.
    """
    recovery = RecoveryKey.from_text(recovery_key)
    name = get_default_device_name()[:_MAX_DEVICE_NAME_CHARACTERS] if name is None else name.strip()
    if not 0 < len(name) <= _MAX_DEVICE_NAME_CHARACTERS or not name.isprintable():
        raise InvalidInput(
            f"the device name must be one line of 1 to {_MAX_DEVICE_NAME_CHARACTERS} printable characters; "
            "choose another"
        )
    source = resolve_join_source(location)
    if isinstance(source, Folder):
        check_home_outside_folder(home, source)
    if read_source_store_id(source) != recovery.store_id:
        raise WrongKey("the recovery key belongs to another store; use the one that was saved for this store")
    request = _JoinRequest(source, recovery, name, environment, models, stage_progress, notify or (lambda _: None))
    if home.has_store():
        _join_from_existing_home(home, request)
    else:
        _enroll_home(home, request)

    workspace = Workspace.open_home(home, environment, models, create=False)
    try:
        report = SyncReport()
        if isinstance(source, Folder):
            workspace.storage.links.cache_folder(source)
            report = sync.sync_available_folders(workspace, embed=False, stage_progress=stage_progress)
        else:
            workspace.storage.index.apply_pending_events(bind_stage_progress(stage_progress, "Indexing"))
            run_post_pull_tasks(workspace)
        if vectors:
            sync.embed_received_chunks(workspace, report, bind_stage_progress(stage_progress, "Embedding"))
        for message in report.get_messages():
            request.notify(message)
    except BaseException:
        workspace.close()
        raise
    return workspace


def resolve_join_source(location: FolderLocation) -> Folder | Path:
    """Return the path of the .dna file if `location` names a file, and otherwise the sync folder at `location`."""
    if isinstance(location, str | os.PathLike) and os.path.isfile(path := os.path.expanduser(location)):  # noqa: PTH111, PTH113
        return Path(path)
    return open_folder(location)


def read_source_store_id(source: Folder | Path) -> bytes:
    """Return the ID of the store in `source`, a sync folder or a .dna file."""
    if isinstance(source, Folder):
        return read_folder_store_id(source, list_folder(source))
    with archives.open_archive(source) as archive:
        return archive.store_id


def _enroll_home(home: Home, request: _JoinRequest) -> None:
    """Create the log of an empty `home` from the request's source, and enroll a new device in it."""
    with home.create_joined_log(request.recovery, request.environment) as log:
        try:
            _ingest_source(home, log, request)
            if log.members.genesis is None:
                raise FolderError("the store's first pack has not arrived; wait for the folder to sync and try again")
            enroll_device(log, request.recovery, request.device_name)
        except BaseException:
            with suppress(OSError):
                delete_database(home.sync_file)
            raise


def _ingest_source(home: Home, log: EventLog, request: _JoinRequest) -> None:
    """Append the events of the request's source to `log`, and link the source if it is a folder."""
    progress = bind_stage_progress(request.stage_progress, "Reading")
    if isinstance(request.source, Path):
        _, refused_count = archives.ingest_archive(log, request.source, progress)
        if refused_count:
            request.notify(f"{refused_count:,} events in the .dna file were skipped: forged or of a newer format")
        return
    with home.acquire_lock("sync"), closing(LinkedFolders(home, log)) as links:
        links.sync_state.clear_if_log_rolled_back()
        session = SyncSession(links.sync_state, request.source)
        pull_events(log, [session], progress)
        links.add_folder(request.source)
    for problem in session.problems:
        request.notify(str(problem))


def _join_from_existing_home(home: Home, request: _JoinRequest) -> None:
    """Enroll a new device in a subdirectory of `home`, migrate the memories to it, and swap the two atomically.

    A home that is already an unrevoked member of the store keeps its device.
    """
    from helix.replication.migration import migrate_memories

    def open_workspace(target_home: Home) -> closing[Workspace]:
        return closing(Workspace.open_home(target_home, request.environment, request.models, create=False))

    with ExitStack() as outer_stack, open_workspace(home) as old_workspace:
        old_log = old_workspace.storage.log
        if old_log.store_id == request.recovery.store_id:
            _ingest_source(home, old_log, request)
            if not old_workspace.storage.is_revoked:
                share_content_keys(old_log, request.recovery)
                return
        old_log.db.acquire_exclusive_lock()
        # Released after the old log is closed, so that no process completes the swap while that log is open.
        outer_stack.enter_context(home.acquire_lock("home"))
        run_maintenance(old_workspace)
        successor = Home(home.path / "joining")
        _delete_home(successor)
        try:
            _enroll_home(successor, request)
            with open_workspace(successor) as new_workspace:
                for message in migrate_memories(old_workspace, new_workspace, request.recovery):
                    request.notify(message)
            home.commit_successor(successor)
        except BaseException:
            _delete_home(successor)
            raise
        # A process that is waiting for the old log's lock must not write to that log afterwards.
        with old_log.db.write_transaction() as connection:
            connection.pragma("user_version", _RETIRED_FORMAT_VERSION)


def _delete_home(home: Home) -> None:
    if home.identity_file.exists():
        with suppress(HelixError):
            home.delete_keys()
    shutil.rmtree(home.path, ignore_errors=True)


def recover_home(home: Home, recovery_key: str, environment: RuntimeEnvironment, models: ModelOverrides) -> Workspace:
    """Open `home`, restoring its keys if they are lost, and grant it the content keys that need `recovery_key`."""
    recovery = RecoveryKey.from_text(recovery_key)
    try:
        workspace = Workspace.open_home(home, environment, models, create=False)
    except KeyMissing:
        home.recover_keys(recovery)
        workspace = Workspace.open_home(home, environment, models, create=False)
    try:
        if recovery.store_id != workspace.storage.log.store_id:
            raise WrongKey("the recovery key belongs to another store; use the one that was saved for this home")
        share_content_keys(workspace.storage.log, recovery)
        resume_interrupted_erasure(workspace)
    except BaseException:
        workspace.close()
        raise
    return workspace
