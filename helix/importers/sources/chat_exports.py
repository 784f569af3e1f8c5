"""Readers for ChatGPT and Claude.ai account exports. These record no repository, so their notes are global."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from helix.domain.types import Note
from helix.importers.filters import is_acknowledgement, strip_injected_memories
from helix.importers.items import (
    UNKNOWN_RECORD,
    IgnoredRecord,
    ImportItem,
    JsonRecord,
    ParsedNote,
    RawTimestamp,
    capture_record_errors,
    parse_record_timestamp,
    to_qualified_id,
)

_CHATGPT_MARKUP_PATTERN = re.compile("\ue200([^\ue200\ue201]*)\ue201")


class _ChatGptNode(msgspec.Struct):
    parent: str | None = None
    message: JsonRecord | None = None


class _ChatGptConversation(msgspec.Struct):
    mapping: dict[str, _ChatGptNode]
    id: str | None = None
    conversation_id: str | None = None
    current_node: str | None = None
    create_time: RawTimestamp = None


class _ChatGptAuthor(msgspec.Struct):
    role: str


class _ChatGptMessage(msgspec.Struct):
    author: _ChatGptAuthor
    content: JsonRecord
    create_time: RawTimestamp = None
    recipient: str | None = None
    metadata: JsonRecord | None = None


class _ClaudeConversation(msgspec.Struct):
    uuid: str
    chat_messages: list[Any]
    created_at: RawTimestamp = None


class _ChatContentPart(msgspec.Struct):
    type: str = ""
    text: str | None = None


class _ClaudeMessage(msgspec.Struct):
    sender: Literal["human", "assistant"]
    uuid: str | None = None
    text: str | None = None
    content: list[_ChatContentPart] | None = None
    created_at: RawTimestamp = None


class _ClaudeProjectDocument(msgspec.Struct):
    uuid: str | None = None
    filename: str = ""
    content: str | None = None


class _ClaudeProject(msgspec.Struct):
    uuid: str
    name: str = ""
    description: str | None = None
    prompt_template: str | None = None
    docs: list[_ClaudeProjectDocument] = []
    created_at: RawTimestamp = None
    is_starter_project: bool = False


def read_chatgpt_conversation(record: JsonRecord, line: int, source: str) -> Iterator[ImportItem]:
    """Yield the messages on the branch of a ChatGPT conversation that the user last viewed."""
    conversation = msgspec.convert(record, _ChatGptConversation)
    thread = f"chatgpt:{conversation.conversation_id or conversation.id or conversation.create_time}"
    timestamp = conversation.create_time

    def read_message(native_id: str, fields: JsonRecord) -> Iterator[ImportItem]:
        nonlocal timestamp
        message = msgspec.convert(fields, _ChatGptMessage)
        timestamp = message.create_time or timestamp
        role = message.author.role
        if role not in ("user", "assistant", "system", "tool"):
            yield UNKNOWN_RECORD
        is_hidden = (message.metadata or {}).get("is_visually_hidden_from_conversation")
        is_prose = message.content.get("content_type", "text") in ("text", "multimodal_text")
        if role in ("user", "assistant") and is_prose and not is_hidden and message.recipient in (None, "all"):
            parts = msgspec.convert(message.content.get("parts") or [], list[str | _ChatContentPart | None])
            text = "\n\n".join(
                filter(None, (part.text if isinstance(part, _ChatContentPart) else part for part in parts))
            )
            text = _CHATGPT_MARKUP_PATTERN.sub(_render_markup, text)
            yield from _emit_turn(
                line, text, role == "user", f"chatgpt:{to_qualified_id(native_id, thread)}", thread, source, timestamp
            )

    for native_id in _get_current_branch(conversation):
        if fields := conversation.mapping[native_id].message:
            yield from capture_record_errors(line, read_message(native_id, fields))


def _render_markup(markup: re.Match[str]) -> str:
    """Return the inline text that ChatGPT displays for `markup`, which is empty for a citation or a widget."""
    match markup[1].split("\ue202"):
        case ["entity", fields]:
            with suppress(ValueError, IndexError, RecursionError):
                return str(msgspec.json.decode(fields, type=list[Any])[1])  # kind, name and description
            return fields
        case ["url" | "link_title", title, target]:
            return f"{title} ({target})" if target.startswith("http") else title
    return ""


def _get_current_branch(conversation: _ChatGptConversation) -> list[str]:
    """Return the node IDs from the root to the current node or, if that is missing, to the latest leaf."""
    node_id = conversation.current_node
    if node_id not in conversation.mapping:
        parent_ids = {node.parent for node in conversation.mapping.values()}
        leaf_ids = [native_id for native_id in reversed(conversation.mapping) if native_id not in parent_ids]
        node_id = max(leaf_ids, key=lambda leaf_id: _get_creation_time(conversation.mapping[leaf_id]), default=None)
    branch: dict[str, None] = {}
    while node_id is not None and node_id in conversation.mapping and node_id not in branch:
        branch[node_id] = None
        node_id = conversation.mapping[node_id].parent
    return list(reversed(branch))


def _get_creation_time(node: _ChatGptNode) -> float:
    create_time = (node.message or {}).get("create_time")
    return create_time if isinstance(create_time, int | float) else 0


def read_claude_conversation(record: JsonRecord, line: int, source: str) -> Iterator[ImportItem]:
    """Yield the messages of a Claude.ai conversation, without thinking blocks, tool calls and attachments."""
    conversation = msgspec.convert(record, _ClaudeConversation)
    thread = f"claude.ai:{conversation.uuid}"

    def read_message(index: int, fields: object) -> Iterator[ImportItem]:
        message = msgspec.convert(fields, _ClaudeMessage)
        text = "\n\n".join(part.text for part in message.content or () if part.type == "text" and part.text)
        identity = f"claude.ai:{to_qualified_id(message.uuid or str(index), conversation.uuid)}"
        timestamp = message.created_at or conversation.created_at
        # `message.text` has filler text for non-text blocks, so it is a fallback only if there are none.
        if all(part.type == "text" for part in message.content or ()):
            text = text or message.text or ""
        if message.content and not text:
            yield IgnoredRecord("without text")
        yield from _emit_turn(line, text, message.sender == "human", identity, thread, source, timestamp)

    for index, fields in enumerate(conversation.chat_messages):
        yield from capture_record_errors(line, read_message(index, fields))


def read_claude_project(record: JsonRecord, line: int, source: str) -> Iterator[ImportItem]:
    """Yield the description, instructions and documents of a Claude.ai project."""
    project = msgspec.convert(record, _ClaudeProject)
    thread = f"claude.ai:{project.uuid}"
    parts = [
        ("description", project.name, project.description),
        ("instructions", project.name, project.prompt_template),
    ]
    parts += [(document.uuid or document.filename, document.filename, document.content) for document in project.docs]
    for native_id, title, body in parts:
        if body and not project.is_starter_project:
            text, timestamp = f"{title}\n\n{strip_injected_memories(body)}", parse_record_timestamp(project.created_at)
            yield ParsedNote(
                line, Note(text, thread=thread, source=source, at=timestamp, identity=f"{thread}/{native_id}")
            )


def _emit_turn(
    line: int, text: str, is_from_user: bool, identity: str, thread: str, source: str, timestamp: RawTimestamp
) -> Iterator[ImportItem]:
    """Yield a note for one message, unless `text` is empty or only the user's acknowledgement."""
    text = strip_injected_memories(text)
    if text and not (is_from_user and is_acknowledgement(text)):
        note = Note(
            text,
            type="episode",
            origin="user" if is_from_user else "agent",
            speaker="user" if is_from_user else "assistant",
            thread=thread,
            source=source,
            at=parse_record_timestamp(timestamp),
            identity=identity,
        )
        yield ParsedNote(line, note)
