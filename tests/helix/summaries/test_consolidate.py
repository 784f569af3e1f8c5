import pytest
from devices import dump_decrypted_bodies, exchange_until_converged, get_all_events, get_log, join_new_device
from fakes import FAKE_MODELS
from stores import dump_decrypted_pages, open_fake_store

from helix import Helix, Note

SHOP_SCOPE = "project:shop"


@pytest.fixture
def shop_store(tmp_path, clock):
    with open_fake_store(tmp_path / "a", clock) as store:
        notes = [
            Note(f"Message {n} of the call is here", thread="call", speaker="user", scope=SHOP_SCOPE) for n in range(3)
        ]
        notes += [Note(f"quokka.py does job {n} of three", scope=SHOP_SCOPE) for n in range(3)]
        store.remember_many([*notes, Note("We decided to ship on Fridays", scope=SHOP_SCOPE)])
        yield store


def group_by_title(summaries):
    return {summary.text.split()[0]: summary for summary in summaries}


def test_consolidate_summarises_every_topic_and_rewrites_only_changed_ones(shop_store):
    summaries = group_by_title(shop_store.consolidate())
    assert {title: len(summary.sources) for title, summary in summaries.items()} == {
        "Conversation": 3,
        "About": 3,
        "Project": 7,
    }
    assert summaries["Project"].text.startswith("Project shop:\n- We decided to ship on Fridays\n")
    end_position = get_log(shop_store).get_end_position()
    assert shop_store.consolidate() == []
    assert get_log(shop_store).get_end_position() == end_position
    shop_store.remember("quokka.py is slow", scope=SHOP_SCOPE)
    assert {summary.id for summary in shop_store.consolidate()} == {summaries["About"].id, summaries["Project"].id}


def test_title_persists_while_a_source_names_the_topic(shop_store):
    entity_summary = group_by_title(shop_store.consolidate())["About"]
    first, second, third = entity_summary.sources
    shop_store.erase(first)
    assert shop_store.get(entity_summary.id).text.startswith("About quokka.py:")
    assert shop_store.consolidate() == []
    shop_store.edit(second, "Another job altogether")
    shop_store.erase(third)
    assert shop_store.get(entity_summary.id).text == "- Another job altogether"
    shop_store.erase(second)
    assert b"quokka" not in dump_decrypted_pages(shop_store)
    assert "quokka" not in dump_decrypted_bodies(shop_store)
    shop_store.remember_many([Note(f"quokka.py is back, take {n}", scope=SHOP_SCOPE) for n in range(3)])
    assert group_by_title(shop_store.consolidate())["About"].id != entity_summary.id


def test_consolidate_skips_removed_and_edited_summaries(shop_store, clock):
    summaries = group_by_title(shop_store.consolidate())
    shop_store.forget(summaries["About"].id)
    shop_store.erase(summaries["Conversation"].id)
    shop_store.edit(summaries["Project"].id, "My own words", origin="user")
    for days in (0, 8):
        clock.advance(days)
        shop_store.remember(f"quokka.py again after {days} days", thread="call", scope=SHOP_SCOPE)
        assert shop_store.consolidate() == []
    assert [summary.text for summary in shop_store.memories(type="summary")] == ["My own words"]


def test_devices_agree_on_summary_ids_without_conflicts(shop_store, tmp_path):
    with join_new_device(shop_store, tmp_path / "b") as other_store:
        other_store.remember("quokka.py has tests", scope=SHOP_SCOPE)
        assert {summary.id for summary in shop_store.consolidate()} == {
            summary.id for summary in other_store.consolidate()
        }
        exchange_until_converged(shop_store, other_store)
        shop_store.consolidate()
        exchange_until_converged(shop_store, other_store)
        assert (other_store.consolidate(), other_store.review()) == ([], [])
        assert len(list(other_store.memories(type="summary"))) == 3


def test_sources_are_bounded_and_never_mix_audiences(shop_store):
    shop_store.remember_many([Note(f"Redis note number {n}", scope=SHOP_SCOPE) for n in range(80)])
    shop_store.remember_many([Note(f"Redis salary {n}", scope=SHOP_SCOPE, audience=["hr"]) for n in range(3)])
    assert shop_store.view("user:1").consolidate() == []
    summaries = shop_store.consolidate()
    assert max(len(summary.sources) for summary in summaries) == 60
    assert all(("salary" in summary.text) == (summary.audience == ("hr",)) for summary in summaries)
    assert any("ship on Fridays" in summary.text for summary in summaries)


def remember_person_notes(store, *numbers):
    store.remember_many([Note(f"NameA FamilyB owns service {n} of the shop") for n in numbers])


def list_summaries(store):
    return list(store.memories(type="summary"))


def test_correct_guess_of_erased_name_matches_no_header(tmp_path):
    def collect_keyed_hashes(store):
        derive_events = [event for event in get_all_events(store) if event.header.kind == "derive"]
        return {part for event in derive_events for part in (event.memory, *(event.public.marks or ()))}

    with open_fake_store(tmp_path / "a") as store, join_new_device(store, tmp_path / "b") as guessing_store:
        remember_person_notes(store, 1, 2, 3)
        [summary] = store.consolidate()
        store.erase_subject("NameA FamilyB")
        remember_person_notes(guessing_store, 1, 2, 3)
        assert [guess.text.partition("\n")[0] for guess in guessing_store.consolidate()] == [
            summary.text.partition("\n")[0]
        ]
        assert collect_keyed_hashes(store).isdisjoint(collect_keyed_hashes(guessing_store))


@pytest.mark.parametrize("action", [None, "pin", "forget"])
def test_concurrently_created_summaries_converge_to_one(tmp_path, clock, action):
    with (
        open_fake_store(tmp_path / "a", clock) as first_store,
        join_new_device(first_store, tmp_path / "b") as second_store,
    ):
        remember_person_notes(first_store, 1, 2, 3)
        remember_person_notes(second_store, 4, 5, 6)
        (lower_id, _), (higher_id, owner) = sorted(
            (store.consolidate()[0].id, store) for store in (first_store, second_store)
        )
        if action:
            getattr(owner, action)(higher_id)
        expected = {None: [lower_id], "pin": [higher_id], "forget": []}[action]
        for days in (0, 8):
            clock.advance(days)
            exchange_until_converged(first_store, second_store)
            assert [summary.id for summary in list_summaries(first_store)] == expected
            first_store.consolidate()
            assert [(summary.id, len(summary.sources)) for summary in list_summaries(first_store)] == [
                (summary_id, 6) for summary_id in expected
            ]
            assert first_store.review() == []


def test_summary_id_survives_erasure_of_its_initial_sources(tmp_path):
    with open_fake_store(tmp_path / "a") as store:
        remember_person_notes(store, 1, 2, 3)
        [first] = store.consolidate()
        remember_person_notes(store, 4, 5, 6)
        store.consolidate()
        store.erase(*first.sources)
        remember_person_notes(store, 7)
        assert [summary.id for summary in store.consolidate()] == [first.id]


def test_remasking_all_sources_leaves_one_summary_per_topic(shop_store):
    shop_store.remember_many([Note(f"Redis shard {n} opens to tulip7-marmot", scope=SHOP_SCOPE) for n in range(3)])
    titles = sorted(summary.text.partition("\n")[0] for summary in shop_store.consolidate())
    shop_store.purge_secret("tulip7-marmot")
    shop_store.purge_secret("of the call")
    shop_store.consolidate()
    assert sorted(summary.text.partition("\n")[0] for summary in list_summaries(shop_store)) == titles


def test_join_preserves_summary_topics(tmp_path):
    with open_fake_store(tmp_path / "a") as existing_store:
        with open_fake_store(tmp_path / "b") as joining_store:
            remember_person_notes(joining_store, 1, 2, 3)
            [original] = joining_store.consolidate()
        existing_store.link(tmp_path / "shared")
        with Helix.join(
            tmp_path / "b", tmp_path / "shared", existing_store.recovery_key(), models=FAKE_MODELS
        ) as joining_store:
            remember_person_notes(joining_store, 4)
            assert (
                [summary.id for summary in joining_store.consolidate()]
                == [summary.id for summary in list_summaries(joining_store)]
                == [original.id]
            )


@pytest.mark.parametrize("note_fields", [{"thread": "call", "speaker": "user"}, {"scope": SHOP_SCOPE}])
def test_redundant_person_summary_is_not_written(tmp_path, note_fields):
    duties = ("owns the billing service", "reviews every schema change", "runs the weekly release")
    with open_fake_store(tmp_path / "a") as store:
        store.remember_many([Note(f"NameA FamilyB {duty} of the shop.", **note_fields) for duty in duties])
        assert list(group_by_title(store.consolidate())) in (["Conversation"], ["Project"])
        store.remember("NameA FamilyB is away in May.", scope=note_fields.get("scope", "global"))
        store.remember("The office has a new door.", scope=note_fields.get("scope", "global"))
        assert "About" in group_by_title(store.consolidate())
