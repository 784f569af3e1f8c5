"""Ranking signals, each in a case that keywords alone would not decide."""

from helix import Note


def remember_turns(store, thread, *turns, **fields):
    return store.remember_many(Note(text, speaker=speaker, thread=thread, **fields) for speaker, text in turns)


def get_ids(hits):
    return [hit.id for hit in hits]


def test_answer_ranks_through_its_question_when_written_out_of_order(store):
    answer = store.remember("Lisbon, as we agreed.", speaker="user", thread="a", at="2025-01-01T10:01")
    remember_turns(store, "b", ("user", "Porto, as we agreed."), ("user", "I booked the dentist."))
    store.remember("Where will the offsite be held?", speaker="user", thread="a", at="2025-01-01T10:00")
    hits = store.recall("where is the offsite held?", k=2)
    assert {"reply", "thread", "neighbours"} <= hits[get_ids(hits).index(answer.id)].why.keys()


def test_recall_scores_ignore_same_thread_name_in_other_scope(store):
    store.remember("Where will the offsite be held?", thread="t", scope="project:a")
    unrelated_turn = store.remember("Lisbon, as we agreed.", thread="t", scope="project:b")
    assert [hit.why.keys() - {"meaning"} for hit in store.recall("offsite") if hit.id == unrelated_turn.id] == [set()]


def test_recall_scores_ignore_filtered_turns(store):
    store.remember("Shall we acquire the bakery?", thread="t", audience=["board"])
    store.remember("Yes, on Monday.", thread="t")
    assert [hit.why.keys() - {"meaning"} for hit in store.recall("acquire the bakery")] == [set()]


def test_adjacent_query_words_outrank_separated_words(store):
    together = store.remember("Response time of the cache grew after the header change", speaker="Maria")
    apart = store.remember("Response header of the cache grew after the time change", speaker="Daniel")
    store.remember("Time after time the build broke")
    hits = store.recall("response time")
    assert [hit.id for hit in hits if "phrases" in hit.why] == [together.id] == get_ids(hits)[:1]
    assert store.recall("response header")[0].id == apart.id


def test_speaker_in_query_ranks_first(store):
    maria, daniel = remember_turns(
        store, "t", ("Maria Lopez", "I took up pottery."), ("Daniel Okafor", "I took up pottery.")
    )
    assert store.recall("what hobby did Maria take up?")[0].id == maria.id
    assert store.recall("what hobby did daniel take up?")[0].id == daniel.id


def test_date_in_query_ranks_first(store, clock):
    march = store.remember("We shipped the search page", at="2025-03-10")
    june = store.remember("We shipped the export page", at="2025-06-10")
    recent = store.remember("Fixed a typo in the footer")
    clock.advance(days=1)
    assert store.recall("what did we ship in March 2025?")[0].id == march.id
    assert store.recall("what did we ship on 10 June 2025?")[0].id == june.id
    assert store.recall("what did we do yesterday?", relevant=True)[0].id == recent.id


def test_shared_name_boosts_linked_memory(store):
    store.remember("Maria Lopez maintains the billing service")
    linked_memory = store.remember("Maria Lopez is away until Monday")
    store.remember("Daniel Okafor is away until Monday")
    hit = store.recall("is the maintainer of the billing service available?")[1]
    assert hit.id == linked_memory.id and hit.why["link"] > 0


def test_assistant_answer_outranks_adjacent_prompts(store):
    turns = remember_turns(
        store,
        "t",
        ("user", "add a pause button"),
        ("assistant", "Pausing clears the interval and keeps the seconds left, so the countdown resumes from there."),
        ("user", "now make the transitions smooth"),
    )
    assert store.recall("how does pausing the countdown work?")[0].id == turns[1].id


def test_repeated_assistant_replies_do_not_displace_user_turn(store):
    replies = [("assistant", f"For the cache layer you could use Redis, option {number}.") for number in range(12)]
    turns = remember_turns(
        store, "t", *replies, ("user", "I decided against it: we keep everything in process memory as our cache.")
    )
    assert turns[-1].id in get_ids(store.recall("what do we use for the cache layer?", k=3))


def test_newer_fact_outranks_older_unless_query_is_about_past(store):
    newer = store.remember("We raised the rate limit of the API to 500 requests a minute last sprint", at="2025-06-01")
    older = store.remember("The API rate limit is 100 requests a minute", at="2025-01-01")
    hits = store.recall("what is the API rate limit?")
    assert get_ids(hits) == [newer.id, older.id] and hits[0].why["newer"] > 0
    assert get_ids(store.recall("what was the API rate limit originally?")) == [older.id, newer.id]


def test_latest_of_many_revisions_ranks_first(store):
    notes = [Note(f"The current release is version {n}.0", at=f"2025-01-{n:02}") for n in range(1, 25)]
    assert store.remember_many(notes)[-1].id == store.recall("what is the current release?")[0].id


def test_newer_fact_on_other_subject_does_not_supersede(store):
    older = store.remember("The orders service listens on port 8001", at="2025-01-01")
    store.remember("The reviews service listens on port 8002", at="2025-06-01")
    assert store.recall("which port does the orders service listen on?")[0].id == older.id


def test_newer_agent_fact_does_not_supersede_user_fact(store):
    user_memory = store.remember("We indent with four spaces", origin="user", at="2025-01-01")
    store.remember("We indent with two spaces", at="2025-06-01")
    top_hit = store.recall("how many spaces do we indent with?")[0]
    assert top_hit.id == user_memory.id and top_hit.why["trust"] > 0


def test_summary_does_not_displace_its_sources(store):
    texts = ["Backups run nightly", "Backups are kept for a month", "Backups are encrypted", "Lunch is at noon"]
    sources = get_ids(store.remember_many(map(Note, texts)))[:3]
    summary = store.summarize(sources)
    query = "backups nightly month encrypted"
    assert set(get_ids(store.recall(query, k=3))) == set(sources)
    assert set(get_ids(store.recall(query, k=4))) == {*sources, summary.id}
    assert store.recall(query)[0].id in sources
