"""The public calls."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from types import TracebackType
from typing import NamedTuple

from ._call import begin, begin_async, finish, finish_async, verdict
from ._connection import Connection, connecting
from ._errors import Cancelled, Closed, Interrupted, Invalid
from ._hold import AsyncHold, Hold
from ._line import Data, Seconds, duration, number, text, to_bytes, to_seconds
from ._request import Request


class Result(NamedTuple):
    """The result of ``once``, and whether it is that of an earlier run."""

    value: bytes
    replayed: bool


class Baton:
    """Distributed locks, and work that runs once. One client serves all the threads and event loops of a program.

    It starts ``baton serve`` from the PATH, on ``store`` or else that in ``BATON_STORE``, or it uses the ``socket`` of a
    running server. It does so at its first call, and again at the next call after the server has ended or after a fork.
    """

    def __init__(self, store: str | None = None, *, socket: str | os.PathLike[str] | None = None) -> None:
        if store is not None and (socket is not None or not isinstance(store, str) or "\0" in store):
            raise Invalid("give either a socket, or a store's address as text without a NUL character")
        self._store = store
        self._socket = None if socket is None else os.fspath(socket)
        if self._socket is not None and (not self._socket or "\0" in self._socket):
            raise Invalid("the socket's path is empty, or has a NUL character")
        self._connection: Connection | None = None
        self._closed = False

    def lock(
        self,
        name: str | Sequence[str],
        *,
        wait: Seconds | None = None,
        cancel: threading.Event | None = None,
        shared: bool = False,
        limit: int | None = None,
        ttl: Seconds | None = None,
        grace: Seconds | None = None,
        min_hold: Seconds | None = None,
        max_hold: Seconds | None = None,
        owner: str | None = None,
    ) -> Lock:
        """Returns a lock for one ``with`` or ``async with``, which raises ``Lost`` unless it was held throughout.

        Locks are not reentrant: a second lock of the name inside the block waits for the block.

        :param name: The name, or up to 100 of them to take all or none.
        :param wait: Raises ``Busy`` after this long. 0 is a try, and the default is no limit.
        :param cancel: Setting it ends the wait with ``Cancelled``, within a quarter of a second. It does not end a hold.
        :param shared: Takes a read lock, which holds beside other shared ones.
        :param limit: Takes one of this many places of a semaphore.
        :param ttl: The lease: how long a dead client blocks others, and how long an outage a holder rides out.
        :param grace: The time that the work needs to stop after a loss, up to a quarter of the lease.
        :param min_hold: Leaves the name taken for this long after the grant, even if the holder returns or dies.
        :param max_hold: Makes the hold lost this long after the grant.
        :param owner: Labels the claim for people.
        """
        names = name if isinstance(name, Sequence) and not isinstance(name, str | bytes) else [name]
        fields = [text("name", to_bytes("name", each)) for each in names]
        fields += duration("wait", wait), duration("ttl", ttl), duration("grace", grace)
        fields += duration("min-hold", min_hold), duration("max-hold", max_hold)
        fields += " shared=1" if shared else "", number("limit", limit), text("owner", owner)
        seconds = math.inf if wait is None else to_seconds("wait", wait)
        return Lock(lambda: self._request(f"lock {name!r}", cancel), "".join(fields), seconds)

    def once(
        self,
        key: str,
        payload: Data,
        work: Callable[[Hold], Data | None],
        *,
        scope: str | None = None,
        keep: Seconds | None = None,
        wait: Seconds = 0,
        cancel: threading.Event | None = None,
        retry_interrupted: bool = False,
    ) -> Result:
        """Runs the work and stores its result, or returns the result that is stored under the key.

        If the work raises an ``Exception``, the next delivery runs. But the next delivery raises ``Interrupted`` if the
        hold was lost by then, if the work raised ``Interrupted`` or was stopped from outside, or if the process died.

        :param payload: What the work is. The same key with another payload raises ``Mismatch``.
        :param scope: Keeps these keys apart from those of other scopes.
        :param keep: How long the result is replayed. The default is 24 hours.
        :param wait: How long a duplicate waits for the run that is under way, before it raises ``InFlight``.
        :param cancel: As for ``lock``.
        :param retry_interrupted: Runs an interrupted key again, and tells the work so in ``after_interruption``.
        """
        fields = _once_fields(key, payload, scope, keep, wait, retry_interrupted)
        request = self._request(f"key {key!r}", cancel)
        answer = begin(request, "once", fields, to_seconds("wait", wait))
        if answer.verb == "result":
            return Result(answer.data("value"), replayed=True)
        try:
            returned = work(Hold(request, answer))
            if inspect.iscoroutine(returned):
                returned.close()
                raise Invalid("the work is a coroutine, so use once_async")
            value = _result(returned)
        except BaseException as raised:
            finish(request, verdict(raised), raised)
            raise
        finish(request, "done", result=value)
        return Result(value, replayed=False)

    async def once_async(
        self,
        key: str,
        payload: Data,
        work: Callable[[AsyncHold], Awaitable[Data | None]],
        *,
        scope: str | None = None,
        keep: Seconds | None = None,
        wait: Seconds = 0,
        retry_interrupted: bool = False,
    ) -> Result:
        """``once`` for a coroutine. Cancelling the task ends the wait, or interrupts the key if the work has begun."""
        fields = _once_fields(key, payload, scope, keep, wait, retry_interrupted)
        request = self._request(f"key {key!r}")
        answer = await begin_async(request, "once", fields, to_seconds("wait", wait))
        if answer.verb == "result":
            return Result(answer.data("value"), replayed=True)
        try:
            returned = work(AsyncHold(request, answer))
            value = _result(await returned if inspect.isawaitable(returned) else returned)
        except BaseException as raised:
            await finish_async(request, verdict(raised), raised)
            raise
        await finish_async(request, "done", result=value)
        return Result(value, replayed=False)

    def forget(self, key: str, *, scope: str | None = None) -> None:
        """Removes the key's result or its interruption, so that the next delivery runs."""
        begin(self._request(f"key {key!r}"), "forget", text("key", key) + text("scope", scope), 0)

    async def forget_async(self, key: str, *, scope: str | None = None) -> None:
        """``forget`` for a coroutine."""
        await begin_async(self._request(f"key {key!r}"), "forget", text("key", key) + text("scope", scope), 0)

    def close(self) -> None:
        """Refuses new calls and ends the waits. Work that runs keeps its hold, and the server is let go after the last.

        A program need not call it: the server ends when the program does, or when the client is garbage.
        """
        if idle := self._drain():
            idle.await_end()

    def __enter__(self) -> Baton:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Baton:
        return self

    async def __aexit__(self, *_: object) -> None:
        if idle := self._drain():
            await asyncio.to_thread(idle.await_end)

    def _drain(self) -> Connection | None:
        with connecting:
            self._closed, connection = True, self._connection
        return connection if connection and connection.drain() else None

    def _request(self, subject: str, cancel: threading.Event | None = None) -> Request:
        if cancel is not None and cancel.is_set():
            raise Cancelled(f"{subject}: the wait was cancelled")
        with connecting:
            if self._closed:
                raise Closed(f"{subject}: the client was closed")
            if self._connection:
                self._connection.notice_fork()
            if self._connection is None or self._connection.refusal:
                self._connection = Connection(self, self._store, self._socket)
            return Request(self._connection, subject, cancel)


class Lock:
    """What ``Baton.lock`` returns. Entering it waits for the lock."""

    def __init__(self, request: Callable[[], Request], fields: str, wait: float) -> None:
        self._new_request, self._fields, self._wait = request, fields, wait
        self._used = threading.Lock()

    def _open(self) -> Request:
        if not self._used.acquire(blocking=False):
            raise Invalid("call lock() again for each with statement")
        self._request = self._new_request()
        return self._request

    def __enter__(self) -> Hold:
        request = self._open()
        return Hold(request, begin(request, "lock", self._fields, self._wait))

    def __exit__(self, kind: type[BaseException] | None, raised: BaseException | None, _: TracebackType | None) -> None:
        finish(self._request, "unlock", raised)

    async def __aenter__(self) -> AsyncHold:
        request = self._open()
        return AsyncHold(request, await begin_async(request, "lock", self._fields, self._wait))

    async def __aexit__(self, kind: type[BaseException] | None, raised: BaseException | None, _: TracebackType | None) -> None:
        await finish_async(self._request, "unlock", raised)


def _once_fields(key: str, payload: Data, scope: str | None, keep: Seconds | None, wait: Seconds, retry: bool) -> str:
    to_seconds("wait", wait)  # None would seem to mean no limit, as for a lock
    fields = text("key", key) + text("payload", payload) + text("scope", scope)
    return fields + duration("keep", keep) + duration("wait", wait) + (" retry-interrupted=1" if retry else "")


def _result(returned: Data | None) -> bytes:
    try:
        return b"" if returned is None else to_bytes("result", returned)
    except Invalid as error:
        raise Interrupted(f"the work has run, but {error}") from None
