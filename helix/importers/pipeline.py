"""The import pipeline: route each file to its store, and read it from its last cursor."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from msgspec import structs

from helix.domain.types import Origin
from helix.domain.validation import get_origin_flag, validate_field
from helix.events.errors import HelixError, InvalidInput
from helix.events.progress import ProgressCallback
from helix.importers.batch import ImportBatch, sanitize_note
from helix.importers.cursors import ImportCursor, can_resume, compute_cursor_key, compute_resume_checksum, load_cursor
from helix.importers.formats import InputFile, open_input
from helix.importers.items import IgnoredRecord, ImportItem, InvalidRecord, ParsedNote, TranscriptCheckpoint, UnreadFile
from helix.importers.renames import DocumentTracker
from helix.importers.report import ImportReport
from helix.importers.survey import ImportRouter, list_candidate_files
from helix.maintenance.runner import resume_interrupted_erasure
from helix.privacy.policy import Policy
from helix.storage.home import Home, PathLike
from helix.storage.policy_resolver import load_stored_policy
from helix.storage.workspace import Workspace


@dataclass(frozen=True)
class ImportOptions:
    """The options of `Helix.import_files`, which documents them."""

    scope: str | None = None
    origin: Origin = "agent"
    again: bool = False


def import_files(
    workspace: Workspace,
    paths: PathLike | Iterable[PathLike],
    options: ImportOptions,
    router: ImportRouter,
    import_archive: Callable[[Path], int],
    progress: ProgressCallback | None,
) -> ImportReport:
    """Import the files and directories at `paths`, reporting `progress` in bytes.

    `import_archive` merges a .dna file and returns the number of memories that it added.
    """
    get_origin_flag(options.origin)  # raises if the origin is invalid
    if options.scope is not None:
        validate_field("scope", options.scope)
    report = ImportReport()
    candidates = list_candidate_files(paths, report)
    total_bytes, completed_bytes = sum(candidate.size for candidate in candidates), 0
    with ExitStack() as stack:
        pipeline = _ImportPipeline(workspace, options, router, report, stack)
        for candidate in candidates:
            with open_input(candidate) as file:
                if isinstance(file, UnreadFile):
                    report.add_unread_file(file)
                elif file.format == "archive":
                    try:
                        report.added += import_archive(file.path)
                        report.files += 1
                    except HelixError as error:
                        report.add_unread_file(UnreadFile(file.source, str(error)))
                else:
                    for offset in pipeline.import_file(file):
                        if progress:
                            progress(completed_bytes + min(offset, candidate.size), total_bytes)
            completed_bytes += candidate.size
        pipeline.flush_batches()
    if progress:
        progress(total_bytes, total_bytes)
    return report


class _ImportPipeline:
    """The state of one import: a batch for each workspace and policy. `stack` closes the routed homes that it opens."""

    def __init__(
        self, workspace: Workspace, options: ImportOptions, router: ImportRouter, report: ImportReport, stack: ExitStack
    ) -> None:
        self._main_workspace = workspace
        self._options = options
        self._router = router
        self._report = report
        self._exit_stack = stack
        self._batches: dict[tuple[Workspace, Policy], ImportBatch] = {}
        self._get_workspace = cache(self._open_workspace)
        self._get_policy = cache(self._resolve_policy)
        self._get_document_tracker = cache(lambda workspace: DocumentTracker(workspace, report))

    def import_file(self, file: InputFile) -> Iterator[int]:
        """Import the new content of `file`, periodically yielding the read offset in bytes."""
        workspace = self._get_workspace(self._router.resolve_home(file))
        old_cursor = load_cursor(workspace.storage, file.source)
        if old_cursor and old_cursor.stamp == file.size_and_mtime and not self._options.again:
            self._report.files += 1
            self._report.unchanged_files += 1
            self._report.skipped += old_cursor.notes
            return
        try:
            policy = self._get_policy(workspace, file.directory)
        except InvalidInput as error:  # an invalid .helix.toml blocks only the files of its project
            self._report.add_unread_file(UnreadFile(file.source, str(error)))
            return
        if (workspace, policy) not in self._batches:
            self._batches[workspace, policy] = ImportBatch(
                workspace, policy, self._report, is_routed=workspace is not self._main_workspace
            )
        yield from self._read_into_batch(self._batches[workspace, policy], file, old_cursor)

    def flush_batches(self) -> None:
        """Write everything that is still pending in any batch."""
        for batch in self._batches.values():
            batch.flush_pending()

    def _read_into_batch(self, batch: ImportBatch, file: InputFile, old_cursor: ImportCursor | None) -> Iterator[int]:
        """Queue the notes and the cursor of `file` in `batch`, yielding the offset after a flush and at the end."""
        storage, report = batch.workspace.storage, self._report
        is_resuming = old_cursor and not self._options.again and can_resume(storage, file, old_cursor)
        if old_cursor and is_resuming:
            cursor = structs.replace(old_cursor, stamp=None, notes=old_cursor.notes_before_mark)
        else:
            cursor = ImportCursor()
        report.skipped += cursor.notes
        is_first_read = old_cursor is None or (old_cursor.stamp is None and not is_resuming)
        items: Iterable[ImportItem] = (self._apply_options(file, item) for item in file.iter_items(cursor.mark))
        revision = None
        if file.format == "document":
            items = list(items)
            sections = [item for item in items if isinstance(item, ParsedNote)]
            if len(sections) == len(items):  # a read error must not count as a deletion of the sections
                tracker = self._get_document_tracker(batch.workspace)
                revision, items = tracker.track_revision(file, sections, old_cursor, batch.policy)

        def queue_cursor() -> None:
            checksum = compute_resume_checksum(storage, file, cursor.mark) if file.is_resumable else b""
            batch.cursors[compute_cursor_key(storage, file.source)] = structs.replace(cursor, check=checksum)

        for item in items:
            match item:
                case ParsedNote():
                    batch.add_note(file.source, item, is_first_read=is_first_read)
                    cursor.notes += 1
                case TranscriptCheckpoint():
                    cursor.mark, cursor.notes_before_mark = item, cursor.notes
                case InvalidRecord():
                    report.add_invalid_record(file.source, item)
                case IgnoredRecord():
                    report.ignored[item.reason] += 1
                case UnreadFile():
                    report.add_unread_file(item)
                    if item.file == file.source:
                        return
            if batch.is_full:
                if file.is_resumable:
                    queue_cursor()
                batch.flush_pending()
                yield file.get_read_offset()
        if revision:
            batch.revisions.append(revision)
            cursor.sections, cursor.inode = revision.sections, file.inode
        cursor.stamp = file.size_and_mtime
        queue_cursor()
        report.files += 1
        if batch.is_full:
            batch.flush_pending()
        yield file.size

    def _apply_options(self, file: InputFile, item: ImportItem) -> ImportItem:
        """Apply the `scope` option to a note, and `origin` if `file` is a document, and sanitize the note."""
        if not isinstance(item, ParsedNote):
            return item
        origin = self._options.origin if file.format == "document" else item.note.origin
        note = replace(item.note, scope=self._options.scope or item.note.scope, origin=origin)
        return replace(item, note=sanitize_note(note))

    def _open_workspace(self, home_path: Path | None) -> Workspace:
        """Open the routed home at `home_path`. Return the main workspace for None or for its own home."""
        main_workspace = self._main_workspace
        if home_path is None or home_path == Path(os.path.realpath(main_workspace.storage.home.path)):
            return main_workspace
        environment, overrides = main_workspace.storage.environment, main_workspace.models.overrides
        workspace = Workspace.open_home(Home(home_path), environment, overrides)
        self._exit_stack.callback(workspace.close)
        resume_interrupted_erasure(workspace)
        return workspace

    @staticmethod
    def _resolve_policy(workspace: Workspace, directory: str | None) -> Policy:
        """Return the policy that applies in a file's `directory`, or that of `workspace` if the file has none."""
        if not directory:
            return workspace.policy
        return load_stored_policy(workspace.storage.log).for_directory(Path(directory))
