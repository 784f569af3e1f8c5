import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helix.domain.invisible_characters import strip_invisible_characters


@pytest.mark.parametrize(
    "text", ["a\tb\r\nc\n", "👩\u200d❤\ufe0f\u200d👨 👍🏽 1\ufe0f\u20e3", "می\u200cخواهم", "क्\u200dष", "葛\U000e0100"]
)
def test_meaningful_characters_are_preserved(text):
    assert strip_invisible_characters(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffpa\u200bss\u200dwo\xadrd\x00", "password"),
        ("\u202eabc\u202c\U000e0041", "abc"),
        ("\x1b[31mred\x1b[0m\x1b]0;title\x07", "red"),
        ("seen\runseen", "seen\nunseen"),
        ("😀\ufe0f\ufe0f\ufe01", "😀\ufe0f"),
    ],
)
def test_invisible_characters_are_removed(text, expected):
    assert strip_invisible_characters(text) == expected


@settings(derandomize=True, max_examples=500)
@given(st.text("a1[m\r\n\x1b\u200b\u200c\u200d\ufe0f\u20e3😀🏴ی\U000e0067"))
def test_stripping_is_idempotent(text):
    assert strip_invisible_characters(strip_invisible_characters(text)) == strip_invisible_characters(text)
