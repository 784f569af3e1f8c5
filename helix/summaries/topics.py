"""The topic of a summary. Only the marks in its headers record it, and only while a source still names the topic.

A title is always computed from visible sources.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from helix.domain.timestamps import to_datetime
from helix.events.bodies import Content
from helix.events.crdt.merge import MemoryState, Version
from helix.events.crypto.encryption import NONCE_BYTES
from helix.events.event import Event
from helix.events.placeholders import compute_keyed_hash
from helix.projections.entities import extract_content_entities
from helix.projections.memories import MemoryRow
from helix.projections.reader import MemoryReader

MAX_TOPIC_SOURCE_COUNT = 60
PROJECT_TOPIC_KIND, THREAD_TOPIC_KIND = "project", "thread"


class Topic(NamedTuple):
    """A project, a thread, or an entity with its kind and key."""

    kind: str
    key: str = ""

    @property
    def is_entity(self) -> bool:
        return self.kind not in (PROJECT_TOPIC_KIND, THREAD_TOPIC_KIND)


class ScopedTopic(NamedTuple):
    """A topic within one scope and audience. It has at most one summary."""

    topic: Topic
    scope: str
    audience: tuple[str, ...]


def iter_topics(content: Content) -> Iterator[Topic]:
    """Yield each topic whose summary could have `content` as a source."""
    yield Topic(PROJECT_TOPIC_KIND)
    if content.thread is not None:
        yield Topic(THREAD_TOPIC_KIND, content.thread)
    yield from (Topic(kind, key) for kind, key, _ in extract_content_entities(content))


def compute_topic_mark(hashing_key: bytes, topic: Topic, version: Version, body_event: Event | None = None) -> bytes:
    """Return the keyed hash that marks `version` as a source for `topic`. `body_event` defaults to its latest.

    An entity's name is salted with the nonce of a body that contains it, so no guess can be tested once that body is
    erased. A version has one thread and one project, so their marks need no name and survive a re-mask.
    """
    body = (body_event or version.body_events[-1]).body
    assert body is not None
    name = (body[:NONCE_BYTES].hex(), topic.key) if topic.is_entity else ()
    return compute_keyed_hash(hashing_key, "summary", "\0".join((version.event.id.hex(), topic.kind, *name)))


def find_scoped_topic(reader: MemoryReader, state: MemoryState) -> ScopedTopic | None:
    """Return the topic of the summary `state`, or None if no marked source still has its body."""
    derive_events = [version.event for version in reversed(state.versions) if version.event.header.kind == "derive"]
    if not (marks := {mark for event in derive_events for mark in event.public.marks or ()}):
        return None
    hashing_key = reader.log.hashing_key
    for memory_id in dict.fromkeys(memory_id for event in derive_events for memory_id in event.public.asked):
        for version in reversed(reader.get_state(memory_id).versions):
            for body_event in version.body_events:
                content = reader.decrypt_content(body_event)
                for topic in iter_topics(content):
                    if compute_topic_mark(hashing_key, topic, version, body_event) in marks:
                        return ScopedTopic(topic, content.scope, content.audience)
    return None


def build_title(topic: Topic, rows: Sequence[MemoryRow]) -> tuple[str, bytes] | None:
    """Return the title line for a summary of `rows`, and the id of the memory that it cites."""
    oldest_row = min(rows, key=lambda row: (row.at, row.written_at))
    if topic.kind == PROJECT_TOPIC_KIND:
        return f"Project {oldest_row.content.scope.removeprefix('project:')}:", oldest_row.id
    if topic.kind == THREAD_TOPIC_KIND:
        if oldest_row.content.speaker or not oldest_row.content.source:
            return f"Conversation of {to_datetime(oldest_row.at):%Y-%m-%d}:", oldest_row.id
        file_name = oldest_row.content.source.replace("\\", "/").rpartition("/")[2]
        return f"From {' '.join(file_name.split())}:", oldest_row.id
    names = (
        (entity.name, row.id) for row in rows for entity in extract_content_entities(row.content) if entity[:2] == topic
    )
    return next(((f"About {' '.join(name.split())}:", memory_id) for name, memory_id in names), None)
