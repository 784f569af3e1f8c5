"""`Helix`: the methods on a store as a whole. The memory methods are inherited from view.py."""

from __future__ import annotations  # inspect.signature must not evaluate the type-only imports

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from types import TracebackType
from typing import TYPE_CHECKING, Self

from helix.api.view import MemoryApi, View
from helix.domain.types import Origin
from helix.domain.validation import validate_field, validate_labels
from helix.erasure.erase import ErasureReport
from helix.events.crdt.merge import compute_state_digest
from helix.events.filesystem import expand_user_path
from helix.events.progress import ProgressCallback
from helix.events.store.log import RuntimeEnvironment
from helix.maintenance.runner import (
    Operation,
    embed_backlog,
    resume_interrupted_erasure,
    run_maintenance,
    run_operation,
    run_operations,
    run_query,
)
from helix.memories.access import AccessScope
from helix.memories.queries import unmask_names
from helix.operations.policy import write_policy
from helix.privacy.policy import Boundary, Policy
from helix.storage.home import Home, PathLike
from helix.storage.model_provider import ModelOverrides
from helix.storage.policy_resolver import get_policy_events, load_stored_policy
from helix.storage.workspace import Workspace

if TYPE_CHECKING:
    from helix.audit import Audit, Verification
    from helix.events.progress import StageProgressCallback
    from helix.health.checks import DoctorCheck
    from helix.importers.report import ImportReport
    from helix.masking.store_guard import StoreGuard
    from helix.projections.vectors import Embedder
    from helix.remasking.rescan import RescanReport
    from helix.remasking.secrets import PurgeReport, SecretMetadata
    from helix.replication.adoption import Adoption
    from helix.replication.archives import ArchiveImportResult
    from helix.replication.devices import Member, RevocationReport
    from helix.replication.exports import ExportResult
    from helix.replication.status import Status
    from helix.replication.sync import SyncReport
    from helix.replication.watcher import SyncListener
    from helix.sync.factory import FolderLocation
    from helix.sync.folder import Folder

SCAN_INTERVAL_SECONDS = 30


class Helix(MemoryApi):
    """One device's copy of a store. Threads can share it, and processes can share its home.

    A `folder` argument is a path, an `s3://` URL or a `Folder`. A `device` argument is a name, an id prefix or a
    `Member`. A memory's id can be shortened to any unique prefix.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, AccessScope(workspace.storage))

    @classmethod
    def open(
        cls,
        home: PathLike | None = None,
        *,
        create: bool = True,
        embedder: Embedder | str | None = None,
        models: ModelOverrides | None = None,
        environment: RuntimeEnvironment | None = None,
        folders: Iterable[Folder] = (),
    ) -> Self:
        """Open the store in `home`, which defaults to $HELIX_HOME, or else to the platform's data directory.

        If there is no store, create one, or raise `InvalidInput` if `create` is false. `embedder` replaces the home's
        embedder for this handle. `folders` supplies the objects for linked folders that are custom `Folder`
        implementations.
        """
        workspace = Workspace.open_home(
            Home(home), environment or RuntimeEnvironment(), models or ModelOverrides(embedder), create=create
        )
        try:
            for folder in folders:
                workspace.storage.links.cache_folder(folder)
            resume_interrupted_erasure(workspace)
        except BaseException:
            workspace.close()
            raise
        return cls(workspace)

    @classmethod
    def join(
        cls,
        home: PathLike | None,
        folder: FolderLocation,
        recovery_key: str,
        *,
        name: str | None = None,
        vectors: bool = True,
        progress: StageProgressCallback | None = None,
        notify: Callable[[str], None] | None = None,
        embedder: Embedder | str | None = None,
        models: ModelOverrides | None = None,
        environment: RuntimeEnvironment | None = None,
    ) -> Self:
        """Enroll `home` as the device `name` of the store in `folder`, which can also be a .dna file, and sync.

        Memories that `home` already has are kept. If `vectors` is false, return as soon as keyword search works, and
        leave embedding to the next `sync`. `notify` is called with each message for the user.
        """
        from helix.replication.join import join_existing_store

        environment, models = environment or RuntimeEnvironment(), models or ModelOverrides(embedder)
        workspace = join_existing_store(
            Home(home), folder, recovery_key, name, environment, models, vectors, progress, notify
        )
        return cls(workspace)

    @classmethod
    def recover(
        cls,
        home: PathLike | None,
        recovery_key: str,
        *,
        models: ModelOverrides | None = None,
        environment: RuntimeEnvironment | None = None,
    ) -> Self:
        """Open a `home` whose keys are lost, and restore them with `recovery_key`.

        Bodies whose content key never reached this device also become readable.
        """
        from helix.replication.join import recover_home

        environment, models = environment or RuntimeEnvironment(), models or ModelOverrides()
        return cls(recover_home(Home(home), recovery_key, environment, models))

    @staticmethod
    def doctor(home: PathLike | None = None, folders: Iterable[FolderLocation] = ()) -> list[DoctorCheck]:
        """Check and repair `home`, check the installation, and return the result of each check.

        A damaged log is refilled from the linked folders, or from `folders`.
        """
        from helix.health.checks import run_health_checks

        return run_health_checks(Home(home), folders)

    @property
    def device(self) -> str:
        """This device's id."""
        return self._storage.device_id

    @property
    def home(self) -> Path:
        """The directory that contains this device's copy of the store."""
        return self._storage.home.path

    def view(self, scope: str, groups: Sequence[str] = ()) -> View:
        """Return a `View` with the memory methods, confined to `scope` and `groups`, such as those of one end user.

        Other memories appear not to exist. A project's view can read `global` but not change it.
        """
        access_scope = AccessScope(self._storage, validate_field("scope", scope), validate_labels("groups", groups))
        return View(self._workspace, access_scope)

    def in_directory(self, path: PathLike) -> Self:
        """Return this store for work in the directory `path`, whose `.helix.toml` files then tighten the policy.

        Both handles share the open files, so closing either closes both.
        """
        return type(self)(self._workspace.in_directory(expand_user_path(path).absolute()))

    def with_names(self, text: str) -> str:
        """Return the masked `text` with its names and contact data unmasked. All other kinds stay masked."""
        return run_query(self._workspace, partial(unmask_names, self._storage, text))

    def import_files(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        scope: str | None = None,
        origin: Origin = "agent",
        again: bool = False,
        routes: bool = True,
        elsewhere: PathLike | None = None,
        progress: ProgressCallback | None = None,
    ) -> ImportReport:
        """Import what is new in `paths`: transcripts, exports, documents, and directories of them.

        `scope` overrides each file's project scope, and `origin` applies to documents. `again` also reads unchanged
        files. With `routes`, a routed project's files go to its own home. If `elsewhere` is set, files that have no
        route and that no agent wrote go to that home. `progress` counts bytes.
        """
        from helix.importers.pipeline import ImportOptions, import_files
        from helix.importers.survey import ImportRouter, require_existing_paths

        options = ImportOptions(scope, origin, again)
        router = ImportRouter(routes, elsewhere)
        path_list = require_existing_paths(paths)  # `paths` can be an iterator, which a retry would find exhausted
        return run_query(
            self._workspace,
            lambda: import_files(
                self._workspace, path_list, options, router, lambda path: self.import_archive(path).added, progress
            ),
        )

    def policy(self) -> Policy:
        """Return the store's privacy policy, without the rules of any `.helix.toml` file."""
        return load_stored_policy(self._storage.log)

    def set_policy(self, policy: Policy | str) -> None:
        """Replace the store's privacy policy with `policy`: a `Policy`, or its TOML text."""
        parsed_policy = Policy.parse(policy) if isinstance(policy, str) else policy
        run_operation(self._workspace, partial(write_policy, self._storage, parsed_policy))

    def guard(self, boundary: Boundary, provider: str | None = None) -> StoreGuard:
        """Return a one-way guard for `boundary` and `provider`, with this store's policy and known values."""
        from helix.masking.store_guard import StoreGuard

        return StoreGuard(self._workspace, boundary, provider)

    def rescan(self, *, dry_run: bool = False, progress: ProgressCallback | None = None) -> RescanReport:
        """Re-mask every stored version with the current detectors and policy. `dry_run` only previews the report.

        The old bodies are destroyed: here now, and on other devices when they sync.
        """
        from helix.remasking.rescan import rescan_memories

        return self._run_remask(partial(rescan_memories, self._workspace, dry_run, progress))

    def secrets(self) -> list[SecretMetadata]:
        """Return the kind, date, sources and memories of each detected secret, but never its value."""
        from helix.remasking.secrets import list_secrets

        return run_query(self._workspace, partial(list_secrets, self._storage))

    def purge_secret(self, value: str, *, dry_run: bool = False) -> PurgeReport:
        """Mask `value` in every memory and destroy its original. The memories are kept.

        `dry_run` returns the report and changes nothing.
        """
        from helix.remasking.secrets import purge_secret

        return self._run_remask(partial(purge_secret, self._workspace, value, dry_run))

    def _run_remask[R: (RescanReport, PurgeReport)](self, operation: Operation[R]) -> R:
        """Run a re-masking `operation`, and record in its report what maintenance recomputed and scrubbed."""
        [report], maintenance = run_operations(self._workspace, [operation])
        recomputed_ids = tuple(memory_id.hex() for memory_id in maintenance.recomputed_memory_ids)
        return replace(report, recomputed=recomputed_ids, scrubbed=maintenance.scrubbed)

    def recovery_key(self) -> str:
        """Return the key that joins and revokes devices.

        Only the first device stores it, until `confirm_recovery_key`. Otherwise this raises `KeyMissing`.
        """
        return self._storage.home.get_recovery_key().to_text()

    def confirm_recovery_key(self) -> None:
        """Confirm that the recovery key is saved elsewhere, and delete this device's copy."""
        self._storage.home.delete_recovery_key()

    def digest(self) -> str:
        """Return a hash of the logical state. It is equal on devices that have converged, and after a rebuild."""

        def compute_digest() -> str:
            with self._storage.read_transaction():
                fingerprints = self._storage.index.states.iter_fingerprints()
                return compute_state_digest(fingerprints, get_policy_events(self._storage.log))

        return run_query(self._workspace, compute_digest)

    def audit(
        self,
        target: PathLike | None = None,
        *,
        expect_store: str | None = None,
        checkpoint: PathLike | None = None,
        progress: ProgressCallback | None = None,
    ) -> Audit:
        """Return an `Audit` of `target`, a folder or a .dna file, or by default of this device's log.

        The audit can use this device's keys.
        """
        from helix.audit import Audit

        log = self._storage.log
        source = log if target is None else target
        return Audit(source, expect_store=expect_store, checkpoint=checkpoint, progress=progress, member=log)

    def verify(self, checkpoint: PathLike | None = None) -> Verification:
        """Check every signature, hash link and body in this device's log. The result is `ok` if all are valid."""
        with self.audit(checkpoint=checkpoint) as audit:
            return audit.verify()

    def check_ticket(self, ref: str, *identifiers: str) -> None:
        """Raise `InvalidInput` unless the ticket `ref` is valid in a certificate.

        It must contain no personal data, and none of `identifiers`.
        """
        from helix.audit.certificates import validate_ticket

        validate_ticket(self._workspace, ref, identifiers)

    def certificate(self, report: ErasureReport, ref: str | None = None) -> str:
        """Return the signed certificate of the erasure in `report`, for `helix audit erasure`.

        It identifies the erasure only by ids and by the ticket `ref`.
        """
        from helix.audit.certificates import serialize_certificate

        return serialize_certificate(self._workspace, report, ref)

    def rebuild(self, progress: ProgressCallback | None = None) -> None:
        """Rebuild the index, including its vectors, from the log alone."""
        self._storage.index.reset_database()
        self._storage.index.apply_pending_events(progress)
        run_maintenance(self._workspace)
        embed_backlog(self._workspace, progress)

    def set_embedder(self, name: str | None, progress: ProgressCallback | None = None) -> None:
        """Make the sentence-transformers model `name`, or the default if None, this home's embedder, and re-embed."""
        self._workspace.models.switch_embedder(None if name is None else validate_field("the embedder's name", name))
        embed_backlog(self._workspace, progress)

    def link(self, folder: FolderLocation, *, progress: StageProgressCallback | None = None) -> SyncReport:
        """Link `folder` for future syncs, and sync it now. Linking again refills a folder that was emptied."""
        from helix.replication.sync import link_folder

        return link_folder(self._workspace, folder, progress)

    def unlink(self, folder: FolderLocation) -> None:
        """Stop syncing through `folder`. Its files are not deleted."""
        from helix.replication.sync import unlink_folder

        unlink_folder(self._storage, folder)

    def folders(self) -> list[str]:
        """Return the locations of the linked folders."""
        return self._storage.links.list_locations()

    def sync(self, *, full: bool = False, progress: StageProgressCallback | None = None) -> SyncReport:
        """Pull, reconcile and push every linked folder. Raise `FolderError` only if none of them works.

        With `full`, files that appear unchanged are also read.
        """
        from helix.replication.sync import sync_folders

        return sync_folders(self._workspace, full=full, stage_progress=progress)

    def try_sync(self) -> SyncReport:
        """Sync the linked folders that are available, if any, and only report the others. Embed nothing."""
        from helix.replication.sync import sync_available_folders

        return sync_available_folders(self._workspace, embed=False)

    def watch(
        self, stop: Event, *, interval: float = SCAN_INTERVAL_SECONDS, listener: SyncListener | None = None
    ) -> None:
        """Sync on each change in a linked folder or this home, and every `interval` seconds, until `stop` is set."""
        from helix.replication.watcher import run_sync_loop

        run_sync_loop(self._workspace, stop, interval, listener)

    def watching(
        self, *, interval: float = SCAN_INTERVAL_SECONDS, listener: SyncListener | None = None
    ) -> AbstractContextManager[None]:
        """Run `watch` on a background thread for the duration of a `with` block."""
        from helix.replication.watcher import watch_in_background

        return watch_in_background(self._workspace, interval, listener)

    def devices(self) -> list[Member]:
        """Return every device that was ever enrolled, oldest first."""
        from helix.replication.devices import list_members

        return list_members(self._storage.log)

    def revoke(self, device: str | Member, recovery_key: str, *, sync_first: bool = True) -> RevocationReport:
        """Revoke `device`: it cannot read new memories, and its later writes are ignored.

        The available folders are synced afterwards, and with `sync_first` also before, to keep the device's latest
        writes.
        """
        from helix.replication.devices import revoke_member

        return revoke_member(self._workspace, device, recovery_key, sync_first=sync_first)

    def adopt(self, device: str | Member, *, removals: bool = False, dry_run: bool = False) -> Adoption:
        """Accept what the revoked `device` wrote after its revocation; with `removals`, also its forgets and erasures.

        `dry_run` returns the result and changes nothing.
        """
        from helix.replication.adoption import adopt_revoked_writes
        from helix.replication.devices import find_revoked_author

        author = find_revoked_author(self._storage.log, device)
        operation = partial(adopt_revoked_writes, self._workspace, author, removals=removals, dry_run=dry_run)
        return run_operation(self._workspace, operation)

    def status(self) -> Status:
        """Return what this device stores, and what is pending here and on other devices. No folder is accessed."""
        from helix.replication.status import get_status

        return run_query(self._workspace, partial(get_status, self._storage))

    def export(self, path: PathLike) -> ExportResult:
        """Export the store to `path`.

        A .dna file gets the whole store, encrypted. A .jsonl or .md file gets the visible memories, masked.
        """
        from helix.replication.exports import export_store

        return export_store(self._workspace, expand_user_path(path))

    def import_archive(self, path: PathLike, progress: ProgressCallback | None = None) -> ArchiveImportResult:
        """Merge this store's .dna file at `path`. Forgotten and erased memories stay so.

        To restore an archive on a new machine, use `Helix.join`.
        """
        from helix.replication.archives import import_archive

        return import_archive(self._workspace, expand_user_path(path), progress)

    def close(self) -> None:
        """Close the store's files, for this handle and for its views and `in_directory` handles."""
        self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()
