"""`AsyncHelix` and `AsyncView`. Each method runs its blocking form on a thread, with the same signature and docstring.

A cancelled call still runs to completion, so a write is never partial.
"""

from __future__ import annotations  # inspect.signature must not evaluate the type-only imports

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial, wraps
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Concatenate, Self

from helix.api.store import SCAN_INTERVAL_SECONDS, Helix
from helix.api.view import MemoryApi
from helix.domain.types import Memory
from helix.storage.home import PathLike

if TYPE_CHECKING:
    from helix.replication.watcher import SyncListener


class AsyncMemoryIterable:
    """The result of `memories`. Iterate it with `async for`, or await it for a list."""

    def __init__(self, create_iterator: Callable[[], Iterator[Memory]]) -> None:
        self._create_iterator = create_iterator

    def __await__(self) -> Generator[Any, None, list[Memory]]:
        return asyncio.to_thread(lambda: list(self._create_iterator())).__await__()

    async def __aiter__(self) -> AsyncIterator[Memory]:
        # No prefetching: a prefetched memory could be erased before it is yielded.
        memories = await asyncio.to_thread(self._create_iterator)
        while memory := await asyncio.to_thread(next, memories, None):
            yield memory


class OpenStoreCoroutine(Coroutine[Any, Any, "AsyncHelix"]):
    """A coroutine that opens a store. Await it, or use it in `async with` to close the store on exit."""

    def __init__(self, coroutine: Coroutine[Any, Any, AsyncHelix]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, AsyncHelix]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception_info: Any) -> Any:
        return self._coroutine.throw(*exception_info)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> AsyncHelix:
        self._store = await self._coroutine
        return self._store

    async def __aexit__(self, *_: object) -> None:
        await self._store.close()


def _wrap_async_method[**P, R](
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """Return a coroutine method that runs `method` of `self.blocking` on a thread."""

    @wraps(method)
    async def call_in_thread(self: AsyncMemoryApi[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, self.blocking, *args, **kwargs)

    return call_in_thread


def _wrap_static_method[**P, R](method: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Return a coroutine function that runs the static `method` on a thread."""

    @wraps(method)
    async def call_in_thread(*args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, *args, **kwargs)

    return call_in_thread


def _wrap_iterator_method[**P](
    method: Callable[Concatenate[Any, P], Iterator[Memory]],
) -> Callable[Concatenate[Any, P], AsyncMemoryIterable]:
    """Return a method that wraps the iterator of `method` in an `AsyncMemoryIterable`."""

    @wraps(method)
    def create_iterable(self: AsyncMemoryApi[Any], /, *args: P.args, **kwargs: P.kwargs) -> AsyncMemoryIterable:
        return AsyncMemoryIterable(partial(method, self.blocking, *args, **kwargs))

    return create_iterable


def _wrap_open_method[**P](method: Callable[P, Helix]) -> Callable[P, OpenStoreCoroutine]:
    """Return a function that wraps the `Helix` constructor `method` in an `OpenStoreCoroutine`."""

    @wraps(method)
    async def open_in_thread(*args: P.args, **kwargs: P.kwargs) -> AsyncHelix:
        return AsyncHelix(await asyncio.to_thread(method, *args, **kwargs))

    return wraps(method)(lambda *args, **kwargs: OpenStoreCoroutine(open_in_thread(*args, **kwargs)))


class AsyncMemoryApi[C: MemoryApi]:
    """The memory methods of `AsyncHelix` and `AsyncView`. `blocking` is the wrapped `Helix` or `View`."""

    def __init__(self, blocking: C) -> None:
        self.blocking = blocking

    memories = _wrap_iterator_method(MemoryApi.memories)
    about = _wrap_async_method(MemoryApi.about)
    approve = _wrap_async_method(MemoryApi.approve)
    consolidate = _wrap_async_method(MemoryApi.consolidate)
    context = _wrap_async_method(MemoryApi.context)
    derive = _wrap_async_method(MemoryApi.derive)
    edit = _wrap_async_method(MemoryApi.edit)
    erase = _wrap_async_method(MemoryApi.erase)
    erase_scope = _wrap_async_method(MemoryApi.erase_scope)
    erase_source = _wrap_async_method(MemoryApi.erase_source)
    erase_subject = _wrap_async_method(MemoryApi.erase_subject)
    forget = _wrap_async_method(MemoryApi.forget)
    forgotten = _wrap_async_method(MemoryApi.forgotten)
    get = _wrap_async_method(MemoryApi.get)
    history = _wrap_async_method(MemoryApi.history)
    outbound = _wrap_async_method(MemoryApi.outbound)
    pin = _wrap_async_method(MemoryApi.pin)
    recall = _wrap_async_method(MemoryApi.recall)
    reject = _wrap_async_method(MemoryApi.reject)
    remember = _wrap_async_method(MemoryApi.remember)
    remember_many = _wrap_async_method(MemoryApi.remember_many)
    restore = _wrap_async_method(MemoryApi.restore)
    reveal = _wrap_async_method(MemoryApi.reveal)
    review = _wrap_async_method(MemoryApi.review)
    summarize = _wrap_async_method(MemoryApi.summarize)


class AsyncView(AsyncMemoryApi[MemoryApi]):
    """`View` for asyncio. Awaiting the view is optional, and returns the view itself."""

    def __await__(self) -> Generator[Any, None, Self]:
        return asyncio.sleep(0, self).__await__()


class AsyncHelix(AsyncMemoryApi[Helix]):
    """`Helix` for asyncio. Callbacks such as `progress` are called on the worker thread."""

    open = staticmethod(_wrap_open_method(Helix.open))
    join = staticmethod(_wrap_open_method(Helix.join))
    recover = staticmethod(_wrap_open_method(Helix.recover))
    doctor = staticmethod(_wrap_static_method(Helix.doctor))

    adopt = _wrap_async_method(Helix.adopt)
    audit = _wrap_async_method(Helix.audit)
    certificate = _wrap_async_method(Helix.certificate)
    check_ticket = _wrap_async_method(Helix.check_ticket)
    close = _wrap_async_method(Helix.close)
    confirm_recovery_key = _wrap_async_method(Helix.confirm_recovery_key)
    devices = _wrap_async_method(Helix.devices)
    digest = _wrap_async_method(Helix.digest)
    export = _wrap_async_method(Helix.export)
    folders = _wrap_async_method(Helix.folders)
    guard = _wrap_async_method(Helix.guard)
    import_archive = _wrap_async_method(Helix.import_archive)
    import_files = _wrap_async_method(Helix.import_files)
    link = _wrap_async_method(Helix.link)
    policy = _wrap_async_method(Helix.policy)
    purge_secret = _wrap_async_method(Helix.purge_secret)
    rebuild = _wrap_async_method(Helix.rebuild)
    recovery_key = _wrap_async_method(Helix.recovery_key)
    rescan = _wrap_async_method(Helix.rescan)
    revoke = _wrap_async_method(Helix.revoke)
    secrets = _wrap_async_method(Helix.secrets)
    set_embedder = _wrap_async_method(Helix.set_embedder)
    set_policy = _wrap_async_method(Helix.set_policy)
    status = _wrap_async_method(Helix.status)
    sync = _wrap_async_method(Helix.sync)
    try_sync = _wrap_async_method(Helix.try_sync)
    unlink = _wrap_async_method(Helix.unlink)
    verify = _wrap_async_method(Helix.verify)
    with_names = _wrap_async_method(Helix.with_names)

    @property
    def device(self) -> str:
        """This device's id."""
        return self.blocking.device

    @property
    def home(self) -> Path:
        """The directory that contains this device's copy of the store."""
        return self.blocking.home

    def view(self, scope: str, groups: Sequence[str] = ()) -> AsyncView:
        """Return an `AsyncView` confined to `scope` and `groups`. See `Helix.view`."""
        return AsyncView(self.blocking.view(scope, groups))

    def in_directory(self, path: PathLike) -> AsyncHelix:
        """Return this store for work in the directory `path`. See `Helix.in_directory`."""
        return AsyncHelix(self.blocking.in_directory(path))

    async def watch(
        self, stop: Event, *, interval: float = SCAN_INTERVAL_SECONDS, listener: SyncListener | None = None
    ) -> None:
        """Run `Helix.watch` until `stop` is set or the task is cancelled, which sets `stop`."""
        try:
            await asyncio.to_thread(self.blocking.watch, stop, interval=interval, listener=listener)
        finally:
            stop.set()

    @asynccontextmanager
    async def watching(
        self, *, interval: float = SCAN_INTERVAL_SECONDS, listener: SyncListener | None = None
    ) -> AsyncIterator[None]:
        """Run `watch` in the background for the duration of an `async with` block."""
        watcher = self.blocking.watching(interval=interval, listener=listener)
        watcher.__enter__()
        try:
            yield
        finally:
            await asyncio.to_thread(watcher.__exit__, None, None, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
