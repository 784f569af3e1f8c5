"""Readers for the exports of memory stores: mem0, the reference MCP memory server and Helix."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec

from helix.config.repositories import find_project_scope
from helix.domain.types import Note, Origin
from helix.events.errors import InvalidInput
from helix.importers.filters import strip_injected_memories
from helix.importers.items import (
    IgnoredRecord,
    ImportItem,
    JsonRecord,
    ParsedNote,
    RawTimestamp,
    parse_record_timestamp,
    to_qualified_id,
)


class _Mem0Record(msgspec.Struct):
    id: str | int
    memory: str
    user_id: str | int | None = None
    actor_id: str | None = None
    role: str | None = None
    run_id: str | None = None
    categories: list[str] | None = None
    created_at: RawTimestamp = None
    updated_at: RawTimestamp = None
    expiration_date: RawTimestamp = None


class _GraphEntity(msgspec.Struct, rename="camel"):
    name: str
    entity_type: str = ""
    observations: list[str] = []


class _GraphRelation(msgspec.Struct, rename={"start": "from", "relation": "relationType"}):
    start: str
    to: str
    relation: str


class _ExportVersion(msgspec.Struct):
    helix: int


class _ExportedMemory(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    text: str
    scope: str = "global"
    type: str = "fact"
    origin: Origin = "agent"
    tags: list[str] = []
    audience: list[str] = []
    speaker: str | None = None
    thread: str | None = None
    source: str | None = None
    at: RawTimestamp = None
    ttl: float | None = None
    pinned: bool = False
    sources: list[str] = []


def read_mem0_record(record: JsonRecord, line: int, source: str) -> Iterator[ImportItem]:
    """Yield a mem0 memory. A model extracted it, so its origin is `agent` regardless of the speaker."""
    memory = msgspec.convert(record, _Mem0Record)
    expiry = parse_record_timestamp(memory.expiration_date)
    ttl = expiry - datetime.now(UTC) if expiry else None
    if ttl is not None and re.fullmatch(r"\d{4}-\d\d-\d\d", str(memory.expiration_date)):
        ttl += timedelta(days=1)  # mem0 expires a memory at the end of that day, in UTC
    if ttl is not None and ttl.total_seconds() <= 0:
        yield IgnoredRecord("expired")
    elif text := strip_injected_memories(memory.memory):
        owner_tags = [] if memory.user_id is None else [f"user:{memory.user_id}"]
        note = Note(
            text,
            tags=[*(memory.categories or ()), *owner_tags],
            speaker=memory.actor_id or memory.role,
            thread=memory.run_id and f"mem0:{memory.run_id}",
            source=source,
            at=parse_record_timestamp(memory.updated_at or memory.created_at),
            ttl=ttl,
            identity=f"mem0:{to_qualified_id(str(memory.id), str(memory.user_id))}",
        )
        yield ParsedNote(line, note)


def read_graph_entity(record: JsonRecord, line: int, source: str) -> Iterator[ImportItem]:
    """Yield an entity of the MCP memory server, with all its observations, as one note.

    Observations have no IDs and their indexes shift, so as separate memories an erased one could be imported again.
    """
    entity = msgspec.convert(record, _GraphEntity)
    title = f"{entity.name} ({entity.entity_type})" if entity.entity_type else entity.name
    text = "\n".join([title, *(f"- {observation}" for observation in entity.observations)])
    if text := strip_injected_memories(text):
        yield _build_graph_note(line, text, f"entity:{entity.name}", source)


def read_graph_relation(record: JsonRecord, line: int, source: str) -> Iterator[ImportItem]:
    """Yield a relation of the MCP memory server, identified like there by its two entities and its type."""
    relation = msgspec.convert(record, _GraphRelation)
    text = f"{relation.start} {relation.relation.replace('_', ' ')} {relation.to}"
    yield _build_graph_note(line, text, f"relation:{relation.start}\n{relation.relation}\n{relation.to}", source)


def _build_graph_note(line: int, text: str, key: str, source: str) -> ParsedNote:
    """Build a note whose scope and identity include the repository of `source`: projects may reuse entity names."""
    scope = find_project_scope(Path(source).parent) or "global"
    return ParsedNote(line, Note(text, scope=scope, source=source, identity=f"mcp-memory:{scope}:{key}"))


def read_exported_memory(record: JsonRecord, line: int, source: str) -> Iterator[ImportItem]:
    """Yield a memory from `helix export`. Ignore a summary: as a plain memory it would outlive erased sources."""
    if msgspec.convert(record, _ExportVersion).helix != 1:
        raise InvalidInput("a newer Helix wrote this record; upgrade Helix")
    memory = msgspec.convert(record, _ExportedMemory)
    if memory.sources:
        yield IgnoredRecord("derived")
        return
    note = Note(
        memory.text,
        scope=memory.scope,
        type=memory.type,
        origin=memory.origin,
        tags=memory.tags,
        audience=memory.audience,
        speaker=memory.speaker,
        thread=memory.thread,
        source=memory.source or source,
        at=parse_record_timestamp(memory.at),
        ttl=memory.ttl,
        identity=f"helix:{memory.id}",
    )
    yield ParsedNote(line, note, bytes.fromhex(memory.id), memory.pinned)
