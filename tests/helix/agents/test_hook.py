import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from agent_files import ClaudeTranscriptBuilder, create_repository, user_home, write_lines  # noqa: F401
from stores import generate_api_key, open_fake_store, run_helix

from helix import Helix, Note
from helix.config.routes import add_route

SHOP_SCOPE = "project:example.com/acme/shop"
QUESTION = "which database does billing use?"


@pytest.fixture(autouse=True)
def extended_timeout(monkeypatch):
    monkeypatch.setenv("HELIX_HOOK_SECONDS", "60")
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)


@pytest.fixture
def shop_directory(tmp_path):
    return create_repository(tmp_path / "shop")


@pytest.fixture
def store():
    with Helix.open() as opened_store:
        opened_store.remember("Billing uses the Postgres database 数据库", scope=SHOP_SCOPE)
        yield opened_store


def run_hook(name, cwd, environment=None, **fields):
    event = {"hook_event_name": name, "cwd": str(cwd), "session_id": "s"} | fields
    return run_helix("hook", input=json.dumps(event, default=str), **environment or {})


def get_injected_context(cwd, prompt=None, **environment):
    name = "SessionStart" if prompt is None else "UserPromptSubmit"
    if not (stdout := run_hook(name, cwd, environment, prompt=prompt).stdout):
        return ""
    assert json.loads(stdout)["hookSpecificOutput"]["hookEventName"] == name
    return json.loads(stdout)["hookSpecificOutput"]["additionalContext"]


def wait_until(predicate):
    deadline = time.monotonic() + 90
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def get_episode_texts(store, min_count):
    """Return the texts of the captured turns, or False if there are fewer than `min_count`."""
    texts = [memory.text for memory in store.memories(type="episode")]
    return len(texts) >= min_count and texts


def test_session_start_and_prompt_context_are_limited_to_project(store, shop_directory, tmp_path):
    store.remember("Billing uses the MySQL database", scope="project:blog")
    for text in (
        get_injected_context(shop_directory),
        get_injected_context(shop_directory, QUESTION, PYTHONIOENCODING="cp1252"),
    ):
        assert "Postgres database 数据库" in text
        assert "MySQL" not in text
    assert (
        get_injected_context(shop_directory, "a recipe for pancakes") == get_injected_context(tmp_path, QUESTION) == ""
    )


@pytest.mark.parametrize("cause", ["another embedder", "no model yet"])
def test_prompt_falls_back_to_keywords_without_default_embedder(shop_directory, tmp_path, cause):
    environment = {"HELIX_MODELS": str(tmp_path / "none")} if cause == "no model yet" else {}
    with open_fake_store(Path(os.environ["HELIX_HOME"])) as fake_store:
        fake_store.remember_many(
            [Note("Billing uses the Postgres database", scope=SHOP_SCOPE), Note("We ship on Fridays")]
        )
        text = get_injected_context(shop_directory, QUESTION, **environment)
        assert ("Postgres" in text, "Fridays" in text) == (True, False)
        assert get_injected_context(shop_directory, "a recipe for pancakes", **environment) == ""
        with fake_store._storage.read_transaction():
            assert fake_store._storage.index.vectors.get_model_name() == "hashed-words"


def test_acknowledgement_gets_no_context(store, shop_directory):
    store.remember("continue", scope=SHOP_SCOPE)
    assert get_injected_context(shop_directory, "continue") == ""


def test_route_overrides_explicit_home(store, shop_directory, tmp_path):
    add_route(shop_directory, tmp_path / "work")
    with Helix.open(tmp_path / "work") as routed_store:
        routed_store.remember("Billing uses Oracle", scope=SHOP_SCOPE)
        assert "Postgres" not in (text := get_injected_context(shop_directory))
        assert "Oracle" in text
        path = write_lines(
            tmp_path / "t.jsonl",
            ClaudeTranscriptBuilder(shop_directory).build_turn("Add a footer", "The footer is in."),
        )
        run_hook("Stop", shop_directory, transcript_path=path)
        wait_until(lambda: get_episode_texts(routed_store, 2))
    assert not get_episode_texts(store, 1)


def test_context_is_masked_at_tools_boundary(shop_directory):
    key = generate_api_key(3)
    with open_fake_store(Path(os.environ["HELIX_HOME"])) as fake_store:
        assert key in fake_store.remember(f"Billing deploys with {key}").text
    assert "Billing deploys with ‹SECRET:" in get_injected_context(shop_directory)


def test_claude_mem_1899_injected_context_is_never_truncated(store, shop_directory):
    notes = [Note(f"Billing database {n}. " + "Plain words go on and on. " * 60, scope=SHOP_SCOPE) for n in range(30)]
    for memory in store.remember_many(notes)[:12]:
        store.pin(memory.id)
    for text in (get_injected_context(shop_directory), get_injected_context(shop_directory, f"{QUESTION} " * 100_000)):
        assert 1000 < len(text) < 10_000
        assert text.endswith("</helix-memory>")


def test_mem0_4573_injected_context_is_never_captured(store, shop_directory, tmp_path):
    context, transcript = get_injected_context(shop_directory), ClaudeTranscriptBuilder(shop_directory)
    records = [
        transcript.build_user_record(f"<system-reminder>\n{context}\n</system-reminder>", isMeta=True),
        *transcript.build_turn(f"{context}\nAdd a footer", f"I was told:\n{context}\nThe footer is in."),
    ]
    run_hook("Stop", shop_directory, transcript_path=(path := write_lines(tmp_path / "t.jsonl", records)))
    wait_until(lambda: get_episode_texts(store, 2))
    run_hook(
        "PreCompact",
        shop_directory,
        transcript_path=write_lines(path, transcript.build_turn("Add a header", "The header is in."), "a"),
    )
    captured = wait_until(lambda: get_episode_texts(store, 4))
    assert len(captured) == 4
    assert not any("Postgres" in text for text in captured)


def test_claude_mem_2213_hook_process_never_reads_transcript(store, shop_directory, tmp_path):
    path = write_lines(
        tmp_path / "t.jsonl", ClaudeTranscriptBuilder(shop_directory).build_turn("Add a footer", "The footer is in.")
    )
    audited_script = f"""
import os, sys
sys.addaudithook(lambda event, args: event == "open" and {path.name!r} in str(args[0]) and os._exit(9))
from helix.__main__ import main
main()"""
    # This lock blocks the capture, so the hook returns only if it does not wait for the capture.
    with store._storage.home.acquire_lock("capture"):
        for name in ("UserPromptSubmit", "Stop"):
            event = {
                "hook_event_name": name,
                "cwd": str(shop_directory),
                "transcript_path": str(path),
                "prompt": QUESTION,
            }
            command = [sys.executable, "-c", audited_script, "hook"]
            subprocess.run(command, input=json.dumps(event).encode(), capture_output=True, timeout=60, check=True)
        assert not get_episode_texts(store, 1)
    wait_until(lambda: get_episode_texts(store, 2))


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (["hook", "--bogus"], "{}"),
        (["--bogus", "hook"], "{}"),
        (["hook", "--home"], "{}"),
        (["hook"], ""),
        (["hook"], "[]"),
        (["hook"], "[" * 100_000),
        (["hook"], '{"hook_event_name": "SessionStart", "cwd": "\\u0000"}'),
        (["hook"], '{"hook_event_name": "UserPromptSubmit", "prompt": 7, "cwd": []}'),
        (["hook"], '{"hook_event_name": "Stop", "transcript_path": "gone.jsonl"}'),
        (["hook"], '{"hook_event_name": "Notification"}'),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_input_exits_0_with_empty_stdout(arguments, stdin):
    process = run_helix(*arguments, input=stdin)
    assert process.stdout == ""
    assert len(process.stderr.splitlines()) <= 1
    assert not Path(os.environ["HELIX_HOME"]).exists()


def test_home_option_is_accepted_before_or_after_command(store, shop_directory, tmp_path):
    event = json.dumps({"hook_event_name": "SessionStart", "cwd": str(shop_directory)})
    for arguments in (["--home", store.home, "hook"], ["hook", f"--home={store.home}"]):
        assert "Postgres" in run_helix(*arguments, input=event, HELIX_HOME=str(tmp_path / "none")).stdout


def test_broken_store_prints_one_error_and_capture_failure_is_reported_once(store, shop_directory, tmp_path):
    key, identity_path = generate_api_key(4), store.home / "home.json"
    identity_path.rename(tmp_path / "aside")
    process = run_hook("UserPromptSubmit", shop_directory, prompt=f"deploy with {key}")
    assert (process.stdout, process.stderr.count("\n")) == ("", 1)
    assert key not in process.stderr
    run_hook(
        "Stop",
        shop_directory,
        transcript_path=write_lines(tmp_path / "t.jsonl", ClaudeTranscriptBuilder(shop_directory).build_turn(key, key)),
    )
    failure_path = Path(os.environ["HELIX_CONFIG"], "capture-failed.txt")
    assert str(tmp_path) not in wait_until(lambda: failure_path.exists() and failure_path.read_text())
    (tmp_path / "aside").rename(identity_path)
    assert (
        "could not capture a conversation"
        in json.loads(run_hook("SessionStart", shop_directory).stdout)["systemMessage"]
    )
    assert "systemMessage" not in json.loads(run_hook("SessionStart", shop_directory).stdout)


def test_write_lock_does_not_block_prompt(store, shop_directory):
    storage = store._storage
    with storage.log.db.write_transaction(), storage.index.db.write_transaction():
        assert "Postgres" in get_injected_context(shop_directory, QUESTION)


def test_hook_does_not_wait_for_stale_locked_index(store, shop_directory):
    with store._storage.index.db.write_transaction() as connection:
        connection.execute("UPDATE checkpoint SET position = 0, event_id = x''")
    with store._storage.index.db.write_transaction():
        process = run_hook("SessionStart", shop_directory)
    assert process.stdout == ""
    assert "busy" in process.stderr


def test_index_backlog_is_deferred_to_capture_process(store, shop_directory):
    store.remember_many(Note(f"step {number}", scope="project:blog") for number in range(300))
    store.close()
    (store.home / "index.db").unlink()
    assert get_injected_context(shop_directory) == ""
    assert "Postgres" in wait_until(lambda: get_injected_context(shop_directory, QUESTION))


def test_hook_downloads_no_model(store, shop_directory, tmp_path):
    environment = {"HELIX_MODELS": str(tmp_path / "no models"), "HF_HUB_OFFLINE": "1"}
    assert "Postgres" in get_injected_context(shop_directory, QUESTION, **environment)
    assert "Postgres" in get_injected_context(shop_directory, **environment)
    assert not (tmp_path / "no models").exists()


def test_hook_exits_at_timeout():
    command, environment = [sys.executable, "-m", "helix", "hook"], os.environ | {"HELIX_HOOK_SECONDS": "0.2"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        assert process.wait(30) == 0  # stdin is never closed
        assert b"timed out after 0.2 s" in process.stderr.read()
