from datetime import UTC, datetime, timedelta

import pytest
from agent_files import read_items, read_notes, user_home, write_export, write_lines  # noqa: F401

from helix.importers.items import IgnoredRecord

MEM0_RECORDS = [
    {"id": 1, "memory": "Likes tea", "user_id": "u1", "role": "user"},
    {"id": 1, "memory": "Likes gin", "user_id": "u2"},
]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    "export", [MEM0_RECORDS, {"results": MEM0_RECORDS}, {"count": 2, "memories": MEM0_RECORDS, "next": None}]
)
def test_mem0_export_is_read_in_every_layout(tmp_path, export, indent):
    tea, gin = read_notes(write_export(tmp_path, export, indent=indent))
    assert (tea.text, tea.origin, tea.tags) == ("Likes tea", "agent", ["user:u1"])
    assert tea.identity != gin.identity


def test_mem0_expiration_date_becomes_ttl(tmp_path):
    export = [
        memory | {"expiration_date": day}
        for memory, day in zip(MEM0_RECORDS, ("2001-01-01", "2999-01-01"), strict=True)
    ]
    expired, unexpired = read_items(write_export(tmp_path, export))
    assert expired == IgnoredRecord("expired")
    assert unexpired.note.ttl.days > 1000


def test_mem0_memory_expires_at_end_of_expiration_day(tmp_path):
    day = datetime.now(UTC).date() + timedelta(days=2)
    [note] = read_notes(write_export(tmp_path, [MEM0_RECORDS[0] | {"expiration_date": day.isoformat()}]))
    assert (datetime.now(UTC) + note.ttl + timedelta(hours=12)).date() == day + timedelta(days=1)


def test_mcp_memory_graph_yields_entities_and_relations(tmp_path):
    records = [
        {"type": "entity", "name": "Billing", "entityType": "service", "observations": ["Runs on Go"]},
        "{cut",
        {"type": "relation", "from": "Billing", "to": "Ledger", "relationType": "writes_to"},
    ]
    entity, invalid_record, relation = read_items(write_lines(tmp_path / "memory.json", records))
    assert (entity.note.text, relation.note.text) == ("Billing (service)\n- Runs on Go", "Billing writes to Ledger")
    assert invalid_record.line == 2


def test_helix_export_preserves_fields_and_ignores_summaries(tmp_path):
    memory = {"helix": 1, "id": "aa" * 16, "text": "x", "scope": "project:p", "audience": ["ops"], "pinned": True}
    records = [memory, memory | {"sources": ["a"]}, memory | {"helix": 2}]
    parsed, summary, newer = read_items(write_lines(tmp_path / "a.jsonl", records))
    assert (parsed.exported_id, parsed.pinned, parsed.note.scope, parsed.note.audience) == (
        b"\xaa" * 16,
        True,
        "project:p",
        ["ops"],
    )
    assert summary == IgnoredRecord("derived")
    assert "upgrade" in newer.cause
