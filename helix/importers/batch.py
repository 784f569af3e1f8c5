"""Batched writes of imported notes. A batch takes a few seconds, and its cursors are saved after its notes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from helix.domain.types import Note
from helix.domain.validation import build_unmasked_content, validate_text
from helix.events.errors import Blocked, HelixError, InvalidInput
from helix.events.filesystem import escape_surrogates
from helix.importers.cursors import ImportCursor, save_cursors
from helix.importers.items import InvalidRecord, ParsedNote
from helix.importers.report import ImportReport
from helix.importers.revisions import DocumentRevision, is_known_memory
from helix.maintenance.runner import run_operation, run_operations
from helix.masking.masker import Masker
from helix.operations import edit
from helix.operations.remember import (
    WriteResult,
    get_imported_memory_id,
    get_write_results,
    iter_write_operations,
    prepare_notes,
)
from helix.privacy.policy import Policy
from helix.projections.memories import UNRESTRICTED_FILTER
from helix.projections.reader import MemoryReader, get_current_version
from helix.storage.workspace import Workspace

_MAX_BATCH_NOTE_COUNT = 256
_MAX_BATCH_CHARACTERS = 100_000


@dataclass(repr=False)
class _PendingNote:
    file: str
    parsed_note: ParsedNote
    is_first_read: bool


class ImportBatch:
    """The notes, document revisions and cursors that are pending for one workspace under one policy."""

    def __init__(self, workspace: Workspace, policy: Policy, report: ImportReport, *, is_routed: bool) -> None:
        self.workspace = workspace
        self.policy = policy
        self.cursors: dict[str, ImportCursor] = {}
        self.revisions: list[DocumentRevision] = []
        self._report = report
        self._is_routed = is_routed
        self._pending_notes: list[_PendingNote] = []
        self._character_count = 0

    @property
    def is_full(self) -> bool:
        """Whether a size limit is reached, so that the caller should call `flush_pending`."""
        return (
            max(len(self._pending_notes), len(self.cursors)) >= _MAX_BATCH_NOTE_COUNT
            or self._character_count >= _MAX_BATCH_CHARACTERS
        )

    def add_note(self, file: str, parsed_note: ParsedNote, *, is_first_read: bool) -> None:
        """Queue `parsed_note`, or report it if it is invalid. `is_first_read` means `file` is new to this device."""
        try:
            build_unmasked_content(parsed_note.note)
        except InvalidInput as error:
            self._report_rejected_note(file, parsed_note, error)
            return
        self._pending_notes.append(_PendingNote(file, parsed_note, is_first_read))
        self._character_count += len(parsed_note.note.text)

    def flush_pending(self) -> None:
        """Write the notes before their cursors, so that a crash between the two only repeats idempotent work."""
        if self._pending_notes:
            with self.workspace.storage.read_transaction() as reader:
                new_notes = [note for note in self._pending_notes if not self._is_already_stored(reader, note)]
            self._report.skipped += len(self._pending_notes) - len(new_notes)
            self._write_pending_notes(new_notes)
        for revision in self.revisions:
            revision.forget_missing_sections()
        if self.cursors:
            save_cursors(self.workspace.storage, self.cursors)
        self._pending_notes = []
        self._character_count = 0
        self.cursors = {}
        self.revisions = []

    def _is_already_stored(self, reader: MemoryReader, pending_note: _PendingNote) -> bool:
        """Return whether the note was exported from this store, or comes from an outdated copy of a known file."""
        note, exported_id = pending_note.parsed_note.note, pending_note.parsed_note.exported_id
        if exported_id and is_known_memory(reader, exported_id):
            self._report.removed += get_current_version(reader.get_state(exported_id)) is None
            return True
        if not pending_note.is_first_read:
            return False
        state = reader.get_state(get_imported_memory_id(self.workspace.storage, note.identity or ""))
        if len(state.versions) < 2 or not get_current_version(state):
            return False
        masker, text = Masker(self.workspace, self.policy), validate_text(note.text)
        return any(
            masker.matches_masked_text(text, reader.get_content(version).text)
            for version in state.versions
            if version.body_events
        )

    def _write_pending_notes(self, pending_notes: list[_PendingNote]) -> None:
        workspace = self.workspace
        items = prepare_notes(workspace.storage, [pending_note.parsed_note.note for pending_note in pending_notes])
        try:
            run_operations(workspace, iter_write_operations(workspace, items, trust_user=False, policy=self.policy))
        except Blocked as error:  # one blocked note fails the whole call, so bisect to find it
            if len(pending_notes) == 1:
                self._report_rejected_note(pending_notes[0].file, pending_notes[0].parsed_note, error)
            else:
                middle_index = len(pending_notes) // 2
                self._write_pending_notes(pending_notes[:middle_index])
                self._write_pending_notes(pending_notes[middle_index:])
            return
        for pending_note, result in zip(pending_notes, get_write_results(items), strict=True):
            self._record_outcome(result)
            if pending_note.parsed_note.pinned and result.outcome == "added" and result.memory.status == "active":
                pin_memory = partial(edit.pin_memory, workspace.storage, result.memory.id, True, UNRESTRICTED_FILTER)
                run_operation(workspace, pin_memory)

    def _report_rejected_note(self, file: str, parsed_note: ParsedNote, error: HelixError) -> None:
        """Report the cause in `error`, without the advice that follows its first semicolon."""
        self._report.add_invalid_record(file, InvalidRecord(parsed_note.line, str(error).partition(";")[0]))

    def _record_outcome(self, result: WriteResult) -> None:
        report = self._report
        if result.outcome in ("unchanged", "removed"):
            report.skipped += 1
            report.removed += result.outcome == "removed"
            return
        report.added += result.outcome == "added"
        report.changed += result.outcome == "changed"
        report.quarantined += result.memory.status == "quarantined"
        report.masked += sum(result.memory.redactions.values())
        report.kinds.update(result.memory.redactions)
        if self._is_routed:
            report.homes[str(self.workspace.storage.home.path)] += 1


def sanitize_note(note: Note) -> Note:
    """Return `note` without lone surrogates, which come from text truncated inside an emoji or a non-UTF-8 path."""
    values = {field: getattr(note, field) for field in ("scope", "thread", "source", "identity")}
    escaped: dict[str, Any] = {field: value and escape_surrogates(value) for field, value in values.items()}
    return replace(note, text=note.text.encode(errors="replace").decode(), **escaped)
