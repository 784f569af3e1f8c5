"""Writes 5,000 memories with unique canary strings, erases half using every method, and checks that no trace remains.

Searching encrypted files would prove nothing, so the tests search the decrypted pages, and match encrypted bodies by
their ciphertext.
"""

import random
import re
from dataclasses import dataclass

import numpy as np
import pytest
from devices import get_log
from stores import FakeClock, dump_decrypted_pages, generate_api_key, open_store

from helix import Helix, Note
from helix.events.placeholders import find_placeholders
from helix.events.store.database import Database
from helix.projections.chunks import ROW_SHIFT
from helix.projections.index import Index

ERASURE_METHODS = ("id", "forget", "ttl", "scope", "source", "subject", "purge", "remask", "elsewhere")
TRACE_BYTES = 10


@dataclass
class Canary:
    """A memory, and the byte strings (`traces`) that must disappear when it is erased."""

    method: str | None  # one of ERASURE_METHODS, or None if the memory is retained
    word: str
    name: str
    secret: str
    note: Note
    traces: list
    memory: object = None


def build_canary(rng, index, method):
    def generate_canary():
        return "".join(rng.choices("bcdfghjklmnpqrtvwxz", k=TRACE_BYTES + 4))

    word, tag, source = generate_canary(), generate_canary(), generate_canary()
    name = f"Ada {generate_canary().title()}"
    secret = generate_api_key(rng.random()) if index % 5 == 0 or method == "purge" else ""
    note = Note(
        f"The {word} job is done. {secret}",
        tags=[tag],
        source=f"{'doomed' if method == 'source' else 'kept'}/{source}.md",
        speaker=name,
        scope="project:doomed" if method == "scope" else "global",
        ttl="1d" if method == "ttl" else None,
    )
    # FTS5 stores only the part of a term that differs from the previous term, so search for each canary's suffix.
    values = {"purge": [secret], "remask": [word]}.get(method, [word, tag, source, name, secret])
    traces = [value[-TRACE_BYTES:].lower().encode() for value in values if value]
    return Canary(method, word, name, secret, note, traces)


def find_traces(data, traces):
    """Return the `traces`, each TRACE_BYTES long, that occur in `data`.

    There are tens of thousands, so all their 8-byte prefixes are matched at once, for each of the 8 alignments.
    """
    prefixes = np.array([int.from_bytes(trace[:8], "little") for trace in traces], np.uint64)
    padded, offsets = data + bytes(16), []
    for alignment in range(8):
        words = np.frombuffer(padded, "<u8", len(data) // 8 + 1, alignment)
        offsets += (np.flatnonzero(np.isin(words, prefixes)) * 8 + alignment).tolist()
    return {data[offset : offset + TRACE_BYTES] for offset in offsets} & set(traces)


def get_derived_traces(store, canary):
    """Return traces of `canary`'s derived data: its encrypted bodies, its vector, and the keyed tokens of its name."""
    storage = store._storage
    memory_id = bytes.fromhex(canary.memory.id)
    with storage.read_transaction():
        bodies = [event.body for event in storage.log.get_events_by_memory([memory_id])]
        row_number = storage.index.get_row_number(memory_id)
        chunk_id = row_number << ROW_SHIFT
        vector = storage.index.db.connection.execute("SELECT vector FROM vectors WHERE id = ?", (chunk_id,)).get
        token = storage.index.keywords.compute_name_term(canary.name.split()[1].lower())
    hashes = [placeholder[-11:-1] for placeholder in find_placeholders(canary.memory.speaker)]
    traces = [*bodies, vector[4:], *(text.encode()[-TRACE_BYTES:] for text in (token, *hashes))]
    # A purge retains the memory, and replaces its bodies only if the value was stored unmasked.
    traces = {"purge": [], "remask": [*bodies, vector[4:]]}.get(canary.method, traces)
    return [trace[:TRACE_BYTES].lower() for trace in traces]


def erase_half_and_count_traces(root, memory_count):
    """Write `memory_count` memories, erase half, and return the number of remaining traces by location.

    Also assert that the other half can still be recalled.
    """
    rng, clock = random.Random(memory_count), FakeClock()
    # Methods that need one call per memory are slow, so they get few memories.
    methods = ["subject"] * 6 + ["purge", "remask"] * 3
    bulk_methods = [method for method in ERASURE_METHODS if method not in methods]
    methods += rng.choices(bulk_methods, k=memory_count // 2 - len(methods))
    methods += [None] * (memory_count - len(methods))
    rng.shuffle(methods)
    canaries = [build_canary(rng, index, method) for index, method in enumerate(methods)]
    by_method = {
        method: [canary for canary in canaries if canary.method == method] for method in (*ERASURE_METHODS, None)
    }
    erased_canaries = [canary for canary in canaries if canary.method]

    with open_store(root / "a", clock) as a, open_store(root / "a", clock) as reader:
        for canary, memory in zip(canaries, a.remember_many(canary.note for canary in canaries), strict=True):
            canary.memory = memory
        a.link(root / "folder")
        environment = a._storage.environment
        with Helix.join(root / "b", root / "folder", a.recovery_key(), vectors=False, environment=environment) as b:
            for canary in canaries:
                canary.traces += get_derived_traces(a, canary)
            summary_sources = [
                canary for canary in canaries if canary.note.scope == "global" and canary.method != "purge"
            ]
            for start in range(0, min(len(summary_sources), 200), 4):
                a.summarize(canary.memory.id for canary in summary_sources[start : start + 4])
            assert reader.recall(erased_canaries[0].word, k=1)
            all_traces = [trace for canary in canaries for trace in canary.traces]
            assert find_traces(dump_decrypted_pages(a), all_traces) == set(all_traces)

            cached_traces = find_traces(dump_cached_vectors(reader), all_traces)
            assert len(cached_traces) == memory_count - len(by_method["purge"])

            def get_shuffled_ids(method):
                memory_ids = [canary.memory.id for canary in by_method[method]]
                return rng.sample(memory_ids, len(memory_ids))

            def forget_and_expire():
                a.forget(*get_shuffled_ids("forget"))
                for days in (2, 8):
                    clock.advance(days)
                    a.sync()

            ids_to_erase = get_shuffled_ids("id")
            erasures = [
                *(lambda start=start: a.erase(*ids_to_erase[start::3]) for start in range(3)),
                lambda: (b.erase(*get_shuffled_ids("elsewhere")), b.sync(), a.sync()),
                forget_and_expire,
                lambda: a.erase_scope("project:doomed"),
                lambda: a.erase_source("doomed"),
                *(lambda canary=canary: a.erase_subject(canary.name) for canary in by_method["subject"]),
                *(lambda canary=canary: a.purge_secret(canary.secret) for canary in by_method["purge"]),
                *(lambda canary=canary: a.purge_secret(canary.word) for canary in by_method["remask"]),
            ]
            for run_erasure in rng.sample(erasures, len(erasures)):
                run_erasure()
            for device in (a, b, a):
                device.try_sync()

            for canary in by_method[None] + by_method["purge"]:
                assert canary.memory.id in [hit.id for hit in reader.recall(canary.word, k=3)]
            assert all("job is done" in b.get(canary.memory.id).text for canary in by_method["remask"])
            assert all(canary.secret in a.reveal(canary.memory.id) for canary in by_method[None][:100])
            for canary in erased_canaries[:200]:
                if canary.method != "purge":
                    assert not any(canary.word in hit.text for hit in reader.recall(canary.word, k=3))

            data_by_location = {
                "pages of a": dump_decrypted_pages(a),
                "pages of b": dump_decrypted_pages(b),
                "pages in the second process": dump_decrypted_pages(reader),
                "vectors in the second process": dump_cached_vectors(reader),
                "packs": b"".join(file.read_bytes() for file in (root / "folder").iterdir()).lower(),
            }
            traces = [trace for canary in erased_canaries for trace in canary.traces]
            remaining_traces = {location: find_traces(data, traces) for location, data in data_by_location.items()}
            tombstone = get_log(a).get_events_by_kind("erase")[0]
            assert get_log(a).get_confirming_devices(tombstone.id) == {get_log(a).keys.id, get_log(b).keys.id}
            return {location: len(matches) for location, matches in remaining_traces.items() if matches}


def dump_cached_vectors(store):
    """Return the contents of every in-memory array of `store`'s vector index, as lowercase bytes."""
    arrays = vars(store._storage.index.chunk_cache.vector_index).values()
    return b"".join(array.tobytes() for array in arrays if isinstance(array, np.ndarray)).lower()


def test_erased_canaries_leave_no_trace_and_others_are_recalled(tmp_path):
    assert erase_half_and_count_traces(tmp_path, 5000) == {}


def test_canary_search_finds_traces_when_scrub_is_disabled(tmp_path, monkeypatch):
    monkeypatch.setattr(Index, "scrub_projections", lambda _: None)
    monkeypatch.setattr(Database, "compact_file", lambda _: True)
    assert {"pages of a", "pages of b"} <= erase_half_and_count_traces(tmp_path, 400).keys()


@pytest.mark.parametrize("scrub_enabled", [True, False])
def test_erasure_leaves_no_old_wal_frames(store, monkeypatch, scrub_enabled):
    """A WAL cannot be decrypted without its database, so compare its ciphertext blocks instead."""
    if not scrub_enabled:
        monkeypatch.setattr(Database, "compact_file", lambda _: True)
    memory = store.remember("the cache holds zebras")

    def read_wal_blocks():
        return {block for wal in store.home.glob("*.db-wal") for block in re.findall(rb"(?s).{4096}", wal.read_bytes())}

    old_blocks = read_wal_blocks()
    store.erase(memory.id)
    assert old_blocks.isdisjoint(read_wal_blocks()) == scrub_enabled
