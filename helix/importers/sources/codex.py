"""Reader for Codex rollouts: JSON Lines of `timestamp`, `type` and `payload`, with three encodings of a message."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from helix.config.repositories import get_remote_scope
from helix.domain.types import Origin
from helix.importers.items import UNKNOWN_RECORD, ImportItem, JsonRecord, RawTimestamp, parse_record_timestamp
from helix.importers.sources.transcript import Transcript, as_directory

_RECORD_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_METADATA_RECORD_TYPES = ("dynamic_tools_updated", "security_risk_score", "token_usage_record", "world_state")
_SHELL_TOOL_NAMES = ("shell", "shell_command", "exec_command", "container.exec")
_PATCHED_PATH_PATTERN = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\r?$", re.MULTILINE)
_NONZERO_EXIT_PATTERN = re.compile(r"^(?:Exit code:|Process exited with code) -?[1-9]", re.MULTILINE)


class _RolloutRecord(msgspec.Struct):
    payload: JsonRecord
    timestamp: RawTimestamp = None


class _CodexContentPart(msgspec.Struct):
    text: str | None = None


class CodexTranscript(Transcript):
    """A Codex rollout file."""

    name = "codex"
    _remote_url = ""
    _prompt_origin: Origin = "user"
    _prompt_speaker = "user"

    @staticmethod
    def matches_record(record: JsonRecord) -> bool:
        return record.get("type") in _RECORD_TYPES and "payload" in record

    def read_metadata(self, record: JsonRecord) -> None:
        payload = _as_record(record.get("payload"))
        if record.get("type") == "session_meta":
            self.thread = str(payload.get("id") or self.thread)
            self._remote_url = str(_as_record(payload.get("git")).get("repository_url") or "")
            session_source = payload.get("source") or "cli"
            if session_source not in ("cli", "vscode"):  # a script, an MCP client or a parent agent writes the prompts
                self._prompt_origin = "agent"
                self._prompt_speaker = "assistant" if "subagent" in _as_record(session_source) else "user"
        self.directory = as_directory(payload.get("cwd"))

    def get_scope(self) -> str:
        """Prefer the recorded remote, which stays correct if the checkout is deleted or replaced by another project."""
        return get_remote_scope(self._remote_url) if self._remote_url else super().get_scope()

    def process_record(self, record: JsonRecord) -> Iterator[ImportItem]:
        if record.get("type") not in _RECORD_TYPES:
            yield from () if record.get("type") in _METADATA_RECORD_TYPES else [UNKNOWN_RECORD]
            return
        rollout_record = msgspec.convert(record, _RolloutRecord)
        self.timestamp = parse_record_timestamp(rollout_record.timestamp) or self.timestamp
        payload = rollout_record.payload
        match record["type"], payload.get("type"):
            case "event_msg", "task_started" | "turn_started":
                yield from self.close_answered_reply()
                self.turn_id = str(payload.get("turn_id") or "")
            case "event_msg", "user_message":
                yield from self._handle_message("user", payload.get("message"))
            case "event_msg", "agent_message":
                yield from self._handle_message("assistant", payload.get("message"))
            case "event_msg", "item_completed":
                yield from self._handle_completed_item(_as_record(payload.get("item")))
            case "response_item", "message":
                yield from self._handle_message(payload.get("role"), _extract_message_content(payload))
            case "response_item", "function_call" | "custom_tool_call" | "local_shell_call":
                self._handle_tool_call(payload)
            case "response_item", "function_call_output" | "custom_tool_call_output":
                self._handle_tool_output(str(payload.get("call_id")), payload.get("output"))
            case "compacted", _:
                yield from self.emit_summary(msgspec.convert(payload.get("message") or "", str), None)

    def _handle_message(self, role: object, content: object) -> Iterator[ImportItem]:
        parts = msgspec.convert(content, str | list[_CodexContentPart])
        texts = [parts] if isinstance(parts, str) else [part.text or "" for part in parts]
        if role == "user":
            yield from self.emit_prompt(texts, None, origin=self._prompt_origin, speaker=self._prompt_speaker)
        elif role == "assistant":
            for text in texts:
                self.append_reply_text(text, None)

    def _handle_completed_item(self, item: JsonRecord) -> Iterator[ImportItem]:
        match item.get("type"):
            case "UserMessage":
                yield from self._handle_message("user", item.get("content"))
            case "AgentMessage":
                yield from self._handle_message("assistant", item.get("content"))
            case "CommandExecution":
                self.record_tool_call(None, str(item.get("id")), command=_extract_command_line(item.get("command")))
                if item.get("exit_code"):
                    output = item.get("aggregated_output") or f"{item.get('stderr') or ''}\n{item.get('stdout') or ''}"
                    self.record_tool_failure(str(item.get("id")), str(output))
            case "FileChange":
                self.record_tool_call(None, "", paths=_as_record(item.get("changes")))

    def _handle_tool_call(self, payload: JsonRecord) -> None:
        arguments = _as_record(payload.get("action")) or _parse_embedded_json(payload.get("arguments"))
        is_shell = payload.get("name", "shell") in _SHELL_TOOL_NAMES
        command = _extract_command_line(arguments.get("command") or arguments.get("cmd")) if is_shell else ""
        patch = str(payload.get("input") or arguments.get("input")) if payload.get("name") == "apply_patch" else command
        self.record_tool_call(
            None, str(payload.get("call_id")), command=command, paths=_PATCHED_PATH_PATTERN.findall(patch)
        )

    def _handle_tool_output(self, call_id: str, output: object) -> None:
        """Record a failure if `output`, a JSON envelope or plain text, reports a nonzero exit code."""
        envelope = _parse_embedded_json(output)
        if _as_record(envelope.get("metadata")).get("exit_code"):
            self.record_tool_failure(call_id, str(envelope.get("output")))
        elif isinstance(output, str) and _NONZERO_EXIT_PATTERN.search(output[:200]):
            self.record_tool_failure(call_id, output)


def _as_record(value: object) -> JsonRecord:
    return value if isinstance(value, dict) else {}


def _extract_message_content(message: JsonRecord) -> object:
    """Return the content of `message`. For the user role, omit the parts that Codex labels as its own."""
    content: Any = message.get("content")
    kinds: Any = _as_record(message.get("internal_chat_message_metadata_passthrough")).get("content_item_kinds")
    is_labelled = isinstance(content, list) and isinstance(kinds, list) and len(kinds) == len(content)
    if not is_labelled or message.get("role") != "user":
        return content
    return [part for part, kind in zip(content, kinds, strict=True) if str(kind).startswith(("user.", "unknown"))]


def _parse_embedded_json(text: Any) -> JsonRecord:
    """Return the JSON object in `text`, or an empty dict: a model wrote `text`, so it may be malformed."""
    try:
        return _as_record(json.loads(text))
    except TypeError, ValueError, RecursionError:
        return {}


def _extract_command_line(command: object) -> str:
    """Return `command` as one string, without a shell wrapper such as `bash -lc`."""
    if not isinstance(command, list):
        return str(command or "")
    words = [str(word) for word in command]
    return words[-1] if len(words) > 2 and words[-2] in ("-c", "-lc", "-Command") else shlex.join(words)
