"""Splitting of long texts into passages."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from helix.events.placeholders import find_placeholders
from helix.projections.chunking import MAX_PASSAGE_CHARACTERS, iter_passage_spans

TEXT_FRAGMENTS = [
    "word " * 30,
    "x" * 333,
    "\n\n",
    "\r\n",
    "\n# Title\n",
    "\n```\n",
    "‹PERSON:0123456789›" * 20,
    "句子。" * 40,
]


def split_passages(text):
    return [text[start:end] for start, end in iter_passage_spans(text)]


@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), min_size=1, max_size=40).map("".join))
def test_passages_cover_text_and_do_not_split_placeholders(text):
    assert "".join(split_passages(text)) == text
    assert all(0 < len(passage) <= MAX_PASSAGE_CHARACTERS for passage in split_passages(text))
    assert all(previous_span[1] == span[0] for previous_span, span in pairwise(iter_passage_spans(text)))
    assert [
        placeholder for passage in split_passages(text) for placeholder in find_placeholders(passage)
    ] == find_placeholders(text)


def test_heading_starts_new_passage():
    text = "".join(f"## Part {n}\n\n{'Some words here. ' * 20}\n\n{'More words. ' * 25}\n\n" for n in range(4))
    assert [passage[:9] for passage in split_passages(text)] == [f"## Part {n}" for n in range(4)]


def test_code_block_is_not_split_at_comments_or_blank_lines():
    code = "```python\n" + "# a comment\nvalue = compute()\n\n" * 20 + "```"
    assert any(code in passage for passage in split_passages(f"{'Some prose. ' * 50}\n\n{code}\n\n{'The end. ' * 30}"))
