import pytest
from hypothesis import given
from hypothesis import strategies as st

from helix.domain.durations import format_duration, parse_duration
from helix.events.errors import InvalidInput


@pytest.mark.parametrize(
    ("text", "seconds"), [("30d", 2_592_000), (" 1.5 Hours ", 5400), ("5m", 300), ("1mo", 2_592_000), ("0.5s", 0.5)]
)
def test_duration_round_trips(text, seconds):
    assert parse_duration(text) == seconds == parse_duration(format_duration(seconds))


@given(st.decimals(0, 1000, places=9), st.sampled_from(["s", "min", "h", "d", "w", "mo", "y"]))
def test_fractional_duration_round_trips(number, unit):
    seconds = parse_duration(f"{number:f}{unit}")
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "30", "-1d", "6M", "5ms", "soon", "9999y"])
def test_invalid_or_ambiguous_duration_is_rejected(text):
    with pytest.raises(InvalidInput):
        parse_duration(text)
