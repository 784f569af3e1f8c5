import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helix.clients.jsonc import JsonDocument

TEXTS = [
    '{\n  "a": 1\n}\n',
    '\ufeff{\r\n\t"a": 1 // why, }\r\n}\r\n',
    '// top\n{\n  /* "servers": {}, */\n  "a": "http://x/*y*/,]",\n}',
    '{"a":1,"servers":{"other":{}}}',
    '{\n  "servers": {\n    // none yet\n  },\n  "a": 1\n}',
    '{\n  "servers": {\n    "other": {}, // first\n    // last\n  }\n}',
    "{}\n",
]


@pytest.mark.parametrize("text", TEXTS)
def test_set_then_remove_restores_original_text(text):
    document = JsonDocument(text)
    original_data = document.data
    document.set_value(("servers", "helix"), {"args": ["é"]})
    assert JsonDocument(document.text).data == original_data | {
        "servers": original_data.get("servers", {}) | {"helix": {"args": ["é"]}}
    }
    assert ("\r\n" in text) == ("\n" not in document.text.replace("\r\n", "") and "\n" in document.text)
    document.remove_value(("servers", "helix"))
    assert document.text == text


def test_remove_does_not_join_next_member_to_line_comment():
    document = JsonDocument('{"a": 1, // one\n "b": 2, "c": 3}')
    document.remove_value(("b",))
    assert document.data == {"a": 1, "c": 3}
    assert "// one" in document.text


JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text('"\\/*,]} a', max_size=6),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from("abc"), children),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from("abc"), JSON_VALUES, min_size=1), JSON_VALUES, st.sampled_from([None, 2]), st.data()
)
def test_text_edits_match_data_edits(data, value, indent, data_source):
    document = JsonDocument(json.dumps(data, indent=indent).replace("\n", " // note\n"))
    comment_count = document.text.count("// note")
    document.set_value(("new", 0), value)
    assert document.data == data | {"new": [value]}
    assert document.text.count("// note") == comment_count
    removed_key = data_source.draw(st.sampled_from(sorted(data)))
    document.remove_value((removed_key,))
    del data[removed_key]
    assert document.data == data | {"new": [value]}
