"""Detection of identity, bank and health numbers and birth dates, by label or by distinctive format."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from helix.privacy.detectors.presidio import matches_recognizer
from helix.privacy.detectors.rules import find_alternatives, read_toml_table, to_lowercase
from helix.privacy.spans import Span

_CONTEXT_CHARACTERS = 64
# An identifier of any country: groups of digits and capitals. Lower-case letters are allowed only in a group that has
# digits.
_ID_CANDIDATE = re.compile(
    r"""(?<![\w.$€£/])(?:[A-Z]{1,5}[ -](?=\d))?(?:[A-Za-z]{1,5}-(?=[A-Za-z]{0,5}\d))?[A-Za-z]{0,9}\d[A-Za-z0-9]{0,24}+
    (?:[./+-][A-Za-z0-9]{1,16}+|[ ][A-Z]{0,3}\d[A-Z0-9]{0,11}+(?![\w%]|[/:]\d)){0,8}(?:[ ][A-D](?![\w']))?(?!\w)""",
    re.VERBOSE | re.ASCII,
)
_FOUR_DIGITS = re.compile(r"\d(?:[A-Za-z ./+-]{0,3}\d){3}")
_NOT_AN_ID = re.compile(
    r"""(?:19|20)\d\d([./-])\d\d?\1\d\d?(?:T.*|[ ].*)? | \d\d?([./-])\d\d?\2(?:19|20)\d\d
    | (?:\w+[ -])?v?\d{1,3}(?:\.\d{1,2}){2,3}\S*
    | \d+\.\d+ | (?:19|20)\d\d-(?:19|20)\d\d | [0-9a-f-]{32,} | \d+[a-z]{2,}""",
    re.VERBOSE,
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_MONTH = (
    r"(?:jan|ene|gen|f[eé][bv]|m[aä]r|a[bpv]r|ma[gyi]|mei|ju[iln]|giu|lug|aug|a[go][oû]|se[pt]|o[cktu]t|nov|d[eéi][cz]"
    r"|янв|фев|мар|апр|мая|ию[нл]|авг|сен|окт|ноя|дек)[^\W\d]{0,7}\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    rf"""(?<![a-z0-9])(?:\d{{4}}([./-])\d\d?\1\d\d?|\d\d?([./ -])\d\d?\2(?:\d{{4}}|\d\d)|(?:19|20)\d{{6}}
    |{_DAY}(?:[ ]of|[ ]de)?[ /-]?{_MONTH}(?:,|[ ]de)?[ /-]?(?:\d{{4}}|\d\d)|{_MONTH}[ ](?:the[ ])?{_DAY},?[ ]\d{{4}}
    |\d{{4}}\W?[年년]\W?\d\d?\W?[月월]\W?\d\d?\W?[日일])(?!\d)""",
    re.VERBOSE,
)
_BIRTH_LABELS = (
    r"birth|born\b|d\.?o\.?b\b\.?|bday|geburts|geboren|"
    r"naissance|née? le|nacimiento|nascimento|nascita|geboorte|urodz|födelse|fødsels|syntymä|doğum|tanggal lahir|"
    r"ngày sinh|рождени|народжен|родил|γέννησης|الميلاد|تولد|לידה|जन्म|วันเกิด|生日|出生|生年月日|생년월일"
)
_SECURITY_CODE = re.compile(
    r"(?:cvv|cvc|card security code|card verification \w{4,5})2?(?: code)?(?: is|[\"']? ?[:=])? ?[\"']?(\d{3,4})(?!\d)"
)


def find_identity_numbers(text: str) -> Iterator[Span]:
    """Yield the numbers that identify a person, an account or a patient, plus birth dates and card security codes."""
    lowercase_text = to_lowercase(text)
    for label in find_alternatives(_BIRTH_LABELS, lowercase_text):
        date = _DATE.search(lowercase_text, label.end(), label.end() + _CONTEXT_CHARACTERS)
        if date and _is_label_gap(lowercase_text[label.end() : date.start()], 6):
            yield Span(*date.span(), "BIRTH_DATE")
    if "cv" in lowercase_text or "card " in lowercase_text:
        yield from (Span(*match.span(1), "CARD") for match in _SECURITY_CODE.finditer(lowercase_text))
    position = 0
    while digits := _FOUR_DIGITS.search(text, position):
        position = digits.end()
        for number in _ID_CANDIDATE.finditer(text, max(0, digits.start() - 16), digits.end() + 80):
            if number.start() >= digits.end():
                break
            if number.end() > digits.start():
                position = max(position, number.end())
                yield from _classify_number(text, *number.span())


def _classify_number(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the spans of the candidate `text[start:end]` that match a format in `data/identity.toml`."""
    value = text[start:end]
    if not 4 + (len(value) < 9) <= sum(map(str.isdigit, value)) <= 24 or _NOT_AN_ID.fullmatch(value):
        return
    # The pattern matches an upper-case label as the number's prefix, as in "NHS 943 476 5919". Strip it.
    prefix = re.match("([A-Za-z]{2,})[ -]", value)
    if prefix and (prefix[1] == "ID" or (len(prefix[1]) > 2 and _build_label_index()[0].fullmatch(prefix[1].lower()))):
        start, value = start + prefix.end(), value[prefix.end() :]
    preceding_text = to_lowercase(_CAMEL_CASE_BOUNDARY.sub(" ", text[max(0, start - _CONTEXT_CHARACTERS) : start]))
    for number_format in _iter_labelled_formats(
        preceding_text, to_lowercase(text[end : end + _CONTEXT_CHARACTERS]), len(value)
    ):
        if (
            number_format["is_label"]
            or _matches_hinted_pattern(number_format, value, preceding_text)
            or any(matches_recognizer(name, value) for name in number_format["recognisers"])
        ):
            check_digit = re.match(r"\([\dA]\)", text[end : end + 3])
            yield Span(start, end + (3 if check_digit else 0), number_format["kind"])
            return
    for shape, number_format in _compile_shape_patterns():
        for match in shape.finditer(value):
            if not number_format["recognisers"] or any(
                matches_recognizer(name, match[0]) for name in number_format["recognisers"]
            ):
                yield Span(start + match.start(), start + match.end(), number_format["kind"])


def _matches_hinted_pattern(number_format: dict[str, Any], value: str, preceding_text: str) -> bool:
    """Return whether `value` matches the format's `hinted` pattern and `preceding_text` its `near` pattern, if any."""
    return bool(
        "hinted" in number_format
        and re.fullmatch(number_format["hinted"], value)
        and re.search(number_format.get("near", ""), preceding_text)
    )


def _iter_labelled_formats(preceding_text: str, following_text: str, value_length: int) -> Iterator[dict[str, Any]]:
    """Yield the formats whose label or hint precedes a number, nearest first, then those whose label follows it."""
    label_pattern, formats_by_label = _build_label_index()
    for label in reversed(list(label_pattern.finditer(preceding_text))):
        for number_format in formats_by_label[_normalize_label(label[0])]:
            if _is_label_gap(preceding_text[label.end() :], 6 if number_format["is_label"] and value_length > 6 else 2):
                yield number_format
    connective = re.match(r" (?:\(|(?:is|was|as) (?:my|his|her|their|the|your) (?:new |old )?)", following_text)
    if connective and (trailing_label := label_pattern.match(following_text, connective.end())):
        yield from formats_by_label[_normalize_label(trailing_label[0])]


def _is_label_gap(gap: str, max_word_count: int) -> bool:
    """Return whether the `gap` between a label and a value is short, has no other number and starts no sentence."""
    gap = re.sub(
        r"\b(?:no|nr|num|number|id|is|was|code|card|(?:in|from|until) (?:19|20)\d\d)\b\.?",
        "",
        gap.replace("_", " "),
    )
    return (
        not re.search(r"\d{3}|[.!] |\n[^\n]*\w|[,;] ?[\"']?\w+[\"']? ?[:=]", gap)
        and len(re.findall(r"\w+", gap)) <= max_word_count
    )


def _normalize_label(label: str) -> str:
    return re.sub(r"[ _.'-]", "", label)


@cache
def _load_number_formats() -> list[dict[str, Any]]:
    return [
        {"recognisers": [], **number_format}
        for number_format in read_toml_table(__package__, "identity.toml")["number"]
    ]


@cache
def _build_label_index() -> tuple[re.Pattern[str], dict[str, list[dict[str, Any]]]]:
    """Return a pattern that matches every label and hint, and the formats for each normalised label.

    `is_label` is true in a format that is listed under a label, and false in one that is listed under a hint.
    """
    formats_by_label: dict[str, list[dict[str, Any]]] = {}
    spellings = []
    for number_format in _load_number_formats():
        for field in ("labels", "hints"):
            for label in filter(None, map(str.strip, number_format.get(field, "").split(","))):
                formats_by_label.setdefault(_normalize_label(label), []).append(
                    {**number_format, "is_label": field == "labels"}
                )
                spellings.append(label)
    longest_first = sorted(set(spellings), key=len, reverse=True)
    alternatives = "|".join("[ _.'-]{0,2}".join(label.split()) for label in longest_first)
    pattern = re.compile(f"(?<![a-zа-я])(?:{alternatives})(?:(?<=nr)\\.)?(?=s?(?:number|num|no|id)?(?![a-z]))")
    return pattern, formats_by_label


@cache
def _compile_shape_patterns() -> list[tuple[re.Pattern[str], dict[str, Any]]]:
    """Return (pattern, format) for each format whose `shape` identifies a number without a label."""
    standalone_template = r"(?<![\w./+-])(?<!\d )(?:{})(?![\w/+-]|[ .]\d{{3}})"
    return [
        (re.compile(standalone_template.format(number_format["shape"])), number_format)
        for number_format in _load_number_formats()
        if "shape" in number_format
    ]
