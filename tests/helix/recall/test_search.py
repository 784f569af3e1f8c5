"""Recall through the public API, with the real models."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from stores import open_store

from helix import Note
from helix.events.errors import InvalidInput
from helix.recall import query as query_module

SUBJECTS = ["cache", "queue", "router", "worker", "parser", "scheduler", "gateway", "exporter", "mailer", "indexer"]
EVENTS = ["restarts nightly", "logs too much", "needs more memory", "was rewritten", "has no tests", "runs twice"]
ENVIRONMENTS = ["staging", "production", "the lab", "the demo"]
FILLER = [
    f"the {subject} {event} in {environment}" for subject, event, environment in product(SUBJECTS, EVENTS, ENVIRONMENTS)
]
FACTS = {
    "database": "Billing keeps its records in Postgres 17",
    "camel": "getUserById returns null for a deleted account",
    "similar": "getUserByName is deprecated",
    "path": "The retry loop lives in src/net/backoff.py",
    "code": "Error E4012 means that the licence file is missing",
    "other code": "Error E4021 means that the disk is read-only",
    "chinese": "生产环境的数据库每天凌晨备份",
    "japanese": "東京のオフィスは金曜日に閉まります",
    "accent": "Lunch is at the Crêperie du Marché",
    "short": "Run db migrate before the tests",
    "name": "Maria Lopez approved the new pricing page",
    "other name": "Daniel Okafor approved the new landing page",
    "email": "Send the weekly report to ops.lead@northwind-traders.com",
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Yield a store and its facts by key. It exceeds the candidate limit, so every retrieval method is needed."""
    root = tmp_path_factory.mktemp("shared")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HELIX_KEYSTORE", "file")
        patch.setenv("HELIX_CONFIG", str(root / "config"))
        with open_store(root / "home") as store:
            memories = store.remember_many(map(Note, [*FACTS.values(), *FILLER]))
            yield store, dict(zip(FACTS, memories, strict=False))


def get_ids(hits):
    return [hit.id for hit in hits]


@pytest.mark.parametrize(
    ("query", "fact_key"),
    [
        ("where are invoices stored?", "database"),
        ("getUserById", "camel"),
        ("get_user_by_id", "camel"),
        ("backoff.py", "path"),
        ("E4012", "code"),
        ("e4021", "other code"),
        ("备份", "chinese"),
        ("東京", "japanese"),
        ("creperie", "accent"),
        ("db", "short"),
        ("maria", "name"),
        ("what did Okafor approve?", "other name"),
        ("What did LOPEZ approve?", "name"),
        ("ops.lead@northwind-traders.com", "email"),
    ],
)
def test_matching_fact_is_top_hit_and_relevant(corpus, query, fact_key):
    store, facts = corpus
    assert store.recall(query)[0].id == facts[fact_key].id
    assert store.recall(query, relevant=True)[0].id == facts[fact_key].id


def test_masked_name_is_not_indexed_and_matches_its_placeholder(corpus):
    store, facts = corpus
    assert store.recall(facts["name"].text.split()[0])[0].id == facts["name"].id
    terms = " ".join(terms for (terms,) in store._storage.index.db.connection.execute("SELECT terms FROM keywords"))
    assert "postgr" in terms and "lopez" not in terms and "northwind" not in terms


@pytest.mark.parametrize("query", ['"', "a AND", "NEAR(x y)", "terms:*", "^-", "'; --", "\0", "🙂", "x " * 9999])
def test_query_is_never_parsed_as_fts_syntax(corpus, query):
    assert len(corpus[0].recall(query)) == 10


@pytest.mark.parametrize(
    ("query", "k"), [("", 1), (" \n", 1), (None, 1), ("\ud800", 1), ("x", 0), ("x", "3"), ("x" * 2_000_001, 1)]
)
def test_invalid_query_or_k_is_rejected(corpus, query, k):
    with pytest.raises(InvalidInput):
        corpus[0].recall(query, k=k)


@pytest.mark.parametrize("query", ["memory", "maria"])
@pytest.mark.parametrize("deep", [False, True])
def test_recall_returns_k_sorted_hits_with_score_breakdown(corpus, query, deep):
    hits = corpus[0].recall(query, k=70, deep=deep)
    assert len(set(get_ids(hits))) == 70
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert all(hit.score == pytest.approx(sum(hit.why.values())) for hit in hits)


def test_deep_recall_adds_cross_encoder_score(corpus):
    store, facts = corpus
    top_hit = store.recall("what does E4012 mean?", deep=True)[0]
    assert top_hit.id == facts["code"].id and top_hit.why["deep"] > 0.2


def test_relevant_recall_returns_nothing_for_unrelated_query(corpus):
    assert corpus[0].recall("who won the football world cup?", relevant=True) == []


def test_keyword_score_is_stable_when_postings_are_truncated(corpus, monkeypatch):
    full_hit = corpus[0].recall("cache staging nightly")[0]
    monkeypatch.setattr(query_module, "_MAX_POSTINGS_PER_QUERY", 30)
    truncated_hit = corpus[0].recall("cache staging nightly")[0]
    assert truncated_hit.id == full_hit.id and truncated_hit.why["keywords"] == pytest.approx(
        full_hit.why["keywords"], abs=0.05
    )


def test_concurrent_recall_matches_sequential_recall(corpus):
    queries = ["maria", "E4012", "备份", "where are invoices stored?"] * 5
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(corpus[0].recall, queries)) == list(map(corpus[0].recall, queries))


def test_long_text_matches_by_any_passage_without_displacing_other_hits(store):
    parts = [f"## Step {number}\n\n{'The cache restarts nightly. ' * 22}\n" for number in range(140)]
    parts[90] += "The spare key hangs behind the zebra poster.\n"
    long_memory = store.remember("\n".join(parts))
    store.remember_many(map(Note, FILLER[100:112]))
    for query in ("zebra", "where is the spare key?"):
        top_hit = store.recall(query, relevant=True)[0]
        assert top_hit.id == long_memory.id and "zebra" in top_hit.passage and len(top_hit.passage) <= 1000
    assert len(store.recall("the cache restarts nightly")) == 10


def test_read_filter_applies_before_ranking(store):
    tagged_memory = store.remember("The cache is warmed at boot", scope="project:a", tags=["ops"], at="2024-05-01")
    store.remember("Lunch is at noon", scope="project:a", at="2024-01-01")
    expected_hits = store.recall("cache", scope="project:a")
    store.remember_many(Note(f"cache {number}", scope="project:b") for number in range(150))
    restricted_memory = store.remember("The cache budget is confidential", scope="project:a", audience=["leads"])
    assert store.recall("cache", scope="project:a") == expected_hits
    assert restricted_memory.id in get_ids(store.recall("cache", scope="project:a", groups=["leads"]))
    assert get_ids(store.recall("cache", tags=["ops"])) == [tagged_memory.id]
    assert get_ids(store.recall("cache", since="2024-04-01", until="2024-06-01")) == [tagged_memory.id]
    assert store.recall("cache", scope="project:none") == []


def test_second_connection_sees_changes_and_evicts_erased_chunks(store, clock):
    store.remember("The office plant is a fern", thread="t")
    with open_store(store.home, clock) as other_store:
        assert len(other_store.recall("walrus")) == 1
        memory = store.remember("The mascot is a walrus", thread="t")
        assert other_store.recall("walrus")[0].id == memory.id
        store.edit(memory.id, "The mascot is a penguin")
        assert [hit.text for hit in other_store.recall("mascot")][:1] == ["The mascot is a penguin"]
        store.erase(memory.id)
        list(other_store.memories())
        cache = other_store._storage.index.chunk_cache
        assert cache.vector_index._values.any(axis=1).sum() == (cache.records["thread"] != 0).sum() == 1
        assert memory.id not in get_ids(other_store.recall("penguin"))
        expected_hits = other_store.recall("plant")
        store.rebuild()
        assert other_store.recall("plant") == store.recall("plant") == expected_hits
