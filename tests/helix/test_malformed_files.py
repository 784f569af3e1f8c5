"""A malformed export or policy file is rejected with an error that names the cause."""

import pytest
from agent_files import read_items, write_lines

from helix import InvalidInput
from helix.importers.items import UNKNOWN_RECORD
from helix.privacy.policy import Policy


def build_conversation(author):
    message = {"author": author, "content": {"parts": ["The cache is warm"]}}
    return {"id": "c", "current_node": "m", "mapping": {"m": {"message": message}}}


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"id": "a", "memory": None}, "memory"),
        ({"helix": "1", "id": "ab" * 16}, "helix"),
        (build_conversation({}), "role"),
        (build_conversation({"role": None}), "role"),
    ],
)
def test_malformed_record_error_names_field(tmp_path, record, field):
    [malformed_item] = read_items(write_lines(tmp_path / "export.jsonl", [record]))
    assert malformed_item.cause == f"the field `{field}` is missing or has the wrong type"


def test_message_with_unknown_role_is_reported_as_unknown_record(tmp_path):
    assert read_items(write_lines(tmp_path / "export.jsonl", [build_conversation({"role": "critic"})])) == [
        UNKNOWN_RECORD
    ]


@pytest.mark.parametrize(
    ("line", "character_name"),
    [('PERSON\u00a0= "block"', "no-break space"), ("PERSON = \u201cblock\u201d", "quotation mark")],
)
def test_policy_error_names_lookalike_character(tmp_path, line, character_name):
    policy_path = tmp_path / "policy.toml"
    policy_path.write_text(f"[store]\n{line}\n", encoding="utf-8")
    with pytest.raises(InvalidInput, match=f"line 2.*{character_name}"):
        Policy.load(policy_path)
