"""The entity graph."""

from stores import dump_decrypted_pages, open_fake_store


def read_graph(store):
    storage = store._storage
    query = (
        "SELECT kind, directory || name, id FROM nodes LEFT JOIN mentions USING (node) LEFT JOIN memories USING (row)"
    )
    with storage.read_transaction():
        return sorted(storage.index.db.connection.execute(query))


def test_nodes_and_edges_are_deleted_with_last_mention(tmp_path):
    with open_fake_store(tmp_path / "a") as store:
        first = store.remember("Redis backs src/quokka_cache.py")
        second = store.remember("Redis and Kafka feed src/quokka_cache.py")
        store.remember("Redis holds sessions")

        def get_edges():
            return {neighbor.name: set(neighbor.memories) for neighbor in store.about("redis").neighbours}

        assert get_edges() == {"src/quokka_cache.py": {first.id, second.id}, "Kafka": {second.id}}
        store.erase(second.id)
        assert get_edges() == {"src/quokka_cache.py": {first.id}}
        assert b"quokka" in dump_decrypted_pages(store)
        store.erase(first.id)
        assert get_edges() == {}
        assert b"quokka" not in dump_decrypted_pages(store)


def test_incremental_graph_equals_rebuilt_graph_and_ignores_summaries(tmp_path):
    with open_fake_store(tmp_path / "a") as store:
        memories = [store.remember(f"We use {name}") for name in ("Redis", "Kafka", "Nginx", "Django")]
        store.summarize([memory.id for memory in memories])
        store.edit(memories[0].id, "We use Memcached")
        store.forget(memories[1].id)
        graph = read_graph(store)
        assert [key for _, key, _ in graph] == ["django", "memcached", "nginx"]
        store.rebuild()
        assert read_graph(store) == graph
