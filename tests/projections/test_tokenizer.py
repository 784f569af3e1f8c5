"""Conversion of text to search terms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helix.projections.tokenizer import get_stems, tokenize_text


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [
        ("getUserById", {"getuserbyid", "get", "user", "id"}),
        ("get_user_by_id", {"getuserbyid", "user"}),
        ("HTTPServer", {"httpserver", "http", "server"}),
        ("src/auth/login.py", {"srcauthloginpy", "loginpy", "auth", "login"}),
        (r"C:\code\login.py", {"loginpy", "code"}),
        ("ORA-00942", {"ora00942", "ora", "00942"}),
        ("C++ and C#", {"cpp", "csharp"}),
        ("Café Straße ＡＰＩ", {"cafe", "strasse", "api"}),
        ("用Redis做数据库", {"redis", "数据", "据库", "库"}),
        ("한국어를", {"한국", "국어"}),
    ],
)
def test_tokens_include_compounds_and_their_parts(text, expected_words):
    assert expected_words <= set(tokenize_text(text))


def test_inflected_forms_share_stem():
    assert get_stems(["bought", "deploying", "children"]) == get_stems(["buys", "deployed", "child"])


@given(st.text() | st.text('aB1_-./:+#"*数ำ ́ﷺ'))
def test_every_token_has_one_stem_and_no_fts_syntax(text):
    words = tokenize_text(text)
    assert len(get_stems(words)) == len(words)
    assert all(word and all(character.isalnum() or not character.isascii() for character in word) for word in words)
