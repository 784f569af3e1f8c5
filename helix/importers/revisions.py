"""Tracking of a document's added, deleted and renamed sections from one import to the next.

A section is forgotten only if this device imported it from the same file and it is now missing. An outdated checkout
on another device therefore removes nothing.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import partial

from helix.events.crdt.tombstones import WHOLE
from helix.events.errors import NotFound
from helix.importers.cursors import SectionState
from helix.importers.items import ParsedNote
from helix.importers.report import ImportReport
from helix.maintenance.runner import run_operation
from helix.operations import edit
from helix.operations.remember import get_imported_memory_id
from helix.projections.memories import UNRESTRICTED_FILTER
from helix.projections.reader import MemoryReader, get_current_version
from helix.storage.workspace import Workspace


class DocumentRevision:
    """The comparison of a document with its previous import.

    `sections` maps each section's initial memory ID to its state. It is updated in place and saved in the cursor.
    """

    def __init__(self, workspace: Workspace, sections: dict[bytes, SectionState], report: ImportReport) -> None:
        self._workspace = workspace
        self._report = report
        self.sections = sections
        self._missing_sections: list[SectionState] = []

    def select_sections(self, parsed_notes: Sequence[ParsedNote], removed_lengths: Set[int]) -> list[ParsedNote]:
        """Return the `parsed_notes` to write, with their current identities.

        A new section is excluded if its length is in `removed_lengths`.
        """
        storage = self._workspace.storage
        notes_by_id = {get_imported_memory_id(storage, parsed.note.identity or ""): parsed for parsed in parsed_notes}
        self._missing_sections = [
            section
            for initial_id, section in self.sections.items()
            if initial_id not in notes_by_id and not section.is_auto_forgotten
        ]
        with storage.read_transaction() as reader:
            # The heading identifies a section, so one that the user removed and then renamed is matched by length.
            removed_lengths |= get_removed_section_lengths(reader, self._missing_sections)
            for initial_id, parsed in notes_by_id.items():
                length = len(parsed.note.text.partition("\n\n")[2] or parsed.note.text)
                new_section = SectionState(initial_id, length, is_excluded=length in removed_lengths)
                section = self.sections.setdefault(initial_id, new_section)
                section.length = length
                section.is_excluded = section.is_excluded and not is_known_memory(reader, initial_id)
        selected_notes = []
        for initial_id, parsed in notes_by_id.items():
            section = self.sections[initial_id]
            if section.is_excluded:
                self._report.skipped += 1
                self._report.removed += 1
                continue
            if section.is_auto_forgotten:
                self._restore_section(section)
            if section.generation:
                identity = f"{parsed.note.identity}\n{section.generation}"
                section.memory_id = get_imported_memory_id(storage, identity)
                parsed = replace(parsed, note=replace(parsed.note, identity=identity))
            selected_notes.append(parsed)
        return selected_notes

    def forget_missing_sections(self) -> None:
        """Forget the sections that are missing from the file, except those that the user has edited or pinned."""
        if not self._missing_sections:
            return
        storage = self._workspace.storage
        with storage.read_transaction() as reader:
            states = [(section, reader.get_state(section.memory_id)) for section in self._missing_sections]
            unmodified_sections = [
                section
                for section, state in states
                if (version := get_current_version(state)) and reader.get_content(version).imported and not state.pinned
            ]
        if unmodified_sections:
            memory_ids = [section.memory_id.hex() for section in unmodified_sections]
            forget_memories = partial(edit.forget_memories, storage, memory_ids, "user", UNRESTRICTED_FILTER)
            run_operation(self._workspace, forget_memories)
        for section in unmodified_sections:
            section.is_auto_forgotten = True
        self._report.forgotten += len(unmodified_sections)

    def _restore_section(self, section: SectionState) -> None:
        """Undo the automatic forget of a `section` that has reappeared, for example after a branch switch.

        If the undo window has ended, increment its `generation`, which gives it a new identity.
        """
        workspace, memory_id = self._workspace, section.memory_id
        section.is_auto_forgotten = False
        with workspace.storage.read_transaction() as reader:
            if get_current_version(reader.get_state(memory_id)) or WHOLE in reader.snapshot.get_targets(memory_id):
                return
        restore_memory = partial(edit.restore_memory, workspace, memory_id.hex(), "user", UNRESTRICTED_FILTER)
        try:
            run_operation(workspace, restore_memory)
            self._report.restored += 1
        except NotFound:
            section.generation += 1


def get_removed_section_lengths(reader: MemoryReader, sections: Iterable[SectionState]) -> set[int]:
    """Return the lengths of the `sections` that the user forgot or erased."""
    return {
        section.length
        for section in sections
        if not section.is_auto_forgotten and not get_current_version(reader.get_state(section.memory_id))
    }


def is_known_memory(reader: MemoryReader, memory_id: bytes) -> bool:
    """Return whether the store has a version, a forget or a tombstone for `memory_id`."""
    state = reader.get_state(memory_id)
    return bool(state.versions or state.forgets or reader.snapshot.get_targets(memory_id))
