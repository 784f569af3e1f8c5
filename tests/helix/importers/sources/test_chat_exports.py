import json
import zipfile

from agent_files import read_items, read_notes, user_home, write_export  # noqa: F401

from helix.importers.items import IgnoredRecord, InvalidRecord, ParsedNote, UnreadFile


def build_chatgpt_node(parent, role, *parts, **fields):
    return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": list(parts)}} | fields}


CHATGPT_CONVERSATION = {
    "id": "c1",
    "create_time": 1_700_000_000,
    "current_node": "answer",
    "mapping": {
        "root": {"message": None},
        "hidden": build_chatgpt_node(
            "root", "user", "about me", metadata={"is_visually_hidden_from_conversation": True}
        ),
        "question": build_chatgpt_node("hidden", "user", {"asset_pointer": "file"}, "Which queue?", create_time=None),
        "call": build_chatgpt_node("question", "assistant", "search()", recipient="web"),
        "answer": build_chatgpt_node("call", "assistant", "Use NATS."),
        "abandoned": build_chatgpt_node("question", "assistant", "Use Kafka."),
    },
}


CLAUDE_CONVERSATION = {
    "uuid": "c2",
    "chat_messages": [
        {"uuid": "1", "sender": "human", "text": "Which cache?", "created_at": "2024-01-15T10:30:00Z"},
        {"uuid": "2", "sender": 5},
        {
            "uuid": "3",
            "sender": "assistant",
            "text": "",
            "content": [{"type": "thinking"}, {"type": "text", "text": "Redis."}],
        },
    ],
}


def test_chatgpt_export_yields_current_branch(tmp_path):
    notes = read_notes(write_export(tmp_path, [CHATGPT_CONVERSATION]))
    assert [(note.text, note.origin, note.at.year) for note in notes] == [
        ("Which queue?", "user", 2023),
        ("Use NATS.", "agent", 2023),
    ]


def test_chatgpt_markup_is_rendered_as_plain_text(tmp_path):
    text = 'Use <entity|["software","NATS","a broker"]>.<cite|turn0search1> See <url|its docs|https://example.com/a>.'
    marked_up_text = text.translate(str.maketrans("<>|", "\ue200\ue201\ue202"))
    [note] = read_notes(
        write_export(tmp_path, [{"mapping": {"a": build_chatgpt_node(None, "assistant", marked_up_text)}}])
    )
    assert note.text == "Use NATS. See its docs (https://example.com/a)."


def test_claude_tool_call_filler_text_is_ignored(tmp_path):
    message = {"sender": "assistant", "text": "This block is not supported", "content": [{"type": "tool_use"}]}
    assert read_items(write_export(tmp_path, [{"uuid": "c", "chat_messages": [message]}])) == [
        IgnoredRecord("without text")
    ]


def test_chatgpt_parent_cycle_terminates(tmp_path):
    cyclic_conversation = {
        "current_node": "a",
        "mapping": {"a": build_chatgpt_node("b", "user", "one"), "b": build_chatgpt_node("a", "user", "two")},
    }
    assert len(read_notes(write_export(tmp_path, [cyclic_conversation]))) == 2


def test_split_zip_matches_plain_export_and_reports_other_members(tmp_path):
    with zipfile.ZipFile(tmp_path / "download", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations-000.json", json.dumps([CHATGPT_CONVERSATION]))
        archive.writestr("conversations-001.json", json.dumps([CLAUDE_CONVERSATION], indent=1))
        archive.writestr("user.json", '{"email": "x"}')
        archive.writestr("../picture.png", b"\0")
    plain_notes = read_notes(write_export(tmp_path, [CHATGPT_CONVERSATION, CLAUDE_CONVERSATION]))
    assert [note.text for note in plain_notes[2:]] == ["Which cache?", "Redis."]
    assert [note.identity for note in read_notes(tmp_path / "download")] == [note.identity for note in plain_notes]
    items = read_items(tmp_path / "download")
    assert [(item.file[-8:], item.line) for item in items if isinstance(item, InvalidRecord)] == [("001.json", 2)]
    assert [item.file.rpartition("/")[2] for item in items if isinstance(item, UnreadFile)] == [
        "picture.png",
        "user.json",
    ]


def test_truncated_export_yields_complete_records(tmp_path):
    *parsed_notes, invalid_record = read_items(
        write_export(tmp_path, json.dumps([CHATGPT_CONVERSATION, CHATGPT_CONVERSATION], indent=1).encode()[:-30])
    )
    assert [type(item) for item in parsed_notes] == [ParsedNote, ParsedNote]
    assert "truncated" in invalid_record.cause
