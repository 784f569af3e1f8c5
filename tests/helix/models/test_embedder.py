"""The ONNX embedder and reranker, and their agreement with sentence-transformers."""

import sys

import numpy as np
import pytest
from stores import open_store, run_helix

from helix import Helix
from helix.events.errors import ModelUnavailable
from helix.models import hub
from helix.models.download import configure_client
from helix.models.embedder import TransformersEmbedder, load_embedder
from helix.models.reranker import load_reranker

TEXTS = [
    "Billing moved to Postgres 17 last spring.",
    "def get_user(id):\n    return db.users.find_one({'_id': id})",
    "Le café est fermé le dimanche.",
    "数据库连接超时",
    "ok",
    "The release is held back until the load test passes. " * 15,
]
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def test_embeddings_are_normalized_and_independent_of_batch():
    texts = [*TEXTS, "no", "[SEP] \ud800", "", "word " * 2000]
    batch_embeddings = load_embedder().embed(texts)
    assert np.allclose(np.linalg.norm(batch_embeddings, axis=1), 1, atol=1e-5)
    assert np.allclose(batch_embeddings, [load_embedder().embed([text])[0] for text in texts], atol=1e-5)
    assert load_embedder().embed([]).shape == (0, 384)
    assert load_embedder() is load_embedder(hub.EMBEDDER.name)


def test_onnx_embedder_matches_sentence_transformers(capsys):
    pytest.importorskip("sentence_transformers")
    reference = TransformersEmbedder(hub.EMBEDDER.name).embed(TEXTS)
    cosines = (reference * load_embedder().embed(TEXTS)).sum(axis=1)
    assert cosines.mean() > 0.99 and cosines.min() > 0.97
    assert "%|" not in capsys.readouterr().err  # no progress bar without a terminal


def test_onnx_reranker_matches_sentence_transformers():
    sentence_transformers = pytest.importorskip("sentence_transformers")
    configure_client()
    query = "which database does billing use?"
    reference = sentence_transformers.CrossEncoder(hub.RERANKER.name).predict([(query, text) for text in TEXTS])
    assert np.abs(reference - load_reranker().score_passages(query, TEXTS)).max() < 0.6


def test_custom_model_error_names_missing_extra(monkeypatch, store):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    store.remember("The cat sleeps on the sofa")
    with pytest.raises(ModelUnavailable, match=r"\[transformers\]"):
        store.set_embedder("some/model")
    assert store.recall("kitten")[0].why["meaning"] > 0.2


def test_multilingual_model_recalls_across_languages_and_persists(tmp_path):
    pytest.importorskip("sentence_transformers")
    with open_store(tmp_path / "a") as store:
        expected = store.remember("The dog is sleeping in the garden")
        store.remember("Invoices are sent on the first day of each month")
        store.remember("The train to the airport leaves every hour")
    with Helix.open(tmp_path / "a", embedder=MULTILINGUAL_MODEL) as store:
        assert [hit.id for hit in store.recall("Где спит собака?", relevant=True)] == [expected.id]
    with open_store(tmp_path / "a") as store:
        assert store.recall("狗在哪里睡觉？")[0].id == expected.id
        run_helix("--home", store.home, "rebuild", "--embedder", "default")
        assert store.recall("a napping puppy")[0].id == expected.id
        assert store._storage.index.vectors.get_model_name() == hub.EMBEDDER.name
