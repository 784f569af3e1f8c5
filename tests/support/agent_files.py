"""A temporary user home directory, and builders for agent transcripts and exports."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest

TRANSCRIPT_START_TIME = datetime(2025, 3, 1, 9, tzinfo=UTC)


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    """Redirect the home directory, so that tests cannot reach the real user's agent files or routes."""
    home = tmp_path / "the usér"
    home.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
    monkeypatch.setenv("CODEX_HOME", str(home / ".codex"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_APPDATA", str(home / "AppData"))
    return home


def create_repository(path, remote="git@example.com:acme/shop.git"):
    """Create a minimal git repository at `path` whose origin is `remote`, and return `path`."""
    (path / ".git").mkdir(parents=True)
    (path / ".git/config").write_text(f'[remote "origin"]\n\turl = {remote}\n')
    return path


def write_lines(path, records, mode="w"):
    """Write one line per record, strings verbatim and other values as JSON, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8") as file:
        file.writelines(f"{record if isinstance(record, str) else json.dumps(record)}\n" for record in records)
    return path


def write_export(directory, content, name="export.json", **json_options):
    """Write `content`, bytes verbatim and other values as JSON, to `name` in `directory`, and return the path."""
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, **json_options).encode())
    return path


class ClaudeTranscriptBuilder:
    """Builds the records of one Claude Code conversation, with deterministic IDs and timestamps."""

    def __init__(self, cwd="/gone/shop", name="one"):
        self.cwd, self.id, self.record_count = str(cwd), str(uuid.uuid5(uuid.NAMESPACE_DNS, name)), 0

    def build_record(self, record_type, content=None, **fields):
        self.record_count += 1
        return {
            "type": record_type,
            "uuid": str(uuid.uuid5(uuid.UUID(self.id), str(self.record_count))),
            "sessionId": self.id,
            "cwd": self.cwd,
            "timestamp": (TRANSCRIPT_START_TIME + timedelta(seconds=self.record_count)).isoformat(),
            "message": {"role": record_type, "content": content},
        } | fields

    def build_user_record(self, content, **fields):
        """Return a user message record."""
        return self.build_record("user", content, **fields)

    def build_assistant_record(self, text, **fields):
        """Return an assistant message record."""
        return self.build_record("assistant", [{"type": "text", "text": text}], **fields)

    def build_tool_records(self, name, arguments, output="done", failed=False):
        """Return the records of a tool call and its result."""
        call_id = f"call-{self.record_count}"
        return [
            self.build_record("assistant", [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]),
            self.build_user_record(
                [{"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": failed}]
            ),
        ]

    def build_turn(self, prompt, answer):
        """Return the records of a prompt and its answer."""
        return [self.build_user_record(prompt), self.build_assistant_record(answer)]


def build_codex_rollout(*payloads, **session_metadata):
    """Return the records of a Codex rollout: `session_meta`, then one for each (type, payload) pair."""
    lines = [("session_meta", {"id": "rollout-1", "cwd": "/gone/shop", "source": "cli"} | session_metadata), *payloads]
    return [
        {"timestamp": TRANSCRIPT_START_TIME.isoformat(), "type": record_type, "payload": payload}
        for record_type, payload in lines
    ]


def read_items(path):
    """Return all items that the readers yield for the file at `path`."""
    from helix.importers.formats import open_input
    from helix.importers.items import UnreadFile
    from helix.importers.walk import CandidateFile

    with open_input(CandidateFile(path, True, 0)) as input_file:
        return [input_file] if isinstance(input_file, UnreadFile) else list(input_file.iter_items())


def read_notes(path):
    """Return only the notes in the file at `path`."""
    from helix.importers.items import ParsedNote

    return [item.note for item in read_items(path) if isinstance(item, ParsedNote)]
