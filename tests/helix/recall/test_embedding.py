"""Embedding of pending chunks, and calibration of the embedder."""

import pytest

from helix import Helix, Note
from helix.maintenance import runner
from helix.models.embedder import load_embedder
from helix.recall import embedding
from helix.recall.similarity import SimilarityScale, measure_scale


class RecordingEmbedder:
    """The real model under `name`. It records its inputs, and is interrupted after `remaining_call_count` calls."""

    def __init__(self, name, remaining_call_count=-1):
        self.name, self.embedded_texts, self.remaining_call_count = name, [], remaining_call_count

    def embed(self, texts, *, query=False):
        if self.remaining_call_count == 0:
            raise KeyboardInterrupt
        self.remaining_call_count -= 1
        self.embedded_texts += texts
        return load_embedder().embed(texts)


def count_pending_chunks(store):
    return store._storage.index.vectors.count_pending_chunks()


def test_embedder_receives_no_names_or_placeholders(tmp_path):
    embedder = RecordingEmbedder(load_embedder().name)
    with Helix.open(tmp_path / "a", embedder=embedder) as store:
        store.remember("Maria Lopez reads mail at maria@northwind-traders.com")
        store.recall("where does Maria Lopez read mail?")
    assert embedder.embedded_texts[-2:] == ["someone reads mail at email", "where does someone read mail?"]


def test_model_change_reembeds_chunks_and_resumes_after_interruption(store, monkeypatch):
    texts = [f"note number {number}" for number in range(9)]
    store.remember_many(map(Note, texts))
    monkeypatch.setattr(embedding, "_CHUNK_BATCH_SIZE", 3)
    with (
        Helix.open(store.home, embedder=RecordingEmbedder("other", remaining_call_count=2)) as other_store,
        pytest.raises(KeyboardInterrupt),
    ):
        other_store.recall("note")
    assert count_pending_chunks(store) == 6
    resumed_embedder = RecordingEmbedder("other")
    with Helix.open(store.home, embedder=resumed_embedder) as other_store:
        runner.embed_backlog(other_store._workspace)
        assert sorted(resumed_embedder.embedded_texts) == texts[:6]
        assert other_store.recall("note")[0].why["meaning"] > 0


def test_backlog_is_searchable_by_keyword_and_does_not_block_writes(store):
    memory = store.remember_many(map(Note, ["the walrus is our mascot", *(f"note {n}" for n in range(200))]))[0]
    store._storage.index.reset_database()
    store.remember("one more")
    assert count_pending_chunks(store) == 201
    top_hit = store.recall("walrus", relevant=True)[0]
    assert top_hit.id == memory.id and "meaning" not in top_hit.why
    assert 0 < count_pending_chunks(store) < 201


def test_write_embeds_only_its_own_text_during_concurrent_import(store, monkeypatch):
    embedder, run_post_write_tasks = RecordingEmbedder(load_embedder().name), runner.run_post_write_tasks

    def run_tasks_after_import(workspace, memory_ids):
        with monkeypatch.context() as patch:
            patch.setattr(runner, "run_post_write_tasks", lambda *_: None)
            store.remember_many(Note(f"imported note {number}") for number in range(5))
        return run_post_write_tasks(workspace, memory_ids)

    with Helix.open(store.home, embedder=embedder) as other_store:
        monkeypatch.setattr(runner, "run_post_write_tasks", run_tasks_after_import)
        other_store.remember("a note of its own")
    assert [text for text in embedder.embedded_texts if "note" in text] == ["a note of its own"]
    assert count_pending_chunks(store) == 5


def test_unembedded_exact_match_outranks_embedded_similar_texts(store):
    store.remember_many(Note(f"service number {number} is healthy") for number in range(100))
    store._storage.index.reset_database()
    assert store.recall("service number 17")[0].text == "service number 17 is healthy"


def test_default_scale_matches_measured_scale():
    assert measure_scale(load_embedder()) == pytest.approx(SimilarityScale(), abs=0.01)
