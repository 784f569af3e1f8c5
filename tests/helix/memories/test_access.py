"""Scopes and audiences limit what a caller can read and change."""

import pytest
from devices import get_memory_texts

from helix import InvalidInput, NotFound


def test_view_cannot_read_or_change_another_scope(store):
    first_view, second_view = store.view("user:1"), store.view("user:2")
    private_memory = first_view.remember("likes zebras")
    store.remember("a global fact")
    assert (private_memory.scope, get_memory_texts(first_view), get_memory_texts(second_view)) == (
        "user:1",
        ["likes zebras"],
        [],
    )
    assert second_view.recall("zebras") == []
    for call in (
        second_view.get,
        second_view.history,
        second_view.reveal,
        second_view.pin,
        second_view.forget,
        second_view.restore,
        second_view.erase,
        second_view.approve,
    ):
        with pytest.raises(NotFound, match="no memory has"):
            call(private_memory.id)
    with pytest.raises(NotFound):
        second_view.summarize([private_memory.id])
    with pytest.raises(InvalidInput, match="confined"):
        second_view.remember("planted", scope="user:1")
    with pytest.raises(InvalidInput, match="confined"):
        second_view.memories(scope="user:1")


def test_project_view_reads_global_but_cannot_change_it(store):
    global_memory = store.remember("a global fact")
    store.remember("about the blog", scope="project:blog")
    project_view = store.view("project:shop")
    project_view.remember("about the shop")
    assert get_memory_texts(project_view) == ["a global fact", "about the shop"]
    with pytest.raises(NotFound):
        project_view.erase(global_memory.id)


def test_memory_with_audience_is_visible_only_to_its_groups(store):
    memory = store.remember("salaries rise", audience=["finance"])
    assert store.summarize([memory.id]).audience == ("finance",)
    assert get_memory_texts(store) == store.recall("salaries") == []
    assert store.get(memory.id, groups=["finance"]).id == memory.id
    assert len(get_memory_texts(store.view("global", groups=["finance"]))) == 2
    assert list(store.view("global").memories(groups=["finance"])) == []
    for call in (store.get, store.history, store.reveal):
        with pytest.raises(NotFound):
            call(memory.id)
