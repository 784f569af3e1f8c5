"""`AsyncHelix` and `AsyncView` mirror their blocking forms."""

import asyncio
import inspect
import threading

import pytest

from helix import AsyncHelix, AsyncView, Helix, HelixError, NotFound, View


def get_public_names(cls):
    return {name for name in dir(cls) if not name.startswith("_")}


@pytest.mark.parametrize(("blocking_class", "async_class"), [(Helix, AsyncHelix), (View, AsyncView)])
def test_async_class_has_same_methods_and_signatures(blocking_class, async_class):
    assert get_public_names(async_class) == get_public_names(blocking_class), (
        "add each missing method to helix/api/asynchronous.py"
    )
    for name in get_public_names(blocking_class):
        async_member, blocking_member = getattr(async_class, name), getattr(blocking_class, name)
        assert async_member.__doc__, name
        if callable(blocking_member):
            assert inspect.signature(async_member).parameters == inspect.signature(blocking_member).parameters, name


def test_async_methods_views_and_iteration(tmp_path):
    async def run_scenario():
        async with AsyncHelix.open(tmp_path / "a") as store:
            memories = await asyncio.gather(*(store.remember(f"Billing step {number}") for number in range(8)))
            assert {memory.id async for memory in store.memories()} == {memory.id for memory in memories}
            view = store.view("user:7")
            view_memory = await view.remember("Billing is monthly")
            assert [hit.id for hit in await view.recall("billing")] == [view_memory.id]
            assert await (await store.view("user:7")).memories() == [await store.get(view_memory.id)]
            await store.erase(view_memory.id)
            with pytest.raises(NotFound):
                await store.get(view_memory.id)
        with pytest.raises(HelixError, match="closed"):
            await store.digest()

    asyncio.run(run_scenario())


def test_blocked_call_does_not_block_event_loop(store):
    async def run_scenario():
        with store._storage.lock:
            digest_task = asyncio.create_task(AsyncHelix(store).digest())
            await asyncio.sleep(0.05)
            assert not digest_task.done()
        return await digest_task

    assert asyncio.run(run_scenario()) == store.digest()


def test_joined_store_syncs_while_watching(tmp_path):
    (folder := tmp_path / "folder").mkdir()

    async def run_scenario():
        first = await asyncio.create_task(AsyncHelix.open(tmp_path / "a"))
        recovery_key = await first.recovery_key()
        await first.link(folder)
        async with (
            first,
            await AsyncHelix.join(tmp_path / "b", folder, recovery_key) as second,
            second.watching(interval=0.1),
        ):
            stop = threading.Event()
            watcher = asyncio.create_task(first.watch(stop))
            await first.remember("Billing is monthly")
            async with asyncio.timeout(60):
                while not await second.memories():
                    await asyncio.sleep(0.05)
            watcher.cancel()
            await asyncio.wait([watcher])
            assert stop.is_set()

    asyncio.run(run_scenario())


def test_doctor_is_static(store):
    checks = asyncio.run(AsyncHelix.doctor(store.home))
    assert ("home", str(store.home)) in [(check.name, check.detail) for check in checks]
