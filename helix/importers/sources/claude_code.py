"""Reader for Claude Code transcripts: JSON Lines in which tool results have the user role."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from helix.domain.types import Origin
from helix.events.errors import InvalidInput
from helix.importers.items import UNKNOWN_RECORD, ImportItem, JsonRecord, RawTimestamp, parse_record_timestamp
from helix.importers.sources.transcript import Transcript, as_directory

_METADATA_RECORD_TYPES = (
    *("agent-name", "ai-title", "custom-title", "file-history-snapshot", "last-prompt"),
    *("permission-mode", "pr-link", "progress", "queue-operation", "system"),
    *("api-request", "api-request-blob", "api-request-route", "api-request-shape"),
    *("atis-latch", "call-started", "cost-state", "tools-used"),
)
_EDIT_TOOL_NAMES = ("Edit", "MultiEdit", "NotebookEdit", "Write")
_SHELL_TOOL_NAMES = ("Bash", "PowerShell")
_REJECTION_PREFIX, _REJECTION_REASON_MARKER = "The user doesn't want to proceed", "the user said:"


class _ContentBlock(msgspec.Struct):
    type: str = "text"
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


_MessageContent = str | list[_ContentBlock | str]


class _TranscriptMessage(msgspec.Struct):
    content: _MessageContent
    model: str | None = None


class _TranscriptEntry(msgspec.Struct, rename="camel"):
    uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    timestamp: RawTimestamp = None
    entrypoint: str | None = None
    origin: Any = None
    is_meta: bool | None = None
    is_sidechain: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None

    def is_from_human(self) -> bool:
        """Return False if a script, a parent agent or a notification wrote the prompt."""
        if isinstance(self.origin, dict):
            return self.origin.get("kind") == "human"
        return not self.is_sidechain and not (self.entrypoint or "").startswith("sdk")


class ClaudeCodeTranscript(Transcript):
    """A transcript of Claude Code or of one of its subagents."""

    name = "claude-code"
    _question_call_id: str | None = None

    @staticmethod
    def matches_record(record: JsonRecord) -> bool:
        record_type = record.get("type")
        if record_type in ("user", "assistant"):
            return "message" in record
        return (record_type == "summary" and "leafUuid" in record) or (
            record_type in _METADATA_RECORD_TYPES and ("sessionId" in record or "snapshot" in record)
        )

    def read_metadata(self, record: JsonRecord) -> None:
        if directory := as_directory(record.get("cwd")):
            self.directory = directory
            with suppress(msgspec.ValidationError, UnicodeError, InvalidInput):  # `process_record` reports it
                self._load_entry(record)

    def process_record(self, record: JsonRecord) -> Iterator[ImportItem]:
        record_type = record.get("type")
        if record_type == "user":
            yield from self._handle_user_message(
                self._load_entry(record),
                _to_content_blocks(msgspec.convert(record.get("message"), _TranscriptMessage).content),
            )
        elif record_type == "assistant":
            self._handle_assistant_message(
                self._load_entry(record), msgspec.convert(record.get("message"), _TranscriptMessage)
            )
        elif record_type == "attachment":
            yield from self._handle_attachment(
                self._load_entry(record), msgspec.convert(record.get("attachment"), JsonRecord)
            )
        elif record_type == "summary":
            if self.directory:  # a file with only titles has no directory and describes other transcripts
                yield from self.emit_summary(
                    msgspec.convert(record.get("summary"), str), f"{record.get('leafUuid')}/title"
                )
        elif record_type not in _METADATA_RECORD_TYPES:
            yield UNKNOWN_RECORD

    def _load_entry(self, record: JsonRecord) -> _TranscriptEntry:
        """Validate the common fields of `record`, and update `timestamp` and `thread` from them."""
        entry = msgspec.convert(record, _TranscriptEntry)
        self.timestamp = parse_record_timestamp(entry.timestamp) or self.timestamp
        if entry.session_id:
            self.thread = f"{entry.session_id}/{entry.agent_id or 'agent'}" if entry.is_sidechain else entry.session_id
        return entry

    def _handle_user_message(self, entry: _TranscriptEntry, blocks: list[_ContentBlock]) -> Iterator[ImportItem]:
        tool_results = [block for block in blocks if block.type == "tool_result"]
        texts = [block.text for block in blocks if block.type == "text"]
        for result in tool_results:
            yield from self._handle_tool_result(entry, result)
        if entry.is_compact_summary:
            yield from self.emit_summary("\n\n".join(texts), entry.uuid)
        elif entry.is_meta:
            yield from self.close_answered_reply()
        elif texts:
            origin: Origin = "user" if entry.is_from_human() and not tool_results else "agent"
            speaker = "assistant" if entry.is_sidechain else "user"
            yield from self.emit_prompt(texts, entry.uuid, origin=origin, speaker=speaker)

    def _handle_tool_result(self, entry: _TranscriptEntry, result: _ContentBlock) -> Iterator[ImportItem]:
        """Yield the user's answer or rejection reason in `result` as a prompt, or record a command failure."""
        is_answer = result.tool_use_id == self._question_call_id and not result.is_error
        if not (result.is_error or is_answer):
            return
        output = "\n".join(
            block.text for block in _to_content_blocks(msgspec.convert(result.content or "", _MessageContent))
        )
        if is_answer or output.startswith(_REJECTION_PREFIX):
            # A tool could forge an answer or a rejection reason, so its origin is `agent`.
            user_text = output if is_answer else output.partition(_REJECTION_REASON_MARKER)[2]
            native_id = entry.uuid and f"{entry.uuid}/{result.tool_use_id}"
            yield from self.emit_prompt([user_text], native_id, origin="agent", speaker="user")
        else:
            self.record_tool_failure(result.tool_use_id, output)

    def _handle_assistant_message(self, entry: _TranscriptEntry, message: _TranscriptMessage) -> None:
        if entry.is_api_error_message or message.model == "<synthetic>":
            return
        for block in _to_content_blocks(message.content):
            if block.type == "text":
                self.append_reply_text(block.text, entry.uuid)
            elif block.type == "tool_use":
                arguments = block.input if isinstance(block.input, dict) else {}
                if block.name == "ExitPlanMode":
                    self.append_reply_text(str(arguments.get("plan") or ""), entry.uuid)
                elif block.name == "AskUserQuestion":
                    self._question_call_id = block.id
                command = arguments.get("command") if block.name in _SHELL_TOOL_NAMES else None
                path = (
                    arguments.get("file_path") or arguments.get("notebook_path")
                    if block.name in _EDIT_TOOL_NAMES
                    else None
                )
                self.record_tool_call(entry.uuid, block.id, command=str(command or ""), paths=[str(path or "")])

    def _handle_attachment(self, entry: _TranscriptEntry, attachment: JsonRecord) -> Iterator[ImportItem]:
        """Import only prompts queued while the agent was busy. Hook output, including Helix's, is dropped."""
        if attachment.get("type") == "queued_command" and attachment.get("commandMode", "prompt") == "prompt":
            entry.origin = attachment.get("origin")
            yield from self._handle_user_message(
                entry, _to_content_blocks(msgspec.convert(attachment.get("prompt"), _MessageContent))
            )


def _to_content_blocks(content: _MessageContent) -> list[_ContentBlock]:
    parts = [content] if isinstance(content, str) else content
    return [_ContentBlock(text=part) if isinstance(part, str) else part for part in parts]
