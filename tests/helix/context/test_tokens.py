import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helix.context.tokens import count_tokens, truncate_to_tokens, truncate_with_ellipsis
from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.models.embedder import load_embedder

RANDOM = random.Random(1)
SAMPLES = {
    "prose": "We moved billing to the new database last spring, and the migration has been stable since then. " * 20,
    "chinese": "我们决定把计费服务迁移到新的数据库，因为旧的版本不再受支持。" * 30,
    "korean": "결제 서비스는 새로운 데이터베이스로 옮기기로 했습니다. " * 30,
    "russian": "Мы перенесли биллинг в новую базу данных прошлой весной. " * 30,
    "code": "if (x[i]!=y[j]&&k<n){a+=f(b,c)*2;}else{return-1;}\n" * 30,
    "placeholders": " ".join(f"‹PERSON:{RANDOM.randbytes(5).hex()}›" for _ in range(60)),
    "random letters": " ".join("".join(RANDOM.choices(string.ascii_lowercase, k=20)) for _ in range(60)),
    "numbers": " ".join(str(RANDOM.random()) for _ in range(60)),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_estimate_is_at_least_real_token_count(name):
    assert count_tokens(SAMPLES[name]) >= len(load_embedder().network.tokenize_text(SAMPLES[name]).ids)


def test_prose_overestimate_is_bounded():
    assert count_tokens(SAMPLES["prose"]) < 1.7 * len(load_embedder().network.tokenize_text(SAMPLES["prose"]).ids)


@given(st.lists(st.sampled_from(["word", " ", "\n", "数据", "🙂", "x=1;", "‹EMAIL:0123456789›"])), st.integers(3, 60))
def test_truncation_fits_budget_and_splits_no_placeholder(parts, max_tokens):
    text = "".join(parts)
    assert text.startswith(prefix := truncate_to_tokens(text, max_tokens))
    assert count_tokens(prefix) <= max_tokens
    assert count_tokens(truncate_with_ellipsis(text, max_tokens)) <= max_tokens
    assert "‹" not in PLACEHOLDER_PATTERN.sub("", prefix)


def test_truncation_leaves_no_partial_word_for_detectors_to_miss():
    assert truncate_with_ellipsis("the key is " + "a1B2" * 20, 20) == "the key is …"
