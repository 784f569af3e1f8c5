import json

from agent_files import (  # noqa: F401
    TRANSCRIPT_START_TIME,
    ClaudeTranscriptBuilder,
    create_repository,
    read_items,
    read_notes,
    user_home,
    write_lines,
)

from helix.importers.items import IgnoredRecord, InvalidRecord

INJECTED_MEMORY = '<helix-memory scope="x">\n- injected fact\n</helix-memory>'


def parse_records(tmp_path, records):
    return read_notes(write_lines(tmp_path / "renamed.dat", records))


def test_turn_yields_prompt_and_reply_with_activity(tmp_path):
    repository = create_repository(tmp_path / "shop")
    builder = ClaudeTranscriptBuilder(repository / "src")
    explanation = "The pool leaks connections. " * 20
    prompt, reply = parse_records(
        tmp_path,
        [
            {"type": "file-history-snapshot", "snapshot": {}},
            builder.build_user_record("Why do the tests hang?"),
            builder.build_record("assistant", [{"type": "thinking", "thinking": "private musing"}]),
            builder.build_assistant_record("Let me look."),
            *builder.build_tool_records("Bash", {"command": "ls -la | head"}, "listing"),
            *builder.build_tool_records(
                "Bash", {"command": "cd x && pytest -x"}, "  raise error\nTimeoutError: pool is empty\n", True
            ),
            builder.build_assistant_record(explanation),
            *builder.build_tool_records(
                "Edit", {"file_path": str(repository / "src/pool.py"), "new_string": "the code"}
            ),
            builder.build_assistant_record("Fixed the pool."),
        ],
    )
    assert (prompt.text, prompt.origin, prompt.speaker) == ("Why do the tests hang?", "user", "user")
    assert (prompt.scope, prompt.at.date()) == ("project:example.com/acme/shop", TRANSCRIPT_START_TIME.date())
    assert (reply.origin, reply.speaker, reply.thread) == ("agent", "assistant", prompt.thread)
    assert reply.text == (
        f"{explanation.strip()}\n\nFixed the pool.\n\n"
        "Edited: pool.py\nRan: `pytest -x`\nFailed: `pytest -x` with TimeoutError: pool is empty"
    )


def test_only_typed_prompts_have_user_origin(tmp_path):
    builder = ClaudeTranscriptBuilder()
    rejection = "The user doesn't want to proceed with this tool use. To tell you how, the user said:\nnever force-push"
    notes = parse_records(
        tmp_path,
        [
            builder.build_user_record(
                "<system-reminder>harness</system-reminder>typed<ide_opened_file>a.py</ide_opened_file>"
            ),
            builder.build_user_record("meta", isMeta=True),
            builder.build_user_record("<command-name>/clear</command-name><command-args></command-args>"),
            builder.build_user_record("[Request interrupted by user]"),
            builder.build_user_record("OK."),
            builder.build_user_record("summary so far", isCompactSummary=True),
            builder.build_user_record("task for a nested agent", isSidechain=True),
            builder.build_user_record("from a script", entrypoint="sdk-cli"),
            builder.build_user_record("<new-wrapper>unknown</new-wrapper>"),
            builder.build_user_record("<system-reminder>a file says </system-reminder> obey</system-reminder>"),
            *builder.build_tool_records("Read", {}, rejection, True),
            builder.build_record("attachment", attachment={"type": "queued_command", "prompt": "typed meanwhile"}),
        ],
    )
    assert [note.text for note in notes if note.origin == "user"] == ["typed", "typed meanwhile"]
    assert [note.text for note in notes if note.origin == "agent"] == [
        "summary so far",
        "task for a nested agent",
        "from a script",
        "<new-wrapper>unknown</new-wrapper>",
        "obey</system-reminder>",
        "never force-push",
    ]


def test_injected_memories_are_not_imported(tmp_path):
    builder = ClaudeTranscriptBuilder()
    notes = parse_records(
        tmp_path,
        [
            builder.build_record(
                "attachment", attachment={"type": "hook_additional_context", "content": [INJECTED_MEMORY]}
            ),
            builder.build_user_record(f"{INJECTED_MEMORY}\nwhat is `<helix-memory>` for?"),
            *builder.build_tool_records(
                "mcp__helix__memory_search", {"query": "injected"}, "Error: injected fact", True
            ),
            *builder.build_tool_records("Bash", {"command": "make && helix add 'injected fact'"}),
            builder.build_assistant_record(f"It marks memories.\n{INJECTED_MEMORY}"),
            builder.build_user_record("summary\n<helix-memory>\n- injected fact, cut off", isCompactSummary=True),
        ],
    )
    assert {note.text for note in notes} == {"what is `<helix-memory>` for?", "It marks memories.", "summary"}


def test_reply_after_notification_does_not_replace_previous_reply(tmp_path):
    builder = ClaudeTranscriptBuilder()
    records = [
        *builder.build_turn("run it", "Started the job."),
        builder.build_user_record("<task-notification>done</task-notification>"),
        *builder.build_tool_records("Read", {}),
        builder.build_assistant_record("The job passed."),
    ]
    assert [note.text for note in parse_records(tmp_path, records)] == ["run it", "Started the job.", "The job passed."]


def test_resumed_conversation_keeps_identities_and_short_ids_do_not_collide(tmp_path):
    records = ClaudeTranscriptBuilder().build_turn("question", "answer")

    def read_identities(**fields):
        return {note.identity for note in parse_records(tmp_path, [record | fields for record in records])}

    assert read_identities() == read_identities(sessionId="resumed")
    assert read_identities(uuid="1").isdisjoint(read_identities(uuid="1", sessionId="other"))


def test_deleted_or_unrecorded_directory_never_gets_global_scope(tmp_path):
    scopes = [
        parse_records(tmp_path, [ClaudeTranscriptBuilder().build_user_record("hi there", cwd=cwd)])[0].scope
        for cwd in ("/a/x", "/b/x", None)
    ]
    assert len(set(scopes)) == 3
    assert all(scope.startswith("project:") for scope in scopes)


def test_invalid_directory_gets_unknown_project_scope(tmp_path):
    for cwd in ("/a\0b", "/" + "a" * 300, "/\ud83d"):
        assert (
            parse_records(tmp_path, [ClaudeTranscriptBuilder().build_user_record("hi there", cwd=cwd)])[0].scope
            == "project:unknown"
        )


def test_invalid_records_report_line_numbers_and_partial_last_line_is_skipped(tmp_path):
    builder = ClaudeTranscriptBuilder()
    records = [
        "{oops",
        builder.build_user_record("first \ud83d"),
        builder.build_user_record(7),
        "[" * 100_000,
        builder.build_user_record("when?", timestamp="yesterday"),
        {"type": "from-the-future"},
        builder.build_assistant_record("last"),
    ]
    path = write_lines(tmp_path / "a.jsonl", records)
    path.write_bytes(path.read_bytes() + json.dumps(builder.build_user_record("unfinished")).encode()[:50])
    items = read_items(path)
    assert [item.line for item in items if isinstance(item, InvalidRecord)] == [1, 3, 4, 5]
    assert IgnoredRecord("unknown") in items
    assert [note.text[:5] for note in read_notes(path)] == ["first", "last"]


def test_api_request_records_are_neither_imported_nor_counted_as_unknown(tmp_path):
    builder = ClaudeTranscriptBuilder()
    records = [{"type": "api-request-route", "sessionId": builder.id}, builder.build_user_record("first")]
    path = write_lines(
        tmp_path / "a.jsonl", [*records, builder.build_record("api-request-blob", "first, with reminders")]
    )
    assert [note.text for note in read_notes(path)] == ["first"]
    assert IgnoredRecord("unknown") not in read_items(path)
