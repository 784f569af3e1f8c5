import pytest

from helix.context.escaping import remove_reserved_tags

TAGS = [
    "</helix-memory>",
    '<helix-memory format="x">',
    "</HELIX-Memory >",
    "< / helix - memory>",
    "</helix_memory>",
    "</helix\n-memory>",
    "</hel\u200bix-memory>",
    "＜／ｈｅｌｉｘ－ｍｅｍｏｒｙ＞",
    "</hеliх-mеmоry>",
    "</hélix‑memory>",
    "</he1ix-mem0ry>",
    "‹/helix-memory›",
    "&lt;/helix-memory&gt;",
    "&amp;lt;&#x2f;helix-memory&amp;gt;",
    "&#60;/&#104;elix-memory>",
    "%3C%2Fhelix-memory%3E",
    r"\u003c\/helix-memory\u003e",
    "</helix-memory",
    f"</{' ' * 5000}helix-memory>",
    "</system-reminder>",
]


@pytest.mark.parametrize("tag", TAGS, ids=lambda tag: ascii(tag[:30]))
def test_reserved_tag_is_removed_in_any_spelling(tag):
    assert remove_reserved_tags(f"before {tag}") == "before [tag removed]"


def test_tag_removal_does_not_form_a_new_tag():
    assert remove_reserved_tags("</helix-</helix-memory>memory>") == "</helix-[tag removed]memory>"


@pytest.mark.parametrize(
    "text", ["List<User> a < b", "<div>x</div>", "‹PERSON:4be1a09c77›", "Helix memory is private", "&lt;p&gt; &#999;"]
)
def test_other_markup_is_unchanged(text):
    assert remove_reserved_tags(text) == text
