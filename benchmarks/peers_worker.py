"""The worker of `benchmarks.peers`. It runs one memory system in that system's interpreter, and imports no other.

Usage: python peers_worker.py SYSTEM ACTION DIRECTORY [ARGUMENT]
"""

import json
import shutil
import sys
import time
from pathlib import Path

MINILM_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def format_peer_text(memory: dict) -> str:
    """Return `memory` as the single string that a peer stores."""
    return f"{memory['speaker']}: {memory['text']}" if memory.get("speaker") else memory["text"]


class HelixSystem:
    """Helix with its default settings: masking, signing and encryption are on."""

    def __init__(self, directory: Path) -> None:
        from helix import Helix

        self.store = Helix.open(directory)
        self.dataset_ids = {}  # by Helix memory id

    def add_memories(self, memories: list[dict], is_timed: bool) -> None:
        from helix import Note

        fields = ("speaker", "thread", "at")
        notes = (Note(memory["text"], **{name: memory.get(name) for name in fields}) for memory in memories)
        for stored_memory, memory in zip(self.store.remember_many(notes), memories, strict=True):
            self.dataset_ids.setdefault(stored_memory.id, memory["id"])

    def search_ids(self, query: str, **options: bool) -> list:
        return [self.dataset_ids.get(hit.id) for hit in self.store.recall(query, k=10, **options)]


class Mem0System:
    """mem0 without an LLM (`infer=False`), with MiniLM, BM25, spaCy and local Qdrant."""

    def __init__(self, directory: Path) -> None:
        from fastembed import SparseTextEmbedding
        from mem0 import Memory

        qdrant_config = {"path": str(directory / "qdrant"), "on_disk": True, "embedding_model_dims": 384}
        directory.mkdir(exist_ok=True)
        self.store = Memory.from_config(
            {
                "vector_store": {"provider": "qdrant", "config": qdrant_config},
                "embedder": {"provider": "huggingface", "config": {"model": MINILM_MODEL}},
                "llm": {"provider": "openai", "config": {"api_key": "unused"}},
                "history_db_path": str(directory / "history.db"),
            }
        )
        encoder = SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(Path.home() / "bm25"))
        self.store.vector_store._bm25_encoder = encoder

    def add_memories(self, memories: list[dict], is_timed: bool) -> None:
        for memory in memories:
            self.store.add(format_peer_text(memory), user_id="u", infer=False, metadata={"dataset_id": memory["id"]})

    def search_ids(self, query: str) -> list:
        response = self.store.search(query, top_k=10, filters={"user_id": "u"})
        return [hit["metadata"]["dataset_id"] for hit in response["results"]]


class MemPalaceSystem:
    """MemPalace with `candidate_strategy="union"`. Chunks ("drawers") have 800 characters, as in its own tools."""

    def __init__(self, directory: Path) -> None:
        self.path = str(directory)

    def add_memories(self, memories: list[dict], is_timed: bool) -> None:
        from mempalace.palace import get_collection

        chunks = [
            (
                f"{memory['id']}/{offset}",
                text[offset : offset + 800],
                {"source_file": str(memory["id"]), "chunk_index": chunk_index},
            )
            for memory, text in zip(memories, map(format_peer_text, memories), strict=True)
            for chunk_index, offset in enumerate(range(0, len(text), 800))
        ]
        collection, model = get_collection(self.path), None
        if not is_timed:  # the same model as MemPalace's embedder, without the padding that makes that one slow
            from sentence_transformers import SentenceTransformer

            model = SentenceTransformer(MINILM_MODEL)
        for offset in range(0, len(chunks), 1000):
            chunk_ids, texts, chunk_fields = map(list, zip(*chunks[offset : offset + 1000], strict=True))
            embedding_options = {"embeddings": model.encode(texts).tolist()} if model else {}
            metadatas = [{"wing": "w", "room": "r", **fields} for fields in chunk_fields]
            collection.upsert(ids=chunk_ids, documents=texts, metadatas=metadatas, **embedding_options)

    def search_ids(self, query: str) -> list:
        from mempalace.searcher import search_memories

        # Several chunks can belong to one memory. They are not deduplicated: a caller receives the first ten chunks.
        response = search_memories(query, self.path, n_results=10, candidate_strategy="union")
        return [hit["source_path"] for hit in response["results"]]


SYSTEM_CLASSES = {"Helix": HelixSystem, "mem0": Mem0System, "MemPalace": MemPalaceSystem}


def download_peer_models() -> None:
    """Download the peers' models to the paths that they load them from, so that they can run offline."""
    from huggingface_hub import hf_hub_download
    from sentence_transformers import SentenceTransformer
    from spacy.lang.en.stop_words import STOP_WORDS

    SentenceTransformer(MINILM_MODEL)
    chroma_directory = Path.home() / ".cache/chroma/onnx_models/all-MiniLM-L6-v2/onnx"
    chroma_directory.mkdir(parents=True)
    config_files = ("config.json", "special_tokens_map.json", "tokenizer_config.json", "tokenizer.json", "vocab.txt")
    for name in ("onnx/model.onnx", *config_files):
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), chroma_directory / Path(name).name)
    (Path.home() / "bm25").mkdir()
    (Path.home() / "bm25/english.txt").write_text("\n".join(sorted(STOP_WORDS)), "utf-8")


def measure_call(function, *arguments, **options) -> tuple:
    """Call `function`, and return its result and the elapsed seconds."""
    start_time = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start_time


def run_datasets(system_class: type, directory: Path, datasets: dict) -> dict:
    """Populate and query one store per dataset, and return the results by name. A separate store loads the models."""
    warm_up_store = system_class(directory / "warm")
    warm_up_memory = {"id": "0", "text": "Maria Lopez wrote to maria@example.com about loading the models."}
    warm_up_store.add_memories([warm_up_memory], is_timed=True)
    warm_up_store.search_ids("models")
    results = {}
    for name, dataset in datasets.items():
        print(f"  {name}", file=sys.stderr, flush=True)
        store = system_class(directory / name)
        _, write_seconds = measure_call(store.add_memories, dataset["memories"], dataset.get("is_write_timed", False))
        store.search_ids("warm up")
        deep_questions, single_writes = dataset.get("deep_questions", ()), dataset.get("single_writes", ())
        results[name] = {
            "bulk_write_seconds": write_seconds,
            "answers": [measure_call(store.search_ids, question["text"]) for question in dataset["questions"]],
            "deep_answers": [
                measure_call(store.search_ids, question["text"], deep=True) for question in deep_questions
            ],
            "single_write_seconds": [
                measure_call(store.add_memories, [memory], is_timed=True)[1] for memory in single_writes
            ],
        }
    return results


def main(system_name: str, action: str, directory: str, argument: str = "") -> None:
    """Run one `action`.

    `prepare` downloads the models. `search` runs the query `argument` on the store in `directory`. `run` reads the
    datasets from the JSON file `argument`, and overwrites that file with the results.
    """
    if action == "prepare":
        download_peer_models()
    elif action == "search":
        SYSTEM_CLASSES[system_name](Path(directory)).search_ids(argument)
    else:
        job_path = Path(argument)
        results = run_datasets(SYSTEM_CLASSES[system_name], Path(directory), json.loads(job_path.read_bytes()))
        job_path.write_text(json.dumps(results), "utf-8")


if __name__ == "__main__":
    del sys.path[0]  # the other benchmark modules must not shadow a peer's imports
    main(*sys.argv[1:])
