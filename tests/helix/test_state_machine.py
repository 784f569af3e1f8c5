"""Stateful property test: compares a store with a reference model after random sequences of operations."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from devices import dump_decrypted_bodies, get_log
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from stores import DAY_SECONDS, FakeClock, open_store

from helix import NotFound
from helix.events.crdt import tombstones
from helix.projections.chunks import ROW_SHIFT
from helix.projections.index import Index
from helix.projections.memories import UNRESTRICTED_FILTER

PEOPLE = ("Maria Lopez", "Kenji Tanaka")
WORD_PATTERN = re.compile(r"w\d{4}x")
INDEX_STRATEGY = st.integers(0, 1000)


@dataclass
class Fact:
    """The expected state of one memory that is not a summary."""

    words: list  # the unique word of each version, oldest first
    people: set
    source: str
    expires_at: float | None
    ttl: float | None
    forgotten_at: float | None = None
    forget_confirmed: bool = True  # False while an agent's forget awaits review


class StoreStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.clock = FakeClock()
        self.store = open_store(self.home, self.clock)
        self.facts = {}  # memory id -> Fact
        self.summaries = {}  # summary id -> source ids
        self.erased_words = set()
        self.word_count = 0

    def teardown(self):
        self.store.close()
        shutil.rmtree(self.home)

    def generate_word(self):
        self.word_count += 1
        return f"w{self.word_count:04}x"

    def get_visible_ids(self):
        return [memory_id for memory_id, fact in self.facts.items() if fact.forgotten_at is None]

    def get_forgotten_ids(self):
        return [memory_id for memory_id, fact in self.facts.items() if fact.forgotten_at is not None]

    def get_expected_words(self, memory_id):
        """Return the words that the text of `memory_id` must contain, which are none if it is not visible."""
        if memory_id in self.summaries:
            return {word for source in self.summaries[memory_id] for word in self.get_expected_words(source)}
        return {self.facts[memory_id].words[-1]} if memory_id in self.get_visible_ids() else set()

    def select_visible_ids(self, indexes):
        """Map `indexes` to distinct ids of visible memories and summaries."""
        visible_ids = [memory_id for memory_id in (*self.facts, *self.summaries) if self.get_expected_words(memory_id)]
        return list(dict.fromkeys(visible_ids[index % len(visible_ids)] for index in indexes))

    def mark_erased(self, memory_ids):
        """Remove `memory_ids` from the model, and record their words as erased."""
        for memory_id in list(memory_ids):
            self.summaries.pop(memory_id, None)
            self.erased_words.update(self.facts.pop(memory_id).words if memory_id in self.facts else ())

    @rule(person=st.sampled_from((None, *PEOPLE)), source=st.sampled_from("ab"), ttl=st.sampled_from((None, None, 2.5)))
    def remember_fact(self, person, source, ttl):
        word = self.generate_word()
        ttl = ttl and ttl * DAY_SECONDS
        text = f"{person or 'The team'} moved the Postgres job {word}."
        memory = self.store.remember(text, source=f"{source}.md", ttl=ttl)
        self.facts[memory.id] = Fact([word], {person}, source, ttl and self.clock.now + ttl, ttl)

    @precondition(get_visible_ids)
    @rule(index=INDEX_STRATEGY)
    def edit_fact(self, index):
        memory_id = self.select_visible_ids([index])[0]
        if memory_id in self.facts:
            fact = self.facts[memory_id]
            fact.words.append(self.generate_word())
            fact.expires_at = fact.ttl and self.clock.now + fact.ttl
            self.store.edit(memory_id, f"The Redis job {fact.words[-1]} replaced it.")

    @precondition(get_visible_ids)
    @rule(index=INDEX_STRATEGY, pinned=st.booleans())
    def pin_memory(self, index, pinned):
        assert self.store.pin(self.select_visible_ids([index])[0], pinned).pinned == pinned

    @precondition(get_visible_ids)
    @rule(indexes=st.lists(INDEX_STRATEGY, min_size=1, max_size=3), by_caller=st.booleans())
    def summarize_memories(self, indexes, by_caller):
        sources = self.select_visible_ids(indexes)
        words = " and ".join(sorted(set().union(*map(self.get_expected_words, sources))))
        summary = self.store.derive(f"We rely on {words}.", sources) if by_caller else self.store.summarize(sources)
        self.summaries[summary.id] = sources

    @rule()
    def consolidate_store(self):
        self.store.consolidate()

    @precondition(get_visible_ids)
    @rule(index=INDEX_STRATEGY, by_agent=st.booleans())
    def forget_fact(self, index, by_agent):
        memory_id = self.get_visible_ids()[index % len(self.get_visible_ids())]
        self.store.forget(memory_id, origin="agent" if by_agent else "user")
        fact = self.facts[memory_id]
        fact.forgotten_at = self.clock.now
        fact.forget_confirmed = not by_agent

    @precondition(get_forgotten_ids)
    @rule(index=INDEX_STRATEGY, by_review=st.booleans(), approved=st.booleans())
    def resolve_forget(self, index, by_review, approved):
        memory_id = self.get_forgotten_ids()[index % len(self.get_forgotten_ids())]
        fact = self.facts[memory_id]
        if fact.forget_confirmed or not by_review:
            self.store.restore(memory_id)
            fact.forgotten_at = None
            fact.expires_at = fact.ttl and self.clock.now + fact.ttl
        elif approved:
            self.store.approve(memory_id)
            fact.forget_confirmed = True
        else:
            self.store.reject(memory_id)
            fact.forgotten_at = None
        self.apply_expiry()

    @precondition(lambda self: self.facts)
    @rule(index=INDEX_STRATEGY)
    def erase_memory(self, index):
        known_ids = [*self.facts, *self.summaries]
        memory_id = known_ids[index % len(known_ids)]
        self.store.erase(memory_id)
        self.mark_erased([memory_id])

    @rule(person=st.sampled_from(PEOPLE))
    def erase_subject(self, person):
        self.store.erase_subject(person)
        self.mark_erased(memory_id for memory_id, fact in self.facts.items() if person in fact.people)
        assert person not in dump_decrypted_bodies(self.store)

    @rule(source=st.sampled_from("ab"))
    def erase_source(self, source):
        if memory_ids := [memory_id for memory_id, fact in self.facts.items() if fact.source == source]:
            self.store.erase_source(f"{source}.md")
            self.mark_erased(memory_ids)

    @rule(strict=st.booleans())
    def rescan_store(self, strict):
        self.store.set_policy("[patterns]\nJOB = 'job'" if strict else "")
        self.store.rescan()

    @rule()
    def purge_secret(self):
        self.store.purge_secret("replaced")
        assert "replaced" not in dump_decrypted_bodies(self.store)

    @rule(days=st.sampled_from((1, 3, 6)))
    def advance_clock(self, days):
        self.clock.advance(days * 1.01)
        self.store.close()
        self.store = open_store(self.home, self.clock)
        self.store.set_policy(self.store.policy())
        self.apply_expiry()

    def apply_expiry(self):
        """Update the model: forget facts past their TTL, and erase those with a confirmed forget 7 days old."""
        now = self.clock.now
        for fact in self.facts.values():
            if fact.forgotten_at is None and fact.expires_at and fact.expires_at <= now:
                fact.forgotten_at, fact.forget_confirmed = now, True
        self.mark_erased(
            memory_id
            for memory_id, fact in self.facts.items()
            if fact.forgotten_at and fact.forget_confirmed and fact.forgotten_at + 7 * DAY_SECONDS <= now
        )

    @invariant()
    def check_erased_and_forgotten_words_are_absent(self):
        visible_words = {self.facts[memory_id].words[-1] for memory_id in self.get_visible_ids()}
        store = self.store
        results = [*store.memories(), *store.recall("which job moved?", k=50), store.about("Postgres"), store.context()]
        assert set(WORD_PATTERN.findall(repr(results))) <= visible_words
        assert self.erased_words.isdisjoint(WORD_PATTERN.findall(dump_decrypted_bodies(store)))

    @invariant()
    def check_remaining_words_are_present(self):
        stored_words = set(WORD_PATTERN.findall(dump_decrypted_bodies(self.store)))
        assert {word for fact in self.facts.values() for word in fact.words} <= stored_words
        for memory_id in (*self.facts, *self.summaries):
            if words := self.get_expected_words(memory_id):
                assert set(WORD_PATTERN.findall(self.store.get(memory_id).text)) == words
            else:
                with pytest.raises(NotFound):
                    self.store.get(memory_id)

    @invariant()
    def check_index_matches_rebuild(self):
        rebuilt_index = Index(self.home / "fresh.db", get_log(self.store))
        rebuilt_index.reset_database()
        try:
            assert dump_index_tables(self.store._storage.index) == dump_index_tables(rebuilt_index)
        finally:
            rebuilt_index.close()


def dump_index_tables(index):
    """Return the contents of every table in `index`, with row numbers replaced by memory ids."""
    index.apply_pending_events()
    with index.db.read_transaction() as connection:
        rows = index.memories.get_page(UNRESTRICTED_FILTER, None, -1)
        ids_by_row = {row.row_number: row.id for row in rows}

        def query_rows(query, shift=None):
            """Return the sorted rows of `query`. With `shift`, the first column >> `shift` is a row number."""
            records = connection.execute(query).fetchall()
            if shift is not None:
                records = [(ids_by_row[key >> shift], *columns) for key, *columns in records]
            return sorted(records, key=repr)

        connection.execute("CREATE VIRTUAL TABLE IF NOT EXISTS temp.words USING fts5vocab(main, postings, row)")
        return {
            "memories": sorted((row.id, row.version, row.pinned, row.sources, repr(row.content)) for row in rows),
            "states": query_rows("SELECT memory, status, fingerprint, duplicate_key, row_stamp FROM states"),
            "pending_tasks": query_rows("SELECT * FROM pending_tasks"),
            "originals": query_rows(
                "SELECT memory, placeholder, value FROM memory_placeholders JOIN originals USING (placeholder_id)"
            ),
            "original_count": query_rows("SELECT count(*) FROM originals"),
            "chunks": query_rows("SELECT id, substr(record, 9) FROM chunks", ROW_SHIFT),
            "keywords": query_rows("SELECT * FROM keywords", ROW_SHIFT),
            "postings": query_rows("SELECT term, doc FROM temp.words"),
            "vectors": query_rows("SELECT id FROM vectors UNION SELECT id FROM pending_embeddings", ROW_SHIFT),
            "graph": query_rows("SELECT row, kind, directory, name FROM mentions JOIN nodes USING (node)", 0),
            "entities": query_rows("SELECT kind, directory, name FROM nodes"),
        }


def test_random_operation_sequences_match_model():
    run_state_machine_as_test(StoreStateMachine, settings=settings(max_examples=25, stateful_step_count=30))


def test_state_machine_detects_summary_retained_after_source_erasure(monkeypatch):
    get_all_dependencies = tombstones.get_body_dependencies

    def get_dependencies_without_sources(event):
        return (dependency for dependency in get_all_dependencies(event) if dependency[0] == event.memory)

    monkeypatch.setattr(tombstones, "get_body_dependencies", get_dependencies_without_sources)
    generate_only = settings(max_examples=25, stateful_step_count=30, phases=["generate"], report_multiple_bugs=False)
    with pytest.raises((AssertionError, ExceptionGroup)):
        run_state_machine_as_test(StoreStateMachine, settings=generate_only)
