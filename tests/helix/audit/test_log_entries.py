import pytest

from helix import InvalidInput, NotFound
from helix.audit import Audit
from helix.events.event import EVENT_KINDS


@pytest.fixture
def audit(folder):
    with Audit(folder) as audit:
        yield audit


def test_log_filters_select_matching_entries(audit, history):
    all_entries = list(audit.log())
    assert [entry.time for entry in all_entries] == sorted(entry.time for entry in all_entries)
    assert {entry.kind for entry in all_entries} == EVENT_KINDS | {"annotate"}
    assert {entry.id for entry in all_entries if entry.cut_off} == {event_id.hex() for event_id in history.cut_off_ids}
    assert list(audit.log(last=3)) == all_entries[-3:]
    assert len(list(audit.log(until=history.snapshot.time))) == len(history.snapshot.frames)
    assert list(audit.log(since=history.snapshot.time)) == all_entries[len(history.snapshot.frames) :]
    filtered = list(audit.log(device=history.device_b.device[:6].upper(), kinds=["Erase", "forget"]))
    assert (
        filtered
        == [
            entry
            for entry in all_entries
            if entry.device == history.device_b.device and entry.kind in ("erase", "forget")
        ]
        != []
    )


def test_memory_filter_includes_summaries_tombstones_and_receipts(audit, history):
    entries = list(audit.log(memory=history.person_id[:8]))
    assert [(entry.kind, entry.body) for entry in entries[:2]] == [("ingest", "destroyed"), ("redact", "destroyed")]
    assert [entry.kind for entry in entries[-3:]] == ["erase", "receipt", "receipt"]
    assert entries[1].what == "masked 1 PERSON" and history.person_id in entries[2].sources


def test_provenance_lists_sources_and_derived_memories(audit, history):
    source_provenance = audit.provenance(history.person_id)
    assert (source_provenance.status, source_provenance.sources) == ("erased", ())
    assert [(related.depth, related.through) for related in source_provenance.derived] == [
        (1, history.person_id),
        (2, history.summary_id),
    ]
    summary_provenance = audit.provenance(source_provenance.derived[1].id)
    assert [related.depth for related in summary_provenance.sources] == [1, 2, 2, 2, 1]
    assert (summary_provenance.sources[1].id, summary_provenance.sources[1].status) == (history.person_id, "erased")


def test_invalid_filter_value_raises(audit):
    for filters, error in [
        ({"memory": "zz"}, NotFound),
        ({"device": ""}, NotFound),
        ({"kinds": ["erasure"]}, InvalidInput),
        ({"since": "01/02/2026"}, InvalidInput),
    ]:
        with pytest.raises(error):
            audit.log(**filters)
