"""Detection of street addresses in the common national formats.

The search starts at each possible house number and reads a bounded window on either side, so it runs in linear time. A
street word ("Street", "rue") confirms an address; a name and a number alone also need a cue phrase, a unit or a
postcode.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from helix.privacy.detectors.names.lexicon import fold_word, is_common_word, is_technology, load_word_groups
from helix.privacy.detectors.rules import find_alternatives, to_lowercase
from helix.privacy.spans import Span

_CONTEXT_CHARACTERS = 90
_MAX_NAME_WORD_COUNT = 5
_MAX_TAIL_PART_COUNT = 14

_WORD = r"(?:[^\W\d_](?>(?:[^\W\d_]|['’-](?=\w)){0,40})[./]?(?!\w)|\d{1,3}(?:st|nd|rd|th)\b)"
_NUMBER = r"\d{1,6}[A-Za-z]?(?:[-/]\d{1,4}[A-Za-z]?){0,2}(?![\w%]|[-.,:/]\d)"
_HOUSE_NUMBER = re.compile(rf"(?=\d)(?<![\w:/$€£=+-])(?<!\d[.,]){_NUMBER}")
_WORDS_AFTER = re.compile(rf",?(?: {{1,2}}{_WORD}){{1,{_MAX_NAME_WORD_COUNT + 2}}}")
_ONE_WORD = re.compile(_WORD)
_NUMBER_BEFORE = re.compile(rf"(?<![\w.:/-]){_NUMBER},? \Z")
_UNIT_BEFORE = re.compile(rf"(?i)\b(?:(?:flat|apt\.?|apartment|unit|suite) #?{_NUMBER},?|blk|block)\s\Z")
# A unit in a named building whose street has no house number.
_UNIT_IN_BUILDING = re.compile(
    rf"(?:Flat|Apartment|Apt|Plot|House|Door|Villa)\.?(?: [Nn]o\.?)? #?(?:[A-Z]-?)?{_NUMBER}(?=,)"
)
_FIELD_VALUE = re.compile(r"""["'*]{0,2} ?: ?["']?((?:[^\x00-\x7f]|[\w ,./#'-]){8,160}+)(?=["\r\n|]|\Z)""")
_FIELD_PART = re.compile(r"[^ ,،]+")
_CUE_GAP = re.compile(r"[\W_]+")

_POSTCODE = (
    r"(?:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|\d{4} ?[A-Z]{2}|\d{2,5}-\d{3,4}|\d{3} \d{2,3}"
    r"|(?:[A-Z]{1,2}-)?\d{4,6})(?![\w%]|[-.,:/ ]\d)"
)
# A continuation line may have a quote or comment prefix, and in a JSON string a newline is escaped.
_GAP = r"(?:[ \t,]{0,8}(?:\r?\n|\\n|<br ?/?>)(?:[^\w\s(+‹\"'-]{1,3}(?= ))?[ \t,]{0,24}| - |[ \t,]{1,4})"
_LINE_PREFIX = re.compile(r"\r?\n[^\w\s,]{1,3} +")
_TAIL_PART = re.compile(
    rf"(?P<gap>{_GAP})(?:(?P<postcode>{_POSTCODE})|(?P<word>{_WORD}|\({_WORD}\))(?![:@=(_]|\.\w)|(?P<number>#?{_NUMBER}))"
)
_UNIT = re.compile(rf"\.?{_GAP}(?P<word>[^\W\d_]{{1,9}})[.:]? ?#?(?:{_NUMBER}|(?<= )[A-Z]\d{{0,4}}\b)")
_POSTCODE_AND_TOWN = re.compile(rf" ?(?:,|\r?\n)\s{{0,8}}{_POSTCODE} (?P<town>{_WORD})")
# A floor or door number, in any country's abbreviation, between the house number and the postcode: ", 3º B", " m. 4".
_UNIT_BEFORE_POSTCODE = re.compile(rf"(?:,? [\w.°/-]{{1,6}}){{1,4}}?(?=, {_POSTCODE} [^\Wa-z\d])")
_TOWN_AND_POSTCODE = re.compile(
    rf"(?:{_GAP}{_WORD}){{1,5}}?,? (?:(?P<state>[A-Z]{{2}}) \d{{5}}\b|(?=[A-Z]){_POSTCODE})"
)

_PO_BOX = re.compile(
    r"(?i)\b(?:(?:p\.? ?o\.? ?box|post office box|gpo box|postfach|postbus|postboks|apartado|caixa postal"
    r"|boîte postale|private bag) #?\d{1,6}\b"
    r"|(?:(?:psc|unit|cmr) \d{1,5},? box \d{1,5}|us(?:s|ns|nv|cgc) \w{2,24})[\s,]{1,4}[adf]po,? a[aep] \d{5}\b)"
)
_PO_BOX_PREFILTER = re.compile(
    r" (?=#?\d)(?:(?<=ox |OX )|(?<=[ ][Aa][AEPaep] )|(?<=ach |bus |oks |ado |tal |ale |[Bb]ag ))"
)
_INTERSECTION = re.compile(r"(?:[Tt]he )?(?:[Cc]orner|[Ii]ntersection) of ([^\n,;]{3,60}?) (?:and|&) ")
_EAST_ASIAN_ADDRESS = re.compile(
    r"(?:〒 ?\d{3}-\d{4} ?)?[一-鿿]{2,3}[都道府県省市][一-鿿ぁ-ヿ]{0,12}[市区區町村县縣][一-鿿ぁ-ヿ]{0,12}\s?"
    r"\d{1,5}(?:\s?(?:丁目|番地?|[号號弄栋楼室]|单元|-)(?:\s?\d{1,5})?){1,6}"
    r"|(?:[가-힣]{1,8}[시도구군] ){1,3}[가-힣\d]{1,12}[로길]\s?\d{1,4}(?:-\d{1,4})?"
)


class _Word(NamedTuple):
    """A word with its offsets. `key` is its lower-case form without a trailing full stop."""

    start: int
    end: int
    text: str
    key: str


class _Street(NamedTuple):
    """A candidate street with its house number. Unless `is_confirmed`, it needs supporting context."""

    start: int
    end: int
    name_words: list[_Word]
    is_confirmed: bool


def find_addresses(text: str) -> list[Span]:
    """Return a sorted list of ADDRESS spans, each from the unit or house number to the postcode or country."""
    ranges = sorted(
        [*_find_numbered_streets(text), *_find_po_boxes(text), *_find_intersections(text), *_find_building_units(text)]
    )
    # If a field starts with a detected street, use the street's range: the field may extend beyond the address.
    starts = {start for start, _ in ranges}
    ranges = sorted(ranges + [field for field in _find_address_fields(text) if field[0] not in starts])
    if not text.isascii():
        ranges = sorted(ranges + [match.span() for match in _EAST_ASIAN_ADDRESS.finditer(text)])
    spans: list[Span] = []
    for start, end in ranges:
        if spans and start <= spans[-1].end:
            spans[-1] = spans[-1]._replace(end=max(end, spans[-1].end))
        else:
            spans.append(Span(start, end, "ADDRESS"))
    return [line for span in spans for line in _split_at_line_prefixes(text, span)]


def _split_at_line_prefixes(text: str, address: Span) -> Iterator[Span]:
    """Split `address` around the quote and comment prefixes of its lines, so that they stay unmasked."""
    start = address.start
    for prefix in _LINE_PREFIX.finditer(text, address.start, address.end):
        yield Span(start, prefix.start(), "ADDRESS")
        start = prefix.end()
    yield Span(start, address.end, "ADDRESS")


def _get_word_group(group: str) -> frozenset[str]:
    return load_word_groups("address_words.toml")[group]


@cache
def _get_street_words() -> frozenset[str]:
    return frozenset().union(
        *(words for group, words in load_word_groups("address_words.toml").items() if "street_" in group)
    )


@cache
def _get_label_alternatives() -> str:
    return "|".join(sorted(_get_word_group("labels"), reverse=True))


@cache
def _get_street_suffixes() -> tuple[str, ...]:
    return tuple(_get_word_group("street_endings"))


def _find_numbered_streets(text: str) -> Iterator[tuple[int, int]]:
    for number in _HOUSE_NUMBER.finditer(text):
        for street in (
            _parse_street_after_number(text, *number.span()),
            _parse_street_before_number(text, *number.span()),
        ):
            if street is None:
                continue
            start = _find_address_start(text, street.start)
            if street.is_confirmed or _has_address_context(text, start, street):
                yield start, _find_address_end(text, street.end, text[start : street.end].islower())


def _find_po_boxes(text: str) -> Iterator[tuple[int, int]]:
    for hint in _PO_BOX_PREFILTER.finditer(text):
        for box in _PO_BOX.finditer(text, max(0, hint.start() - 40), hint.end() + 40):
            yield _find_address_start(text, box.start()), _find_address_end(text, box.end(), box[0].islower())


def _find_intersections(text: str) -> Iterator[tuple[int, int]]:
    if "orner of " not in text and "ntersection of " not in text:
        return
    for intersection in _INTERSECTION.finditer(text):
        end = _find_address_end(text, intersection.end() - 1, allow_lowercase=False)
        words = _split_words(text, intersection.start(1), end)
        if end > intersection.end() and any(
            word.key in _get_street_words() or _is_compound_street_name(word) for word in words
        ):
            yield intersection.start(), end


def _find_building_units(text: str) -> Iterator[tuple[int, int]]:
    for unit in _UNIT_IN_BUILDING.finditer(text):
        end = _find_address_end(text, unit.end(), allow_lowercase=False)
        if any(word.key in _get_street_words() for word in _split_words(text, unit.end(), end)):
            yield unit.start(), end


def _find_address_fields(text: str) -> Iterator[tuple[int, int]]:
    """Yield the value of each field labelled "address", in any format or script, if it has a number and names."""
    for label in find_alternatives(_get_label_alternatives(), to_lowercase(text)) if ":" in text else ():
        qualifier = _CUE_GAP.split(text[max(0, label.start() - 20) : label.start()].lower().rstrip(" _-"))[-1]
        if qualifier not in _get_word_group("not_postal") and (field := _FIELD_VALUE.match(text, label.end())):
            value = re.split(r"[。‹\ufffc]|(?<=[^\W\d]{5})\. |(?: [a-z]{2,}){3}", field[1])[0].rstrip(" ,.'")
            parts = _FIELD_PART.findall(value)
            names = [part for part in parts if len(part) > 1 and not re.search(r"[\d./_]|^[a-z]", part)]
            has_number = any(re.fullmatch(rf"#?{_NUMBER}\.?", part) for part in parts)
            if has_number and len(names) > 1 and not all(is_common_word(fold_word(part)) for part in names):
                yield field.start(1), field.start(1) + len(value)


def _parse_street_after_number(text: str, start: int, end: int) -> _Street | None:
    """Parse the street after the house number `text[start:end]`: "12 Baker Street", "12 rue de Rivoli"."""
    words_match = _WORDS_AFTER.match(text, end)
    if words_match is None:
        return None
    words = _split_words(text, end, words_match.end())
    first_word = words[0]
    if first_word.key in _get_word_group("street_before_name") and (
        name_words := _take_leading_name(words[1:], first_word.text.islower())
    ):
        return _Street(start, _get_word_end(name_words[-1]), name_words, is_confirmed=_has_proper_noun(name_words))
    if text[end] == ",":
        return None
    name_words = _take_leading_name(words, first_word.text.islower())
    for index in range(len(name_words) - 1, 0, -1):
        last_word, preceding_words = name_words[index], name_words[:index]
        if last_word.key in _get_word_group("street_after_name"):
            return _Street(
                start,
                _get_word_end(last_word),
                preceding_words,
                is_confirmed=index <= 3 or not first_word.text.islower(),
            )
        if last_word.key in _get_word_group("loose_street_after_name") and last_word.text[0].isupper():
            is_product = is_technology(f"{preceding_words[-1].key} {last_word.key}")
            is_likely = end - start > 1 or _has_proper_noun(preceding_words)
            return _Street(
                start, _get_word_end(last_word), name_words[: index + 1], is_confirmed=is_likely and not is_product
            )
    return _Street(start, _get_word_end(name_words[-1]), name_words, is_confirmed=False) if name_words else None


def _parse_street_before_number(text: str, start: int, end: int) -> _Street | None:
    """Parse the street before the house number `text[start:end]`: "Hauptstraße 12", "Calle Mayor, 12"."""
    words = _get_preceding_words(text, start)
    while words and words[-1].key in ("no", "nr", "nº", "д", "дом"):
        words = _get_preceding_words(text, words[-1].start)
    if not words:
        return None
    last_word = words[-1]
    for index, word in enumerate(words[:-1]):
        following_words = words[index + 1 :]
        is_street_word = word.key in _get_word_group("street_before_name")
        is_ambiguous_street_word = word.key in _get_word_group("loose_street_before_name") and word.text[0].isupper()
        if (is_street_word or is_ambiguous_street_word) and _take_leading_name(
            following_words, is_street_word and word.text.islower()
        ) == following_words:
            if is_street_word:
                return _Street(
                    word.start,
                    end,
                    following_words,
                    is_confirmed=_has_proper_noun(following_words) or following_words[-1].text.istitle(),
                )
            return _Street(
                word.start,
                end,
                following_words,
                is_confirmed=len(word.key) > 2 and _has_proper_noun(following_words) and last_word.text.istitle(),
            )
    if last_word.key in _get_word_group("street_before_number") and (
        name_words := _take_trailing_name(words[:-1], last_word.text.islower())
    ):
        return _Street(
            name_words[0].start,
            end,
            name_words,
            is_confirmed=_has_proper_noun(name_words) and (name_words[-1].text.istitle() or len(last_word.key) > 3),
        )
    if _is_compound_street_name(last_word):
        name_words = _take_trailing_name(words, allow_lowercase=False) or [last_word]
        return _Street(
            name_words[0].start,
            end,
            name_words,
            is_confirmed=last_word.text[0].isupper() or not last_word.key.endswith(("str", "tie")),
        )
    if last_word.key in _get_word_group("dwellings") or text[last_word.end] in ",:":
        return None
    # Many languages write the street word in lower case: "Karl Johans gate 1".
    name_words = (
        _take_trailing_name(words, False) or _take_trailing_name(words[:-1], False) or _take_trailing_name(words, True)
    )
    return _Street(name_words[0].start, end, name_words, is_confirmed=False) if name_words else None


def _has_address_context(text: str, start: int, street: _Street) -> bool:
    """Return whether a unit, a town with a postcode, or a cue phrase confirms that `street` is an address."""
    unit = _UNIT.match(text, street.end)
    if unit and unit["word"].lower() in _get_word_group("dwellings"):
        return _has_proper_noun(street.name_words) or len(street.name_words) > 1 or start < street.start
    is_capitalised = street.name_words[0].text[0].isupper()
    if is_capitalised and (town := _TOWN_AND_POSTCODE.match(text, street.end)):
        state = town["state"]
        if "," in town[0] and (state.lower() in _get_word_group("us_states") if state else not town[0][-1].isdigit()):
            return True
    has_street_word = street.name_words[-1].key in _get_street_words()
    if not (has_street_word or _has_proper_noun(street.name_words)):
        return False
    town = _POSTCODE_AND_TOWN.match(text, street.end)
    if is_capitalised and town and town["town"].istitle() and _has_proper_noun(_split_words(text, *town.span("town"))):
        return True
    preceding_words = _CUE_GAP.split(text[max(0, start - 40) : start].lower().rstrip(" \t\r\n:=\"'"))
    return any(" ".join(preceding_words[-word_count:]) in _get_word_group("cues") for word_count in (1, 2, 3))


def _find_address_start(text: str, start: int) -> int:
    """Return the offset of the unit or building number that precedes the street at `start`, or else `start`."""
    window_start = max(0, start - 24)
    match = _UNIT_BEFORE.search(text, window_start, start) or _NUMBER_BEFORE.search(text, window_start, start)
    return match.start() if match else start


def _find_address_end(text: str, end: int, allow_lowercase: bool) -> int:
    """Return the end offset of the tail: the unit, town, region, postcode and country after the street at `end`."""
    door = _UNIT_BEFORE_POSTCODE.match(text, end)
    if door and _get_word_group("stops").isdisjoint(door[0].split()):
        end = door.end()
    position, is_after_postcode = end, False
    for _ in range(_MAX_TAIL_PART_COUNT):
        unit = _UNIT.match(text, position)
        if unit and (
            unit["word"].lower() in _get_word_group("dwellings") or unit["word"].lower() in _get_word_group("units")
        ):
            position = end = unit.end()
            continue
        # A full stop ends the sentence, unless a following comma or postcode marks it as part of an abbreviation.
        has_full_stop = text.startswith(".", position)
        part = _TAIL_PART.match(text, position + has_full_stop)
        if part is None or (has_full_stop and not _is_address_continuation(text, position, part)):
            break
        if part["word"] is None:
            if part["number"] and (part["gap"] != " " or is_after_postcode):
                break
            position = end = part.end()
            is_after_postcode = bool(part["postcode"])
            continue
        word = _create_word(text, *part.span("word"))
        position = _get_word_end(word)
        if word.key in _get_word_group("stops") and not (word.text.isupper() and len(word.key) == 2):
            break
        if not word.text.islower() or word.key in _get_word_group("compass"):
            end = position
        elif word.key in _get_word_group("particles"):
            continue
        elif (not is_common_word(fold_word(word.key)) and (allow_lowercase or part["gap"] != " ")) or (
            allow_lowercase and part["gap"] != " "
        ):
            end = position
        elif not (allow_lowercase or part["gap"].strip(" ")):
            break
    return end


def _is_address_continuation(text: str, full_stop_offset: int, part: re.Match[str]) -> bool:
    """Return whether `part` continues the address after the full stop at `full_stop_offset`."""
    if (
        "," in part["gap"]
        or part["postcode"]
        or (text[full_stop_offset - 1].isdigit() and part["gap"] == "\n" and text.startswith(",", part.end()))
    ):
        return True
    if (part["word"] or "").lower() in _get_word_group("compass"):
        return True
    return _TOWN_AND_POSTCODE.match(text, full_stop_offset + 1) is not None


def _create_word(text: str, start: int, end: int) -> _Word:
    return _Word(start, end, text[start:end], text[start:end].lower().rstrip("."))


def _split_words(text: str, start: int, end: int) -> list[_Word]:
    return [_create_word(text, *match.span()) for match in _ONE_WORD.finditer(text, start, end)]


def _get_preceding_words(text: str, position: int) -> list[_Word]:
    """Return the consecutive words that end immediately before `position`."""
    end = position - text.endswith(" ", 0, position)
    end -= text.endswith((",", "No:"), 0, end)
    words: list[_Word] = []
    for token in reversed(
        text[max(0, end - _CONTEXT_CHARACTERS) : end].rpartition("\n")[2].split(" ")[-_MAX_NAME_WORD_COUNT - 1 :]
    ):
        stripped_token = token.lstrip("\"'([")
        if not _ONE_WORD.fullmatch(stripped_token) or (
            stripped_token[-1] == "." and len(stripped_token) > 5 and not stripped_token.endswith("str.")
        ):
            break
        words.append(_create_word(text, end - len(stripped_token), end))
        if stripped_token != token:
            break
        end -= len(token) + 1
    return words[::-1]


def _get_word_end(word: _Word) -> int:
    """Return the end offset of `word`, excluding a trailing full stop."""
    return word.end - word.text.endswith(".")


def _take_leading_name(words: list[_Word], allow_lowercase: bool) -> list[_Word]:
    """Return the prefix of `words` that can be a street name."""
    name_words: list[_Word] = []
    for word in words:
        is_street_word = bool(name_words) and word.key in _get_street_words()
        if word.key in _get_word_group("dwellings") or (word.key in _get_word_group("stops") and word.text.islower()):
            break
        if word.text.islower() and not (
            allow_lowercase or is_street_word or word.key in _get_word_group("particles") or word.text[0].isdigit()
        ):
            break
        name_words.append(word)
        if word.text.endswith(".") and len(word.key) > 4:
            break
    while name_words and name_words[-1].key in _get_word_group("particles"):
        name_words.pop()
    return name_words


def _take_trailing_name(words: list[_Word], allow_lowercase: bool) -> list[_Word]:
    """Return the suffix of `words` that can be a street name."""
    name_words: list[_Word] = []
    for word in reversed(words):
        if (
            word.key in _get_word_group("stops")
            or word.key in _get_word_group("cues")
            or word.key in _get_word_group("dwellings")
        ):
            break
        if (
            word.text.islower()
            and word.key not in _get_word_group("particles")
            and (not allow_lowercase or is_common_word(word.key))
        ):
            break
        name_words.append(word)
    while name_words and name_words[-1].key in _get_word_group("particles"):
        name_words.pop()
    return name_words[::-1]


def _is_compound_street_name(word: _Word) -> bool:
    """Return whether `word` is a name joined to a street suffix, such as "Hauptstraße"."""
    return (
        word.key.endswith(_get_street_suffixes())
        and len(word.key) > 6
        and word.text[1:].replace("-", "").isalpha() != word.text.endswith(".")
        and (word.text.istitle() or word.text.islower() or word.text.isupper())
        and word.key not in _get_word_group("not_streets")
        and not is_common_word(word.key)
    )


def _has_proper_noun(name_words: list[_Word]) -> bool:
    """Return whether any of `name_words` is neither a common word nor a technology name."""
    return any(
        len(word.key) > 2 and not is_common_word(fold_word(word.key)) and not is_technology(word.key)
        for word in name_words
    )
