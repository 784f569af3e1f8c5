"""Parsing of the date range that a query refers to."""

import re
from datetime import UTC, date, datetime, timedelta

SECONDS_PER_DAY = 86400.0

_MONTH_PREFIXES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY_PREFIXES = ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun")
_NUMBER_WORDS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_DAYS_PER_UNIT = {"day": 1, "week": 7, "month": 31, "year": 365}

_MONTH_REGEX = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY_REGEX = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR_REGEX = r",? ?(?P<year>(?:19|20)\d\d)\b"
_PREPOSITION_REGEX = r"(?:in|during|of|since|last|early|late|mid)[ -]"
# Most specific first. A month or a year alone needs a preposition: "may", "march" and "2048" are ambiguous.
_DATE_REGEXES = (
    r"\b(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?!\d)",
    rf"\b{_DAY_REGEX} (?:of )?{_MONTH_REGEX}(?:{_YEAR_REGEX})?",
    rf"\b{_MONTH_REGEX} {_DAY_REGEX}(?:{_YEAR_REGEX})?",
    rf"\b{_MONTH_REGEX}(?: of)?{_YEAR_REGEX}",
    rf"\b{_PREPOSITION_REGEX}{_MONTH_REGEX}",
    rf"\b{_PREPOSITION_REGEX}(?P<year>(?:19|20)\d\d)\b",
)
_AGO_REGEX = rf"\b(\d{{1,3}}|{'|'.join(_NUMBER_WORDS)}) (day|week|month|year)s? ago\b"
_RECENT_PERIOD_REGEX = r"\b(this|last|past) (week|month|year)\b"
_WEEKDAY_REGEX = rf"\b(?:last|on) ({'|'.join(_WEEKDAY_PREFIXES)})day\b"


def parse_date_range(question: str, now: float) -> tuple[float, float] | None:
    """Return the start and end, in Unix seconds, of the first date or relative time in `question`, or None.

    A date without a year means its latest occurrence up to `now`.
    """
    text = " ".join(question.lower().split())
    today = datetime.fromtimestamp(now, UTC).date()
    for pattern in _DATE_REGEXES:
        if match := re.search(pattern, text):
            try:
                return _build_calendar_range(match.groupdict(), today)
            except ValueError:
                continue
    if days_ago := _parse_relative_days(text, today):
        return now - days_ago[0] * SECONDS_PER_DAY, now - days_ago[1] * SECONDS_PER_DAY
    return None


def _build_calendar_range(groups: dict[str, str | None], today: date) -> tuple[float, float]:
    """Return the range of the day, month or year in the regex `groups`. Raise `ValueError` for an invalid date."""
    month_text, day, year = groups.get("month"), groups.get("day"), groups.get("year")
    month = (
        1
        if month_text is None
        else int(month_text)
        if month_text.isdigit()
        else _MONTH_PREFIXES.index(month_text[:3]) + 1
    )
    start_day = int(day or 1)
    start_year = int(year) if year else today.year - ((month, start_day) > (today.month, today.day))
    start = datetime(start_year, month, start_day, tzinfo=UTC)
    end = start + timedelta(days=1) if day else (start + timedelta(days=31 if month_text else 366)).replace(day=1)
    return start.timestamp(), end.timestamp()


def _parse_relative_days(text: str, today: date) -> tuple[float, float] | None:
    """Return how many days ago the period in `text` began and ended, with a margin for the unknown time zone."""
    if match := re.search(_AGO_REGEX, text):
        unit_days = _DAYS_PER_UNIT[match[2]]
        days = unit_days * (_NUMBER_WORDS.get(match[1]) or int(match[1]))
        return days + unit_days / 2, days - unit_days / 2
    if match := re.search(_RECENT_PERIOD_REGEX, text):
        elapsed_days = {"week": today.weekday() + 1, "month": today.day, "year": today.timetuple().tm_yday}[match[2]]
        unit_days = _DAYS_PER_UNIT[match[2]]
        return {
            "this": (elapsed_days, 0),
            "last": (elapsed_days + unit_days, elapsed_days - 1),
            "past": (unit_days, 0),
        }[match[1]]
    if match := re.search(_WEEKDAY_REGEX, text):
        days = (today.weekday() - _WEEKDAY_PREFIXES.index(match[1])) % 7 or 7
        return days + 0.5, days - 0.5
    if re.search(r"\b(yesterday|last night)\b", text):
        return 1.5, 0.5
    return (0.75, 0) if re.search(r"\b(today|this morning)\b", text) else None
