import json
from compression import zstd

import pytest
from agent_files import build_codex_rollout, read_items, read_notes, user_home, write_lines  # noqa: F401

from helix.importers.items import UNKNOWN_RECORD

TURN_ID_PREFIX = "0198c0de-0000-7000-8000-00000000000"


def build_response_item(role, text):
    return "response_item", {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def build_message_event(role, text):
    return "event_msg", {"type": "user_message" if role == "user" else "agent_message", "message": text}


def build_completed_item(role, text):
    item_type = "UserMessage" if role == "user" else "AgentMessage"
    return "event_msg", {"type": "item_completed", "item": {"type": item_type, "content": [{"text": text}]}}


@pytest.mark.parametrize(
    "encoders",
    [
        [build_response_item],
        [build_message_event],
        [build_completed_item],
        [build_response_item, build_message_event],
        [build_completed_item, build_response_item],
    ],
)
def test_message_is_imported_once_for_any_encoding(tmp_path, encoders):
    turns = [("user", "run it"), ("assistant", "It ran."), ("user", "run it"), ("assistant", "It ran.")]
    injected_records = [
        build_response_item("developer", "rules"),
        build_response_item("user", "<environment_context>x</environment_context>"),
    ]
    injected_records.append(build_response_item("user", "# AGENTS.md instructions for /x\n\nrules"))
    notes = read_notes(
        write_lines(
            tmp_path / "a",
            build_codex_rollout(*injected_records, *(encode(*turn) for turn in turns for encode in encoders)),
        )
    )
    assert [(note.speaker, note.text) for note in notes] == turns
    assert len({note.identity for note in notes}) == 4


def test_reply_includes_activity_and_scope_comes_from_recorded_remote(tmp_path):
    failure = json.dumps({"output": "error: no such crate", "metadata": {"exit_code": 1}})
    arguments = json.dumps({"command": ["bash", "-lc", "cargo build"]})
    records = build_codex_rollout(
        build_message_event("user", "# Context from my IDE setup:\nopen tabs\n## My request for Codex:\nbuild it"),
        ("response_item", {"type": "function_call", "name": "shell", "arguments": arguments, "call_id": "1"}),
        ("response_item", {"type": "function_call_output", "call_id": "1", "output": failure}),
        ("response_item", {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Add File: a.rs\n+x"}),
        build_message_event("assistant", "Built."),
        git={"repository_url": "https://example.com/acme/shop.git"},
    )
    uncompressed_path = write_lines(tmp_path / "a.jsonl", records)
    (tmp_path / "a.jsonl.zst").write_bytes(zstd.compress(uncompressed_path.read_bytes()))
    prompt, reply = read_notes(tmp_path / "a.jsonl.zst")
    assert (prompt.text, prompt.origin, prompt.scope) == ("build it", "user", "project:example.com/acme/shop")
    assert reply.text == "Built.\n\nEdited: a.rs\nRan: `cargo build`\nFailed: `cargo build` with error: no such crate"
    assert [note.identity for note in read_notes(uncompressed_path)] == [prompt.identity, reply.identity]


@pytest.mark.parametrize("source", ["exec", {"subagent": "review"}])
def test_script_or_parent_agent_prompt_has_agent_origin(tmp_path, source):
    assert (
        read_notes(
            write_lines(tmp_path / "a", build_codex_rollout(build_message_event("user", "review"), source=source))
        )[0].origin
        == "agent"
    )


def test_fork_shares_identities_of_copied_turns(tmp_path):
    def read_identities(session_id, *turns):
        lines = [
            (
                ("event_msg", {"type": "task_started", "turn_id": TURN_ID_PREFIX + turn}),
                build_message_event("user", turn),
            )
            for turn in turns
        ]
        records = build_codex_rollout(*(line for pair in lines for line in pair), id=session_id)
        return [note.identity for note in read_notes(write_lines(tmp_path / "a", records))]

    parent, fork = read_identities("parent", "1", "2"), read_identities("fork", "1", "3")
    assert parent[0] == fork[0]
    assert parent[1] != fork[1]


def test_completed_command_item_records_failure(tmp_path):
    command = {"type": "CommandExecution", "id": "exec-1", "command": ["/bin/bash", "-lc", "make"], "exit_code": 2}
    command_event = (
        "event_msg",
        {"type": "item_completed", "item": command | {"aggregated_output": "cc: error: no input\n"}},
    )
    path = write_lines(tmp_path / "a", build_codex_rollout(("world_state", {"full": True}), command_event))
    assert read_notes(path)[0].text == "Ran: `make`\nFailed: `make` with cc: error: no input"
    assert UNKNOWN_RECORD not in read_items(path)


def test_content_labelled_as_injected_is_dropped(tmp_path):
    message = {
        "type": "message",
        "role": "user",
        "content": [{"text": "Keep working on the goal."}, {"text": "Add a footer"}],
        "internal_chat_message_metadata_passthrough": {"content_item_kinds": ["goals.reminder", "user.text"]},
    }
    records = build_codex_rollout(("response_item", message), build_completed_item("user", "Add a footer"))
    assert [note.text for note in read_notes(write_lines(tmp_path / "a", records))] == ["Add a footer"]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("\n# Files mentioned by the user:\n\n## a.png: /a.png\n\n## My request:\ncrop it", "crop it"),
        ('<in-app-browser-context source="x">\nurl\n</in-app-browser-context>\n## My request:\ncrop it', "crop it"),
        ("We use Go.\n## My request:\nport it", "We use Go.\n## My request:\nport it"),
    ],
)
def test_app_context_before_request_is_dropped(tmp_path, prompt, expected):
    assert (
        read_notes(write_lines(tmp_path / "a", build_codex_rollout(build_message_event("user", prompt))))[0].text
        == expected
    )
