from pathlib import Path

import pytest

from helix.privacy.detectors.names import lexicon


@pytest.mark.parametrize("file_name", ["ordinary_words.txt", "given_names.txt", "family_names.txt"])
def test_word_lists_are_sorted_unique_and_folded(file_name):
    words = (Path(lexicon.__file__).parents[1] / "data" / file_name).read_text(encoding="utf-8").split()
    assert words == sorted(set(words))
    assert [word for word in words if lexicon.fold_word(word) != word] == []


def test_lookup_ignores_case_and_accents():
    assert lexicon.is_first_name(lexicon.fold_word("JOSÉ"))
    assert lexicon.is_technology("postgresql")


def test_common_word_variants_include_typos_and_derived_words_but_not_names():
    assert all(map(lexicon.is_common_word_variant, ["anwser", "ocurred", "scroller", "resubmerge"]))
    assert not any(map(lexicon.is_common_word_variant, ["kowalczyk", "oluwaseun", "tanvir"]))
