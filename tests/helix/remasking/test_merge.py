from hypothesis import given
from hypothesis import strategies as st

from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.remasking.merge import merge_masked_texts

SECRET_A, SECRET_B = "‹SECRET:aaaaaaaaaa›", "‹SECRET:bbbbbbbbbb›"


def test_merge_masks_the_union_of_overlapping_spans():
    assert merge_masked_texts(f"key {SECRET_A}-tail here", f"key {SECRET_B} here") == f"key {SECRET_B} here"
    assert merge_masked_texts(f"key {SECRET_A} here", f"key {SECRET_B} here") == f"key {SECRET_A} here"
    assert merge_masked_texts(f"key {SECRET_A}-c here", f"key a-{SECRET_B} here") == f"key {SECRET_A}-{SECRET_B} here"
    assert merge_masked_texts(f"pre{SECRET_A} and two", f"preone and {SECRET_B}") == f"pre{SECRET_A} and {SECRET_B}"


@given(st.lists(st.tuples(st.sampled_from([" ", ", ", "\n", " the "]), st.booleans(), st.booleans()), max_size=30))
def test_word_is_unmasked_only_if_unmasked_on_both_sides(parts):
    def build_masked_text(side, digit):
        return "".join(
            part[0] + (f"‹SECRET:{digit}{index:09}›" if part[side] else f"w{index}x")
            for index, part in enumerate(parts)
        )

    merged = merge_masked_texts(build_masked_text(1, "a"), build_masked_text(2, "b"))
    for index, (_, ours, theirs) in enumerate(parts):
        assert (f"w{index}x" in merged) == (not ours and not theirs)
    assert bool(PLACEHOLDER_PATTERN.search(merged)) == any(ours or theirs for _, ours, theirs in parts)
