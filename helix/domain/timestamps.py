"""Conversion between callers' timestamps and durations and the numbers that events store."""

import math
from datetime import UTC, date, datetime, time, timedelta

from helix.domain.durations import parse_duration
from helix.domain.types import DurationLike, TimestampLike
from helix.events.errors import InvalidInput

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_microseconds(timestamp: TimestampLike, *, end_of_day: bool = False) -> int:
    """Return `timestamp` in microseconds since the Unix epoch.

    A naive time is UTC. A date without a time means its first microsecond or, with `end_of_day`, its last.
    """
    try:
        if isinstance(timestamp, str):
            text = timestamp.strip().upper()
            timestamp = date.fromisoformat(text) if len(text) in (8, 10) else datetime.fromisoformat(text)
        if isinstance(timestamp, int | float):
            timestamp = _UNIX_EPOCH + timedelta(seconds=timestamp)
        if not isinstance(timestamp, datetime):
            timestamp = datetime.combine(timestamp, time.max if end_of_day else time.min)
        return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC) - _UNIX_EPOCH) // _MICROSECOND
    except ValueError, TypeError, OverflowError:
        raise InvalidInput(
            "the timestamp is not a valid date or time; write it like 2026-03-14 or 2026-03-14T09:30Z"
        ) from None


def to_datetime(microseconds: int) -> datetime:
    """Return the UTC datetime that is `microseconds` after the Unix epoch."""
    return _UNIX_EPOCH + timedelta(microseconds=microseconds)


def to_seconds(duration: DurationLike) -> float:
    """Return `duration` in seconds. Raise `InvalidInput` if it is not positive or is too long."""
    if isinstance(duration, str):
        duration = parse_duration(duration)
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or math.isnan(seconds) or not 0 < seconds <= 4e10:
        raise InvalidInput(
            'ttl must be above zero and at most 1000 years; pass a timedelta, seconds, or text like "30d"'
        )
    return float(seconds)
