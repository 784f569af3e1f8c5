"""The base class of transcript readers: groups records into turns, assigns identities and selects the content.

A turn yields the prompt and one reply: the final answer, any long explanation before it, and a few lines that list
edited files, commands and errors. A reply's identity comes from its first record, so a turn that was imported while
in progress is edited, not duplicated, by the next import.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b
from itertools import islice
from typing import IO, ClassVar

from helix.config.repositories import get_working_scope
from helix.domain.types import Note, Origin
from helix.importers import filters
from helix.importers.items import (
    ImportItem,
    InvalidRecord,
    JsonRecord,
    ParsedNote,
    TranscriptCheckpoint,
    capture_record_errors,
    is_globally_unique,
    to_qualified_id,
)
from helix.importers.json_records import JsonLine, iter_json_lines

UNKNOWN_PROJECT_SCOPE = "project:unknown"
MAX_HEAD_LINE_COUNT = 200
_MIN_EXPLANATION_CHARACTERS = 400  # shorter prose between tool calls only announces the next call
_MAX_ACTIVITY_COUNTS = {"Edited": 20, "Ran": 8, "Failed": 4}


def as_directory(value: object) -> str | None:
    """Return `value` if it is a string that a file system could accept as a path, else None."""
    is_valid_path = (
        isinstance(value, str) and len(value) < 1024 and not re.search(r"[\0\ud800-\udfff]|[^/\\]{256}", value)
    )
    return str(value) if is_valid_path else None


@dataclass
class _PendingReply:
    """A reply that is being accumulated. `activity` maps each label to an insertion-ordered set of entries."""

    identity: str
    line: int
    thread: str
    timestamp: datetime | None
    prose: list[str] = field(default_factory=list)
    ends_in_prose: bool = False
    commands_by_call_id: dict[str, str] = field(default_factory=dict)
    activity: dict[str, dict[str, None]] = field(default_factory=lambda: {label: {} for label in _MAX_ACTIVITY_COUNTS})

    def render_text(self) -> str:
        """Return the long explanations, the final answer and the latest activity entries as one text."""
        prose = [text for text in self.prose[:-1] if len(text) >= _MIN_EXPLANATION_CHARACTERS] + self.prose[-1:]
        activity_lines = [
            f"{label}: {(', ' if label == 'Edited' else '; ').join(list(entries)[-_MAX_ACTIVITY_COUNTS[label] :])}"
            for label, entries in self.activity.items()
            if entries
        ]
        return "\n\n".join([*prose, "\n".join(activity_lines)]).strip()


class Transcript(ABC):
    """A reader for one transcript. A conversation belongs to the `directory` in which it started.

    A subclass sets `name`, which prefixes identities and threads, and implements the three abstract methods. Its
    `process_record` calls the `emit_*`, `append_reply_text` and `record_tool_*` methods, whose `native_id` is the
    agent's own ID for the record, if it has one.
    """

    name: ClassVar[str]

    def __init__(self, source: str) -> None:
        self.source = source
        self.directory: str | None = None
        self.thread = blake2b(ascii(source).encode(), digest_size=8).hexdigest()  # fallback for a missing session ID
        self.timestamp: datetime | None = None
        self.turn_id = ""
        self._scope = UNKNOWN_PROJECT_SCOPE
        self._identity_prefix, self._identity_sequence = "", 0
        self._checkpoint = TranscriptCheckpoint()
        self._reply: _PendingReply | None = None
        self._last_prompt = ""

    @staticmethod
    @abstractmethod
    def matches_record(record: JsonRecord) -> bool:
        """Return whether `record` belongs to this agent's transcript format."""

    @abstractmethod
    def read_metadata(self, record: JsonRecord) -> None:
        """Set `directory` and other conversation-wide attributes from `record`, one of the first records."""

    @abstractmethod
    def process_record(self, record: JsonRecord) -> Iterator[ImportItem]:
        """Process the next `record` and yield the items that it completes."""

    def read_head(self, lines: Iterable[JsonLine]) -> None:
        """Read metadata from the first `lines` until `directory` is set. It is not stored, so every read does this."""
        for line in islice(lines, MAX_HEAD_LINE_COUNT):
            if isinstance(line.record, dict):
                self.read_metadata(line.record)
                if self.directory:
                    return

    def get_scope(self) -> str:
        """Return the project scope of the conversation."""
        return get_working_scope(self.directory) if self.directory else UNKNOWN_PROJECT_SCOPE

    def read_items(self, stream: IO[bytes], start: TranscriptCheckpoint) -> Iterator[ImportItem]:
        """Yield the items from `start`, where `stream` is positioned. Each checkpoint follows all earlier items."""
        self._scope = self.get_scope()
        self.turn_id, self._identity_prefix, self._identity_sequence = start.turn, start.stem, start.count
        for line in iter_json_lines(stream, start.offset, start.line):
            if not isinstance(line.record, InvalidRecord):
                self._checkpoint = TranscriptCheckpoint(
                    line.offset, line.number, self.turn_id, self._identity_prefix, self._identity_sequence
                )
                yield from capture_record_errors(line.number, self.process_record(line.record))
            elif line.is_complete:  # an incomplete line is still being written
                yield line.record
        yield from self._close_reply()

    def emit_prompt(
        self, blocks: Iterable[str], native_id: str | None, *, origin: Origin, speaker: str
    ) -> Iterator[ImportItem]:
        """Yield the items for a user-role message. One with only injected text yields no prompt, but ends an answer."""
        text = "\n\n".join(filter(None, map(filters.extract_prompt_text, blocks)))
        if not text:
            yield from self.close_answered_reply()
        elif text != self._last_prompt:
            yield from self._close_reply()
            yield self._checkpoint
            self._last_prompt = text
            identity = self._assign_identity(native_id)
            if not filters.is_acknowledgement(text):
                origin = origin if filters.is_likely_human_written(text) else "agent"
                yield self._build_note(
                    self._checkpoint.line, text, identity, speaker, origin, self.thread, self.timestamp
                )

    def emit_summary(self, text: str, native_id: str | None) -> Iterator[ImportItem]:
        """Yield a note for a summary or a title that the agent wrote. It belongs to no turn."""
        if text := filters.strip_injected_memories(text):
            yield self._build_note(
                self._checkpoint.line,
                text,
                self._assign_identity(native_id),
                "assistant",
                "agent",
                self.thread,
                self.timestamp,
            )

    def close_answered_reply(self) -> Iterator[ImportItem]:
        """Yield the pending reply and a checkpoint if the reply ends in prose, so later output starts a new one."""
        if self._reply and self._reply.ends_in_prose:
            yield from self._close_reply()
            yield self._checkpoint

    def append_reply_text(self, text: str, native_id: str | None) -> None:
        """Append the agent's prose `text` to the pending reply."""
        text = filters.strip_injected_memories(text)
        reply = self._open_reply(native_id)
        if not text or (reply.prose and reply.prose[-1].endswith(text)):  # some agents record each message twice
            return
        if reply.ends_in_prose:
            reply.prose[-1] += f"\n\n{text}"
        else:
            reply.prose.append(text)
        reply.ends_in_prose = True

    def record_tool_call(
        self, native_id: str | None, call_id: str, *, command: str = "", paths: Iterable[str] = ()
    ) -> None:
        """Add the `command` that a tool call ran and the `paths` that it edited to the pending reply."""
        reply = self._open_reply(native_id)
        reply.ends_in_prose = False
        reply.activity["Edited"].update(dict.fromkeys(self._to_relative_path(path) for path in paths if path))
        command = re.sub(r"^cd \S+ && ", "", command.strip())
        if filters.is_significant_command(command):
            reply.commands_by_call_id[call_id] = command
            reply.activity["Ran"][f"`{command}`"] = None

    def record_tool_failure(self, call_id: str, output: str) -> None:
        """Add the error line of a failed command. Other tools' output, including Helix's own, is never imported."""
        if self._reply and call_id in self._reply.commands_by_call_id and (line := filters.find_error_line(output)):
            self._reply.activity["Failed"][f"`{self._reply.commands_by_call_id[call_id]}` with {line}"] = None

    def _open_reply(self, native_id: str | None) -> _PendingReply:
        """Return the pending reply, starting one if necessary."""
        self._last_prompt = ""
        self._reply = self._reply or _PendingReply(
            self._assign_identity(native_id), self._checkpoint.line, self.thread, self.timestamp
        )
        return self._reply

    def _close_reply(self) -> Iterator[ImportItem]:
        reply, self._reply = self._reply, None
        if reply and (text := reply.render_text()):
            yield self._build_note(
                reply.line, text, reply.identity, "assistant", "agent", reply.thread, reply.timestamp
            )

    def _assign_identity(self, native_id: str | None) -> str:
        """Return an identity from `native_id`, else from a sequence number within the turn or the timestamp."""
        if native_id:
            return f"{self.name}:{to_qualified_id(native_id, self.thread)}"
        prefix = (
            self.turn_id
            if is_globally_unique(self.turn_id)
            else f"{self.thread}/{self.timestamp.timestamp() if self.timestamp else ''}"
        )
        self._identity_prefix, self._identity_sequence = (
            prefix,
            self._identity_sequence + 1 if prefix == self._identity_prefix else 1,
        )
        return f"{self.name}:{prefix}/{self._identity_sequence}"

    def _to_relative_path(self, path: str) -> str:
        """Return `path` with forward slashes, and relative to `directory` if it is inside it."""
        path, directory = path.replace("\\", "/"), (self.directory or "").replace("\\", "/").rstrip("/")
        return path.removeprefix(f"{directory}/") if directory else path

    def _build_note(
        self, line: int, text: str, identity: str, speaker: str, origin: Origin, thread: str, timestamp: datetime | None
    ) -> ParsedNote:
        note = Note(
            text,
            scope=self._scope,
            type="episode",
            origin=origin,
            speaker=speaker,
            thread=f"{self.name}:{thread}",
            source=self.source,
            at=timestamp,
            identity=identity,
        )
        return ParsedNote(line, note)
