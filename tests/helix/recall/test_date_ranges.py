"""Parsing of date ranges in queries."""

from datetime import UTC, datetime

import pytest

from helix.recall.date_ranges import parse_date_range


def to_timestamp(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


NOW = to_timestamp("2026-03-11T15:00")  # a Wednesday


@pytest.mark.parametrize(
    ("question", "start", "end"),
    [
        ("what broke on 2025-11-03?", "2025-11-03", "2025-11-04"),
        ("on 3 June, 2023", "2023-06-03", "2023-06-04"),
        ("on June 3rd 2023", "2023-06-03", "2023-06-04"),
        ("the 2nd of MARCH", "2026-03-02", "2026-03-03"),
        ("Dec. 2024", "2024-12-01", "2025-01-01"),
        ("in February", "2026-02-01", "2026-03-01"),
        ("in May", "2025-05-01", "2025-06-01"),
        ("during 2024", "2024-01-01", "2025-01-01"),
    ],
)
def test_calendar_date_parses_to_exact_range(question, start, end):
    assert parse_date_range(question, NOW) == (to_timestamp(start), to_timestamp(end))


@pytest.mark.parametrize(
    ("question", "inside", "outside"),
    [
        ("what did we do yesterday", "2026-03-10T11:00", "2026-03-11T14:00"),
        ("three weeks ago", "2026-02-17", "2026-03-01"),
        ("last week", "2026-03-04", "2026-03-11"),
        ("last month", "2026-02-05", "2026-03-05"),
        ("on Monday", "2026-03-09T12:00", "2026-03-10T12:00"),
    ],
)
def test_relative_time_range_contains_expected_time(question, inside, outside):
    start, end = parse_date_range(question, NOW)
    assert start <= to_timestamp(inside) <= end
    assert not start <= to_timestamp(outside) <= end


@pytest.mark.parametrize(
    "question", ["may I deploy?", "a 2048 bit key", "2025-13-45", "the market decided", "port 8080"]
)
def test_ambiguous_words_and_numbers_are_not_dates(question):
    assert parse_date_range(question, NOW) is None
