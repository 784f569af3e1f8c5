"""Derives a memory from selected sources: an extractive summary, or text supplied by the caller."""

from collections.abc import Iterable

from helix.domain.types import Memory
from helix.domain.validation import get_origin_flag, validate_field, validate_text
from helix.events.bodies import Content
from helix.events.errors import InvalidInput
from helix.events.event import Derivation
from helix.masking.masker import Masker
from helix.memories.change import Change
from helix.memories.queries import build_version_row, get_visible_version, to_memory
from helix.memories.trust import apply_quarantine
from helix.memories.writer import VersionDraft, mask_contents, screen_content
from helix.projections.memories import ReadFilter
from helix.projections.reader import MemoryReader, get_current_version
from helix.storage.model_provider import check_embedder
from helix.storage.workspace import Workspace
from helix.summaries.recompute import validate_source_count, write_summary


def summarize_memories(workspace: Workspace, source_ids: Iterable[str], read_filter: ReadFilter) -> Change[Memory]:
    """Store an extractive summary of the memories `source_ids`, which must share one scope and audience."""
    return _write_derived_memory(workspace, source_ids, read_filter, "extractive", None, 0)


def derive_memory(
    workspace: Workspace, text: str, source_ids: Iterable[str], memory_type: str, origin: str, read_filter: ReadFilter
) -> Change[Memory]:
    """Store `text` as derived from the memories `source_ids`, so that it does not outlive any of them."""
    flags = get_origin_flag(origin)
    content = screen_content(Content(validate_text(text), type=validate_field("type", memory_type)), text)
    flags = apply_quarantine(flags, content)
    draft = mask_contents(Masker(workspace), [content])[0]
    return _write_derived_memory(workspace, source_ids, read_filter, "caller", draft, flags)


def _write_derived_memory(
    workspace: Workspace,
    source_ids: Iterable[str],
    read_filter: ReadFilter,
    method: str,
    draft: VersionDraft | None,
    flags: int,
) -> Change[Memory]:
    storage = workspace.storage
    source_ids = [source_ids] if isinstance(source_ids, str) else list(source_ids)
    if not source_ids:
        raise InvalidInput("a summary needs at least one source; pass the ids of the source memories")
    validate_source_count(len(source_ids))
    check_embedder(workspace.models.get_embedder())
    with storage.write_transaction() as (writer, reader):
        sources = {
            state.memory: reader.get_content(version)
            for state, version in (
                get_visible_version(storage, reader, source_id, read_filter) for source_id in source_ids
            )
        }
        if len({(content.scope, content.audience) for content in sources.values()}) > 1:
            raise InvalidInput("the sources differ in scope or audience; summarise each scope and audience separately")
        memory_id = storage.environment.random(16)
        derivation = Derivation(method, tuple(sources))
        write_summary(workspace, writer, reader, reader.get_state(memory_id), derivation, flags=flags, draft=draft)
        writer.flush_events()
        reader = MemoryReader(storage.log)
        version = get_current_version(reader.get_state(memory_id))
        assert version is not None
        memory = to_memory(build_version_row(reader, version), version.status)
    return Change(memory, [memory_id])
