"""Parsing and formatting of durations such as "30d" and "12 hours"."""

import re

from helix.events.errors import InvalidInput

_DAY_SECONDS = 86_400
_UNIT_NAMES_BY_SECONDS = {
    365 * _DAY_SECONDS: ("y", "yr", "year"),
    30 * _DAY_SECONDS: ("mo", "month"),
    7 * _DAY_SECONDS: ("w", "wk", "week"),
    _DAY_SECONDS: ("d", "day"),
    3600: ("h", "hr", "hour"),
    60: ("m", "min", "minute"),
    1: ("s", "sec", "second"),
}
_SECONDS_BY_UNIT = {
    name: unit_seconds
    for unit_seconds, (symbol, *words) in _UNIT_NAMES_BY_SECONDS.items()
    for name in (symbol, *words, *(word + "s" for word in words))
}


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, a number with a unit.

    The units are s, m (minutes), h, d, w, mo (30 days) and y (365 days), abbreviated or in full.
    """
    match = re.fullmatch(r"\s*([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([A-Za-z]+)\s*", text)
    # "6M" could mean months or minutes, and the wrong choice would expire memories early.
    if match is None or match[2] == "M" or match[2].lower() not in _SECONDS_BY_UNIT:
        raise InvalidInput('a duration is a number and a unit (s, min, h, d, w, mo or y): write it like "30d"')
    # Without rounding, 0.7d would be slightly less than 1008min.
    seconds = round(float(match[1]) * _SECONDS_BY_UNIT[match[2].lower()], 3)
    if seconds > 1000 * 365 * _DAY_SECONDS:
        raise InvalidInput("a duration is at most 1000 years: omit it for unlimited retention")
    return seconds


def format_duration(seconds: float) -> str:
    """Format `seconds` for `parse_duration`, in the largest exact unit of days, hours, minutes and seconds."""
    for unit_seconds, unit in ((_DAY_SECONDS, "d"), (3600, "h"), (60, "min")):
        if seconds % unit_seconds == 0:
            return f"{seconds // unit_seconds:.0f}{unit}"
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"
