"""End-to-end tests that use two devices through the CLI."""

import json
from pathlib import Path

import pytest
from agent_files import ClaudeTranscriptBuilder, write_lines
from devices import dump_decrypted_bodies
from stores import dump_decrypted_pages, generate_api_key, generate_card_number, run_helix

from helix import Helix
from helix.sync.packs import decode_pack


def run_json_command(home, *arguments, **options):
    """Run a CLI command on `home` with --json, and return its parsed output."""
    return json.loads(run_helix("--home", home, *arguments, "--json", **options).stdout)


def test_remember_sync_and_erase_on_two_devices():
    api_key, card_number = generate_api_key(), generate_card_number()
    transcript = ClaudeTranscriptBuilder()
    answer = "The countdown stops because the interval is cleared when the pause button is pressed."
    write_lines(Path("chat.jsonl"), transcript.build_turn("Why does the timer halt?", answer))
    Path("notes.md").write_text(
        f"# Billing\nMaria Lopez (maria@acme.io) pays with {card_number}. Her token is {api_key}\n"
    )
    run_json_command("a", "import", "chat.jsonl", "notes.md")
    facts = ["The cache evicts zebras first", "Backups run at midnight", "The queue retries twice"]
    memory_ids = [run_json_command("a", "add", fact)["id"] for fact in facts]
    summary = run_json_command("a", "summarize", *memory_ids)
    run_json_command("a", "link", "shared", "--save-key", "key.txt")
    run_json_command("b", "join", "shared", "--key-file", "key.txt")

    assert {run_json_command(home, "recall", "what happens on pausing the clock?")[0]["text"] for home in "ab"} == {
        answer
    }
    assert run_json_command("a", "rebuild")["digest"] == run_json_command("b", "rebuild")["digest"]
    note_id = run_json_command("b", "recall", "maria")[0]["id"]
    revealed_on_a, revealed_on_b = (run_json_command(home, "reveal", "--yes", note_id)["text"] for home in "ab")
    assert [value in revealed_on_a for value in ("Maria Lopez", api_key, card_number)] == [True, True, True]
    assert [value in revealed_on_b for value in ("Maria Lopez", api_key, card_number)] == [True, False, False]
    raw_bytes = b"".join(path.read_bytes() for directory in ("a", "b", "shared") for path in Path(directory).iterdir())
    assert not [
        text for text in ("Maria", "acme.io", api_key, card_number, "zebras", "countdown") if text.encode() in raw_bytes
    ]

    erased_version = run_json_command("a", "show", memory_ids[0])["version"]
    assert run_json_command("b", "erase", "--yes", memory_ids[0][:8])["recomputed"] == [summary["id"]]
    for home in "aba":
        run_json_command(home, "sync")
    for home in "ab":
        with Helix.open(home) as store:
            assert [fact in store.get(summary["id"]).text for fact in facts] == [False, True, True]
            assert b"zebra" not in dump_decrypted_pages(store)
            assert "zebra" not in dump_decrypted_bodies(store)
    frames = [
        (pack, frame) for pack in Path("shared").glob("*.pack") for frame in decode_pack(pack.read_bytes()).frames
    ]
    assert {frame.body for _, frame in frames if frame.id.hex() in (erased_version, summary["version"])} == {None}

    keyless_environment = {"HELIX_CONFIG": "nowhere", "HELIX_HOME": "nowhere", "HELIX_MODELS": "nowhere"}
    assert run_helix("audit", "verify", "shared", **keyless_environment).returncode == 0
    pack, frame = frames[0]
    pack.write_bytes(pack.read_bytes().replace(frame.raw, frame.raw[:60] + bytes([frame.raw[60] ^ 1]) + frame.raw[61:]))
    assert run_helix("audit", "verify", "shared", check=False, **keyless_environment).returncode != 0
    assert not Path("nowhere").exists()


@pytest.mark.parametrize(
    ("arguments", "options", "expected_message"),
    [
        (["add", " "], {}, "empty"),
        (["add"], {"input": "x " * 1_100_000}, "split it up"),
        (["add", "a note", "--at", "14/03/2026"], {}, "2026-03-14"),
        (["show", "0123abcd"], {}, "no memory has"),
        (["erase", "--yes", "0123abcd"], {}, "no memory has"),
        (["join", "other"], {"input": "HELIX1-AAAA"}, "not a recovery key"),
        (["link", "other"], {}, "another store"),
        (["add", "a note"], {"HELIX_MODELS": "none", "HF_HOME": "none", "HF_HUB_OFFLINE": "1"}, "not on this machine"),
    ],
)
def test_invalid_input_prints_one_error_line_and_changes_nothing(arguments, options, expected_message):
    with Helix.open() as store, Helix.open("b") as other_store:
        store.remember("the cache holds zebras")
        other_store.link("other")
        event_count = store.status().events
        result = run_helix(*arguments, check=False, **options)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
        assert expected_message in result.stderr
        assert (store.status().events, store.folders()) == (event_count, [])


@pytest.mark.parametrize("locale", [{"LC_ALL": "C", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "cp1252"}])
def test_non_ascii_text_and_paths_work_in_non_utf8_locales(locale):
    home, text = "a hôme with spaces", "Café notes: 数据库 is ready ✓"
    assert run_json_command(home, "add", input=f"\ufeff{text}\r\n", **locale)["text"] == text
    assert text in run_helix("--home", home, "recall", "cafe", **locale).stdout


def test_output_contains_no_terminal_control_characters():
    memory = run_json_command(
        "a", "add", input="red \x1b[31m title \x1b]0;owned\x07 back\rspace\x08 \x9b2J \u202egnp.exe"
    )
    stdout = "".join(run_helix("--home", "a", *command).stdout for command in (["list"], ["show", memory["id"]]))
    assert "title" in stdout
    assert not set(stdout) & set("\x1b\x07\r\x08\x9b\u202e")


def test_demo_passes_its_checks_and_leaves_no_files(tmp_path):
    existing_paths = set(Path().rglob("*"))
    assert "the audit fails" in run_helix("demo", TMPDIR=str(tmp_path)).stdout
    assert (set(Path().rglob("*")), list(tmp_path.iterdir())) == (existing_paths, [])
