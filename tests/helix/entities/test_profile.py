import pytest
from stores import open_fake_store

from helix import InvalidInput, Note


def collect_ids(memories):
    return {memory.id for memory in memories}


def test_first_name_finds_visible_and_hidden_versions(store):
    moved = store.remember("Maria Lopez moved billing to Postgres 17")
    edited = store.remember("Maria Lopez reviews the Kafka consumer")
    forgotten = store.remember("Maria Lopez is on leave in June")
    store.remember("John Baker owns the Redis cluster")
    store.edit(edited.id, "The platform team reviews the Kafka consumer")
    store.forget(forgotten.id)

    profile = store.about("maria")
    assert (profile.kind, store.with_names(profile.name)) == ("person", "Maria Lopez")
    assert collect_ids(profile.memories) == {moved.id, edited.id}
    assert {(memory.id, memory.status) for memory in profile.hidden} == {
        (edited.id, "replaced"),
        (forgotten.id, "forgotten"),
    }
    assert "moved billing" in profile.summary
    assert "on leave" not in profile.summary
    assert "Maria" not in profile.markdown()
    assert "Maria Lopez is on leave in June" in profile.with_text(store.with_names).markdown()

    visible_profile = store.about("maria", everything=False)
    assert (collect_ids(visible_profile.memories), visible_profile.hidden) == ({moved.id}, ())
    assert [(neighbour.name, neighbour.memories) for neighbour in visible_profile.neighbours] == [
        ("Postgres", (moved.id,))
    ]


def test_profile_respects_view_scope_and_audience(store):
    in_scope = store.view("user:1").remember("Maria Lopez likes Redis")
    store.view("user:2").remember("Maria Lopez and John Baker like Kafka")
    store.forget(store.view("user:2").remember("Maria Lopez left").id)
    restricted = store.remember("Maria Lopez earns more", scope="user:1", audience=["hr"])

    profile = store.view("user:1").about("Maria Lopez")
    assert (collect_ids(profile.memories), profile.hidden) == ({in_scope.id}, ())
    assert [neighbour.name for neighbour in profile.neighbours] == ["Redis"]
    assert collect_ids(store.view("user:1", ["hr"]).about("Maria Lopez").memories) == {in_scope.id, restricted.id}
    assert store.view("user:1").about("John Baker") == store.view("user:1").about("Nobody Known")


def test_namesakes_are_separate_and_only_people_have_hidden_versions(store):
    subject_memories = store.remember_many([Note("Maria Lopez moved billing"), Note("Maria Lopez likes tea")])
    namesake_memory = store.remember("Maria Garcia fixed the roof")
    store.forget(store.remember("the quokka job is gone").id)
    profile = store.about("maria")
    assert (collect_ids(profile.memories), collect_ids(profile.uncertain)) == (
        collect_ids(subject_memories),
        {namesake_memory.id},
    )
    assert [store.with_names(name) for name in profile.namesakes] == ["Maria Garcia"]
    assert store.about("Maria Lopez").uncertain == ()
    assert store.about("quokka").hidden == ()


def test_entity_resolves_by_alias_file_name_or_phrase(tmp_path):
    with open_fake_store(tmp_path / "a") as store:
        memory = store.remember("The billing job in src/jobs/invoice.py needs PostgreSQL\n```\n# not a heading\n```")
        store.remember("Rebilling is another matter")
        for name in ("postgres", "invoice.py", "jobs/invoice.py", "billing"):
            assert collect_ids(store.about(name).memories) == {memory.id}
            assert collect_ids(store.about(name, everything=False).memories) == {memory.id}
        assert not store.about("other/invoice.py").memories
        assert "\n````text\n" in store.about("postgres").markdown()
        assert "No memories found" in store.about("'; DROP TABLE nodes; --").markdown()
        with pytest.raises(InvalidInput):
            store.about("  ")
