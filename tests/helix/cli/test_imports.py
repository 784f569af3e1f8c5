import json
import os
from pathlib import Path

from agent_files import ClaudeTranscriptBuilder, build_codex_rollout, create_repository, user_home, write_lines  # noqa: F401
from stores import open_store, run_helix


def test_import_previews_histories_and_requires_confirmation(user_home, tmp_path):  # noqa: F811
    assert "no history" in run_helix("import").stdout
    shop, history_directory = create_repository(tmp_path / "shop"), user_home / ".claude/projects/-shop"
    write_lines(history_directory / "one.jsonl", ClaudeTranscriptBuilder(shop).build_turn("Which queue?", "NATS."))
    write_lines(history_directory / "memory/MEMORY.md", ["The queue is NATS."])
    write_lines(history_directory / "one/tool-results/output.txt", ["noise"])
    codex_records = build_codex_rollout(
        ("event_msg", {"type": "user_message", "message": "Which cache?"}), cwd="/gone/blog"
    )
    write_lines(user_home / ".codex/sessions/2025/03/01/rollout-1.jsonl", [*codex_records, "{damaged"])

    preview = json.loads(run_helix("import", "--dry-run", "--json").stdout)
    assert [(project["files"], project["notes"]) for project in preview["projects"]] == [(2, 3), (1, 1)]
    for answer in ("n\n", ""):
        declined = run_helix("import", input=answer, check=False)
        assert declined.returncode == 1
        assert "project:example.com/acme/shop" in declined.stdout
    assert not Path(os.environ["HELIX_HOME"]).exists()

    result = run_helix("import", input="y\n")
    assert "3 files: 4 added, 0 changed, 0 skipped, 0 quarantined" in result.stdout
    assert "rollout-1.jsonl:3: " in result.stderr
    assert json.loads(run_helix("import", "--yes", "--json").stdout)["unchanged_files"] == 3
    with open_store(None) as store:
        assert "global" not in {memory.scope for memory in store.memories()}


def test_import_of_unreadable_file_fails_with_file_name(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\0")
    result = run_helix("import", tmp_path / "a.bin", check=False)
    assert result.returncode == 1
    assert "a.bin: a binary file" in result.stderr


def test_current_directory_route_excludes_other_projects_conversations(tmp_path, monkeypatch):
    monkeypatch.delenv("HELIX_HOME")
    work = create_repository(tmp_path / "work")
    run_helix("route", work, "--to", tmp_path / "work-home")
    transcript = write_lines(tmp_path / "a.jsonl", ClaudeTranscriptBuilder().build_turn("hobby", "Yes."))
    monkeypatch.chdir(work)
    preview = run_helix("import", transcript, write_lines(tmp_path / "spec.md", ["A spec."]), "--dry-run", "--json")
    assert [project["home"] for project in json.loads(preview.stdout)["projects"]] == [
        None,
        str(tmp_path / "work-home"),
    ]
