from agent_files import build_codex_rollout, user_home, write_lines  # noqa: F401

from helix.importers.survey import find_histories


def test_find_histories_includes_archived_and_compressed_rollouts_but_not_temporary_files(user_home):  # noqa: F811
    names = ["archived_sessions/rollout-a.jsonl.zst", "sessions/2026/rollout-b.jsonl", "sessions/rollout-c.jsonl.1.tmp"]
    paths = [write_lines(user_home / ".codex" / name, build_codex_rollout()) for name in names]
    assert find_histories() == paths[:2]
