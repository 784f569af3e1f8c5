"""Detection of names in caseless scripts, such as Arabic and Chinese.

The model does not support these scripts, so detection relies on cue phrases.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from helix.privacy.detectors.names.lexicon import load_word_groups
from helix.privacy.detectors.names.tokens import TRAILING_EMAIL_PATTERN, get_cue_words
from helix.privacy.detectors.normalized_text import SCRIPT_SEPARATOR
from helix.privacy.detectors.rules import to_lowercase
from helix.privacy.spans import Span

# Scripts written with spaces: Hebrew, Arabic, the Indic scripts, Georgian and Ethiopic. The ranges include vowel signs,
# which `\w` excludes.
_SPACED_LETTERS = (
    "\u0591-\u05f4\u0620-\u065f\u066e-\u06d3\u06d5-\u06ff\u0900-\u0963\u0970-\u0dff\u10d0-\u10ff\u1200-\u135f"
)
_THAI = "\u0e01-\u0eff\u1000-\u1049\u1050-\u109f\u1780-\u17d3"  # with Lao, Burmese and Khmer
_HAN, _HIRAGANA, _KATAKANA, _HANGUL = "一-鿿々", "ぁ-ゖ", "ァ-ヺー", "가-힣"
_LETTERS = _SPACED_LETTERS + _THAI + _HAN + _HIRAGANA + _KATAKANA + _HANGUL
_LETTER = re.compile(f"[{_LETTERS}]")
_CASELESS_RUN = re.compile(rf"[{_LETTERS}]++(?:[ ・·'-][{_LETTERS}]++)*+")
_WORD = re.compile(r"\S+")
_FIELD_GAP = r"""[_*"']{0,3}[ ]?(?:[:=][*\s]{0,4}\[?["']?|(?<=[ ])["']|>)"""
_FIELD_END = re.compile(r" ?(?:[^\w\s]|\r?\n|\Z)| {2}|\t")
_LIST_GAP = re.compile(r"""["']?(?:[,،、;] ?| and | & )["']?""")
_MAX_NAME_CHARACTERS = 60
_MAX_NAME_WORD_COUNT = 5
_MAX_REPEATED_NAME_COUNT = 200


def find_caseless_names(text: str) -> Iterator[Span]:
    """Yield each name that has a label, an introduction, a title, an honorific or an adjacent English cue."""
    if text.isascii() or not _LETTER.search(text):
        return
    ranges = [
        *_find_cued_names(text),
        *(match.span(match.lastindex or 0) for match in _compile_honorific_pattern().finditer(text)),
    ]
    # Every other occurrence of a detected name is a name too.
    for name in islice(
        dict.fromkeys(text[start:end] for start, end in ranges if end - start > 1), _MAX_REPEATED_NAME_COUNT
    ):
        ranges += _find_occurrences(name, text)
    previous_end = 0
    for start, end in sorted(ranges, key=lambda span: (span[0], -span[1])):
        if end > previous_end:
            yield Span(max(start, previous_end), end, "PERSON")
            previous_end = end


def _find_occurrences(name: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each occurrence of `name` that is not inside a longer word of a script with spaces."""
    end = 0
    while (start := text.find(name, end)) >= 0:
        end = start + len(name)
        if not re.search(f"[{_SPACED_LETTERS}]", text[max(0, start - 1) : start] + text[end : end + 1]):
            yield start, end


def _find_cued_names(text: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each name that follows a cue, or that precedes an email address or an English cue."""
    for cue in _compile_leading_cue_pattern().finditer(to_lowercase(text)):
        start = cue.end()
        if cue.lastgroup == "label":
            while end := _find_field_name_end(text, start):
                yield start, end
                start = gap.end() if (gap := _LIST_GAP.match(text, end)) and cue["label"].endswith("s") else len(text)
        elif cue.lastgroup == "loose_label":
            if (end := _find_field_name_end(text, start)) and _has_name_format(text[start:end]):
                yield start, end
        elif cue.lastgroup == "role":
            if (end := _find_field_name_end(text, start)) and re.fullmatch(_build_common_name_regex(), text[start:end]):
                yield start, end
        elif cue.lastgroup == "english":
            if end := _find_run_end(text, start, _MAX_NAME_WORD_COUNT):
                yield start, end
        elif cue.lastgroup in ("hint", "holder"):
            if (end := _find_run_end(text, start, 2)) and _has_name_format(text[start:end]):
                yield start, end
        elif end := _find_inline_name_end(text, start, 2 if cue.lastgroup == "title" else 3):
            yield start, end
    for run in _CASELESS_RUN.finditer(text):
        start, end = run.span()
        has_email = TRAILING_EMAIL_PATTERN.match(text, end) and _find_run_end(text, start, _MAX_NAME_WORD_COUNT)
        if has_email or (
            _compile_trailing_cue_pattern().match(text, end)
            and _find_run_end(text, start, 2)
            and _has_name_format(run[0])
        ):
            yield start, end


def _find_run_end(text: str, start: int, max_word_count: int) -> int:
    """Return the end offset of the caseless run at `start` if all of it can be a name, or else 0."""
    run = _CASELESS_RUN.match(text, start, start + _MAX_NAME_CHARACTERS)
    if not run or run.end() == start + _MAX_NAME_CHARACTERS or len(words := run[0].split()) > max_word_count:
        return 0
    is_sentence = any(re.fullmatch(f"[{_HAN}{_HIRAGANA}{_HANGUL}]{{8,}}", word) for word in words)
    is_non_name = any(len(word) > 1 and word in run[0] for word in _get_word_group("no_value") if word >= "ぁ")
    return 0 if is_sentence or is_non_name or not _get_non_name_words().isdisjoint([run[0], *words]) else run.end()


def _find_field_name_end(text: str, start: int) -> int:
    """Return the end offset of the name in the field value at `start`, or 0 if there is none."""
    end = _find_run_end(text, start, _MAX_NAME_WORD_COUNT)
    if end and _FIELD_END.match(text, end):
        return end
    end = _find_inline_name_end(text, start, 2)
    return end if _find_run_end(text[start:end], 0, 2) else 0


def _find_inline_name_end(text: str, start: int, max_word_count: int) -> int:
    """Return the end offset of the name at `start` in a sentence of the same script, or 0 if there is none."""
    run = _CASELESS_RUN.match(text, start, start + _MAX_NAME_CHARACTERS)
    if not run:
        return 0
    if ending := _compile_name_terminator_pattern().search(text, start + 1, run.end()):
        run = _CASELESS_RUN.match(text, start, ending.start()) or run
    if not re.match(f"[{_SPACED_LETTERS}]", run[0]):
        # In a script without spaces, only the name's format determines where it ends.
        name = _compile_unspaced_name_pattern().match(text, start, run.end())
        return name.end() if name and name[0] not in _get_non_name_words() else 0
    end = 0
    for word in list(_WORD.finditer(text, start, run.end()))[:max_word_count]:
        # Arabic and Hebrew write "and" as a prefix of the next word.
        if word[0] in _get_non_name_words() or (end and word[0].startswith(("وأ", "وا", "ول", "וה"))):
            break
        end = word.end()
    return end


def _has_name_format(value: str) -> bool:
    """Return whether `value` is a CJK family name with a short first name or, in other scripts, at most three words."""
    if re.match(f"[{_HAN}{_HIRAGANA}{_HANGUL}]", value):
        return re.fullmatch(f"{_build_chinese_korean_name_regex()}|{_build_japanese_name_regex()}", value) is not None
    return len(value.split()) <= 3


def _get_word_group(group: str) -> frozenset[str]:
    return load_word_groups("script_cues.toml")[group]


def _build_character_class(*groups: str) -> str:
    """Return a regex character class of all characters in the named word `groups`."""
    return f"[{''.join(letters for group in groups for letters in _get_word_group(group))}]"


def _build_alternation(*groups: Iterable[str]) -> str:
    """Return a regex alternation of all phrases in `groups`, longest first."""
    phrases = sorted({phrase for group in groups for phrase in group}, key=lambda phrase: (-len(phrase), phrase))
    return "|".join("[ _.'-]".join(map(re.escape, phrase.split())) for phrase in phrases)


@cache
def _get_non_name_words() -> frozenset[str]:
    return (
        _get_word_group("stops")
        | _get_word_group("no_value")
        | _get_word_group("labels")
        | _get_word_group("loose_labels")
    )


@cache
def _build_chinese_korean_name_regex() -> str:
    chinese, korean = (
        _build_character_class(f"{language}_families", f"rare_{language}_families")
        for language in ("chinese", "korean")
    )
    return f"{chinese}[{_HAN}]{{0,2}}|{korean} ?[{_HANGUL}]{{1,2}}"


@cache
def _build_japanese_name_regex() -> str:
    return f"{_build_character_class('japanese_families')}[{_HAN}]{{1,2}}(?: ?[{_HAN}]{{1,3}}| [{_HIRAGANA}]{{2,4}})?"


@cache
def _build_common_name_regex() -> str:
    """Return a regex for a Chinese or Korean full name with a common family name."""
    chinese_family = _build_character_class("chinese_families")
    korean_family = _build_character_class("korean_families")
    return f"{chinese_family}[{_HAN}]{{1,2}}|{korean_family}[{_HANGUL}]{{2}}"


@cache
def _compile_unspaced_name_pattern() -> re.Pattern[str]:
    japanese_name = _build_japanese_name_regex()
    chinese_korean_name = _build_chinese_korean_name_regex()
    return re.compile(
        rf"{japanese_name}(?![{_HAN}])|{chinese_korean_name}|[{_HAN}{_HANGUL}]{{2,3}}(?![{_HAN}{_HANGUL}])"
        rf"|[{_KATAKANA}・]{{2,}}|[{_HIRAGANA}]{{2,4}}\Z|[{_THAI}]{{2,}}(?: [{_THAI}]{{2,}}\Z)?"
    )


@cache
def _compile_name_terminator_pattern() -> re.Pattern[str]:
    return re.compile(_build_alternation(_get_word_group("endings")))


@cache
def _compile_leading_cue_pattern() -> re.Pattern[str]:
    """Compile the pattern of the cues that precede a name. Only scripts with spaces need them around a cue."""
    word_boundary, space = f"(?<![a-z{_SPACED_LETTERS}])", f"(?:[ {SCRIPT_SEPARATOR}]|(?<![a-z{_SPACED_LETTERS}]))"
    labels = _build_alternation(get_cue_words("labels"), _get_word_group("labels"))
    loose_labels = _build_alternation(_get_word_group("loose_labels"))
    introductions = _build_alternation(_get_word_group("introductions"))
    titles = _build_alternation(_get_word_group("titles"))
    english_introductions = _build_alternation(get_cue_words("introductions"))
    english_titles = _build_alternation(get_cue_words("titles"))
    greetings = _build_alternation(get_cue_words("greetings"))
    person_cues = _build_alternation(get_cue_words("before"))
    return re.compile(
        rf"""{word_boundary}(?:(?P<label>{labels}){_FIELD_GAP}
        |(?P<english>(?:{english_introductions})[ :{SCRIPT_SEPARATOR}]{{1,2}}["']?|@author[ ]|(?:todo|fixme)\()
        |(?P<holder>(?:copyright|©)(?:[ ]\(c\)|[ ]©)?[ ]\d{{4}}(?:-\d{{4}})?,?[ ])
        |(?P<introduction>{introductions}):?{space}
        |(?P<title>{titles})[./]?{space}
        |(?P<hint>(?:{english_titles})\.?|(?:{greetings}),?|{person_cues})[ ]
        |(?P<role>{person_cues}){_FIELD_GAP}
        |(?<![{_LETTERS}])(?<![{_SPACED_LETTERS}{_HANGUL}][ ])(?P<loose_label>{loose_labels}){_FIELD_GAP}
        )(?=[{_LETTERS}])""",
        re.VERBOSE,
    )


@cache
def _compile_trailing_cue_pattern() -> re.Pattern[str]:
    """Compile the pattern of the English cues that follow a name, such as "said"."""
    return re.compile(rf"[ ']{SCRIPT_SEPARATOR}?(?:{_build_alternation(get_cue_words('after'))})\b")


@cache
def _compile_honorific_pattern() -> re.Pattern[str]:
    """Compile the pattern of CJK names with an honorific or an introduction. The matching group is the name."""
    chinese_family = _build_character_class("chinese_families")
    korean_family = _build_character_class("korean_families")
    return re.compile(
        # Japanese words such as 皆さん and お客さん are not names.
        rf"(?<![一-鿿おご])(?![皆客奥娘]|息子|店員|沢山)([一-鿿][{_HAN}]{{1,4}})(?=さん|くん|ちゃん|と申します)"
        rf"|([{_HAN}])(?=と申します)"
        rf"|({chinese_family}[{_HAN}]{{1,3}})(?=先生|女士|小姐)"
        rf"|(?:名叫|名字是|姓名 ?)({chinese_family}[{_HAN}]{{1,2}})"
        rf"|(?<=저는 )({korean_family}[{_HANGUL}]{{2}})(?<![장객생자원])(?=입니다|이에요|예요|이?라고)"
        rf"|(?<![{_HANGUL}])({korean_family}[{_HANGUL}]{{2}})(?<![장객생자])(?= ?(?:님|씨))"
    )
