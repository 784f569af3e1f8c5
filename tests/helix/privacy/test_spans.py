from helix.privacy.spans import Span, resolve_overlaps, subtract_spans


def test_overlapping_spans_merge_under_most_sensitive_kind():
    spans = [Span(4, 12, "EMAIL"), Span(0, 6, "PERSON"), Span(10, 14, "PASSWORD"), Span(14, 16, "PHONE")]
    assert resolve_overlaps(spans) == [Span(0, 14, "PASSWORD"), Span(14, 16, "PHONE")]


def test_custom_kind_ranks_between_identity_and_contact_kinds():
    assert resolve_overlaps([Span(0, 5, "PHONE"), Span(0, 5, "STAFF_ID")]) == [Span(0, 5, "STAFF_ID")]
    assert resolve_overlaps([Span(0, 5, "SSN"), Span(0, 5, "STAFF_ID")]) == [Span(0, 5, "SSN")]


def test_entity_span_is_clipped_by_overlapping_span():
    assert resolve_overlaps([Span(0, 10, "ORG"), Span(6, 12, "PERSON")]) == [Span(0, 6, "ORG"), Span(6, 12, "PERSON")]


def test_subtract_spans_removes_excluded_ranges():
    exclusions = [Span(0, 2, ""), Span(4, 5, ""), Span(9, 12, "")]
    assert list(subtract_spans([Span(1, 10, "X"), Span(10, 11, "X")], exclusions)) == [Span(2, 4, "X"), Span(5, 9, "X")]
