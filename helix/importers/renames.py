"""Detection of documents that were renamed or moved.

A document's thread contains the path at which it was first imported, and its sections keep the IDs derived from that
path. Their pins, edits and tombstones therefore still apply, on every device, and no hash of any text is stored.
"""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, count
from pathlib import Path

from helix.domain.types import DOCUMENT_THREAD_PREFIX
from helix.events.bodies import Content
from helix.events.errors import Blocked
from helix.events.filesystem import escape_surrogates, unescape_surrogates
from helix.events.placeholders import unmask_text
from helix.importers.cursors import ImportCursor, iter_cursors, load_cursor, move_cursor
from helix.importers.formats import InputFile
from helix.importers.items import ParsedNote
from helix.importers.report import ImportReport
from helix.importers.revisions import DocumentRevision, get_removed_section_lengths, is_known_memory
from helix.importers.sources.documents import find_document_tree
from helix.maintenance.runner import run_operation
from helix.masking.masker import Masker
from helix.masking.originals import get_originals, list_stored_variants
from helix.memories.change import Change
from helix.memories.writer import mask_contents, update_version_fields
from helix.operations.remember import get_imported_memory_id
from helix.privacy.policy import Policy
from helix.projections.memories import MemoryRow, ReadFilter
from helix.projections.reader import MemoryReader, get_current_version
from helix.storage.workspace import Workspace

# The most documents that one file is compared with: a license or a template can occur in thousands.
_MAX_COMPARED_DOCUMENT_COUNT = 16


@dataclass(eq=False, repr=False)
class _StoredDocument:
    """A document in the store: its latest `source` path, and the `rows` and total length of its visible sections."""

    thread: str
    source: str = ""
    rows: list[MemoryRow] = field(default_factory=list)
    character_count: int = 0
    is_matched: bool = False  # whether this import has matched it to a moved file


class DocumentTracker:
    """Matches files to the documents of one store during one import."""

    def __init__(self, workspace: Workspace, report: ImportReport) -> None:
        self._workspace = workspace
        self._storage = workspace.storage
        self._report = report
        self._get_stored_documents = cache(self._load_documents)

    def track_revision(
        self, file: InputFile, sections: Sequence[ParsedNote], old_cursor: ImportCursor | None, policy: Policy
    ) -> tuple[DocumentRevision, list[ParsedNote]]:
        """Compare the `sections` of `file` with its previous import. Return the revision and the sections to write."""
        section_states, removed_lengths = old_cursor.sections if old_cursor else {}, set[int]()
        if sections and section_states:
            if section_states.keys().isdisjoint(self._compute_memory_ids(sections)):
                memory_ids = [state.memory_id for state in section_states.values()]
                sections = _replace_thread(sections, self._find_thread(memory_ids))
        elif sections:
            thread, cursor, removed_lengths = self._identify_document(file, sections, policy)
            sections = _replace_thread(sections, thread)
            section_states = cursor.sections if cursor else {}
        revision = DocumentRevision(self._workspace, section_states, self._report)
        return revision, revision.select_sections(sections, removed_lengths)

    def _identify_document(
        self, file: InputFile, sections: Sequence[ParsedNote], policy: Policy
    ) -> tuple[str, ImportCursor | None, set[int]]:
        """Return the thread, inherited cursor and excluded section lengths of a `file` that is new to this device."""
        tree = find_document_tree(file.path)
        default_thread = sections[0].note.thread or ""
        documents, _ = self._get_stored_documents(sections[0].note.scope)
        if default_thread in documents and tree.is_same_document(documents[default_thread].source, file.path):
            return default_thread, None, set()
        similar_documents = self._find_similar_documents(sections)
        for document in sorted(similar_documents, key=lambda document: document.thread != default_thread):
            thread_path = unescape_surrogates(document.thread).removeprefix(DOCUMENT_THREAD_PREFIX)
            original_path = tree.to_local_path(thread_path) or Path(document.source)
            has_moved = not tree.is_same_document(document.source, original_path)
            if has_moved and tree.is_same_document(document.source, file.path):  # another device recorded the move
                document.is_matched = True
                return document.thread, self._transfer_cursor(file, [str(original_path)]), set()
            if not os.path.lexists(document.source if has_moved else original_path):
                self._update_source(document, file, policy)
                return document.thread, self._transfer_cursor(file, [document.source, str(original_path)]), set()
            if document.thread == default_thread:  # a checkout from before the move
                return default_thread, None, set()
        # A copy, or a renamed file with no visible section, is a new document. The sections that the user removed
        # from the old document are excluded from it.
        cursors = [
            self._cursors_by_file_identity.get((file.inode, file.size_and_mtime)),
            *(load_cursor(self._storage, document.source) for document in similar_documents),
        ]
        section_states = (state for cursor in cursors if cursor for state in cursor.sections.values())
        with self._storage.read_transaction() as reader:
            removed_lengths = get_removed_section_lengths(reader, section_states)

        def is_available(thread: str) -> bool:
            """Return False if a document that has moved to another path still uses the IDs of `thread`."""
            source = documents[thread].source if thread in documents else file.source
            is_deleted = Path(source).is_relative_to(tree.root) and not os.path.lexists(source)
            return tree.is_same_document(source, file.path) or is_deleted

        candidate_threads = chain([default_thread], (f"{default_thread} ({number})" for number in count(2)))
        return next(filter(is_available, candidate_threads)), None, removed_lengths

    def _find_similar_documents(self, sections: Sequence[ParsedNote]) -> list[_StoredDocument]:
        """Return the documents that share at least half of their text and of `sections`, most similar first."""
        _, documents_by_text_hash = self._get_stored_documents(sections[0].note.scope)
        shared_lengths: Counter[_StoredDocument] = Counter()
        for text in {section.note.text for section in sections}:
            documents = documents_by_text_hash.get(hash(text), ())
            shared_lengths.update({document: len(text) for document in documents if not document.is_matched})
        similar_documents = []
        for document, shared_length in shared_lengths.most_common(_MAX_COMPARED_DOCUMENT_COUNT):
            if 2 * shared_length < document.character_count:
                continue
            with self._storage.read_transaction() as reader:
                memory_ids = self._compute_memory_ids(_replace_thread(sections, document.thread))
                known_ids = {memory_id for memory_id in memory_ids if is_known_memory(reader, memory_id)}
                removed_ids = {
                    memory_id for memory_id in known_ids if not get_current_version(reader.get_state(memory_id))
                }
            remaining_length = sum(
                len(section.note.text)
                for section, memory_id in zip(sections, memory_ids, strict=True)
                if memory_id not in removed_ids
            )
            if known_ids and 2 * shared_length >= remaining_length:
                similar_documents.append(document)
        return similar_documents

    def _load_documents(self, scope: str) -> tuple[dict[str, _StoredDocument], dict[int, list[_StoredDocument]]]:
        """Return the documents in `scope`, indexed by thread and by the hash of each section's text."""
        storage = self._storage
        documents_by_thread: dict[str, _StoredDocument] = {}
        documents_by_text_hash: dict[int, list[_StoredDocument]] = {}
        read_filter = ReadFilter(list_stored_variants(storage, scope), groups=None)
        with storage.read_transaction() as reader:
            for row in storage.index.memories.get_rows_by_thread_prefix(read_filter, DOCUMENT_THREAD_PREFIX):
                content = row.content if row.content.imported else _get_last_imported_content(reader, row.id)
                if content and content.thread and row.content.source:
                    placeholders = content.list_placeholders() + row.content.list_placeholders()
                    originals = get_originals(storage, placeholders, include_vault=True)
                    thread, text = unmask_text(content.thread, originals), unmask_text(content.text, originals)
                    document = documents_by_thread.setdefault(thread, _StoredDocument(thread))
                    document.source = unescape_surrogates(unmask_text(row.content.source, originals))
                    document.rows.append(row)
                    document.character_count += len(text)
                    documents_by_text_hash.setdefault(hash(text), []).append(document)
        return documents_by_thread, documents_by_text_hash

    @cached_property
    def _cursors_by_file_identity(self) -> dict[tuple[int, tuple[int, int] | None], ImportCursor]:
        """The document cursors by inode, size and mtime, all of which a rename preserves."""
        return {(cursor.inode, cursor.stamp): cursor for cursor in iter_cursors(self._storage) if cursor.inode}

    def _compute_memory_ids(self, sections: Sequence[ParsedNote]) -> list[bytes]:
        return [get_imported_memory_id(self._storage, section.note.identity or "") for section in sections]

    def _find_thread(self, memory_ids: Sequence[bytes]) -> str | None:
        """Return the unmasked thread of the first of `memory_ids` that still has imported content."""
        with self._storage.read_transaction() as reader:
            for content in filter(None, (_get_last_imported_content(reader, memory_id) for memory_id in memory_ids)):
                originals = get_originals(self._storage, content.list_placeholders(), include_vault=True)
                return unmask_text(content.thread or "", originals)
        return None

    def _transfer_cursor(self, file: InputFile, old_paths: list[str]) -> ImportCursor | None:
        """Move to `file` the first cursor among the `old_paths` that no longer exist, and return that cursor."""
        missing_paths = (path for path in old_paths if not os.path.lexists(path))
        return next(filter(None, (move_cursor(self._storage, path, file.source) for path in missing_paths)), None)

    def _update_source(self, document: _StoredDocument, file: InputFile, policy: Policy) -> None:
        """Set the source of the memories of `document` to the path of `file`, so that `erase --source` finds them."""
        workspace = self._workspace
        document.is_matched = True
        document.source = file.source
        self._report.moved += 1
        source = escape_surrogates(file.source)

        def write_source() -> Change[None]:
            [masked] = mask_contents(Masker(workspace, policy), [Content(DOCUMENT_THREAD_PREFIX, source=source)])
            with workspace.storage.write_transaction() as (writer, reader):
                for row in document.rows:
                    update_version_fields(
                        workspace, writer, reader, row, masked.originals, source=masked.content.source
                    )
            return Change(None, writer.affected_memories)

        with suppress(Blocked):  # if the policy blocks the new path, the memories keep the old one
            run_operation(workspace, write_source)


def _get_last_imported_content(reader: MemoryReader, memory_id: bytes) -> Content | None:
    """Return the content of the latest version that an import wrote and that still has a body, or None."""
    versions = reversed(reader.get_state(memory_id).versions)
    contents = (reader.get_content(version) for version in versions if version.body_events)
    return next((content for content in contents if content.imported), None)


def _replace_thread(sections: Sequence[ParsedNote], thread: str | None) -> Sequence[ParsedNote]:
    """Return `sections` with `thread` as their thread and as the prefix of their identities, unless it is empty."""
    if not thread:
        return sections
    new_sections = []
    for section in sections:
        identity_suffix = (section.note.identity or "").removeprefix(section.note.thread or "")
        note = replace(section.note, thread=thread, identity=thread + identity_suffix)
        new_sections.append(replace(section, note=note))
    return new_sections
