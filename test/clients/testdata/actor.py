"""The Python actor, as ../doc.go describes it. Each tag has a thread, or with --async a task."""

import asyncio
import os
import queue
import signal
import sys
import threading
from typing import Any
from urllib.parse import quote, unquote

from baton import AsyncHold, Baton, BatonError, Hold, Interrupted

baton = Baton(socket=os.environ.get("ACTOR_SOCKET") or None)
printing = threading.RLock()


def say(tag: str, news: str) -> None:
    with printing:
        print(tag, news, flush=True)


def options(words: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for word in words:
        key, value = word.split("=")
        key = key.replace("-", "_")
        if key in ("owner", "scope"):
            found[key] = unquote(value)
        elif key in ("shared", "retry_interrupted"):
            found[key] = value == "1"
        else:
            found[key] = int(value) if key == "limit" else int(value) / 1000
    return found


def names(word: str) -> list[str]:
    return [unquote(name) for name in word.split(",")]


def held(hold: Hold | AsyncHold) -> str:
    return "held " + ",".join(map(str, hold.tokens))


def obey(order: list[str]) -> str:
    if order[0] == "done":
        return unquote(order[2])
    raise OSError("the work has failed") if order[0] == "fail" else Interrupted("nobody knows")


class ThreadActor:
    def __init__(self, words: list[str]) -> None:
        self.tag = words[1]
        self.orders: queue.Queue[list[str]] = queue.Queue()
        self.cancelled = threading.Event()
        self.cancel = self.cancelled.set
        threading.Thread(target=self.run, args=[words], daemon=True).start()

    def run(self, words: list[str]) -> None:
        try:
            say(self.tag, self.perform(words[0], words[2], words[3:]))
        except BatonError as error:
            say(self.tag, f"error {error.code}")
        except OSError:
            say(self.tag, "error failed")

    def perform(self, verb: str, subject: str, rest: list[str]) -> str:
        if verb == "lock":
            with baton.lock(names(subject), cancel=self.cancelled, **options(rest)) as hold:
                self.next_order(hold, held(hold))
            return "released"
        if verb == "forget":
            baton.forget(unquote(subject), **options(rest))
            return "forgotten"
        result = baton.once(unquote(subject), unquote(rest[0]), self.work, cancel=self.cancelled, **options(rest[1:]))
        return "result " + quote(result.value, safe="")

    def work(self, hold: Hold) -> str:
        return obey(self.next_order(hold, f"running {hold.after_interruption:d}"))

    def next_order(self, hold: Hold, news: str) -> list[str]:
        say(self.tag, news)
        threading.Thread(target=self.watch, args=[hold], daemon=True).start()
        return self.orders.get()

    def watch(self, hold: Hold) -> None:
        hold.lost.wait()
        say(self.tag, "lost")


class TaskActor:
    def __init__(self, words: list[str]) -> None:
        self.tag = words[1]
        self.orders: asyncio.Queue[list[str]] = asyncio.Queue()
        self.cancel = asyncio.create_task(self.run(words)).cancel

    async def run(self, words: list[str]) -> None:
        try:
            say(self.tag, await self.perform(words[0], words[2], words[3:]))
        except BatonError as error:
            say(self.tag, f"error {error.code}")
        except OSError:
            say(self.tag, "error failed")
        except asyncio.CancelledError:
            say(self.tag, "error cancelled")

    async def perform(self, verb: str, subject: str, rest: list[str]) -> str:
        if verb == "lock":
            async with baton.lock(names(subject), **options(rest)) as hold:
                await self.next_order(hold, held(hold))
            return "released"
        if verb == "forget":
            await baton.forget_async(unquote(subject), **options(rest))
            return "forgotten"
        result = await baton.once_async(unquote(subject), unquote(rest[0]), self.work, **options(rest[1:]))
        return "result " + quote(result.value, safe="")

    async def work(self, hold: AsyncHold) -> str:
        return obey(await self.next_order(hold, f"running {hold.after_interruption:d}"))

    async def next_order(self, hold: AsyncHold, news: str) -> list[str]:
        say(self.tag, news)
        self.watcher = asyncio.create_task(self.watch(hold))
        return await self.orders.get()

    async def watch(self, hold: AsyncHold) -> None:
        await hold.lost.wait()
        say(self.tag, "lost")


async def main() -> None:
    kind = TaskActor if "--async" in sys.argv else ThreadActor
    actors: list[ThreadActor | TaskActor] = []
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, say, "actor", "signalled")
    say("actor", "ready")
    while (words := (await asyncio.to_thread(sys.stdin.readline)).split()) not in ([], ["exit"]):
        if words[0] in ("lock", "once", "forget"):
            actors.insert(0, kind(words))
            continue
        actor = next(actor for actor in actors if actor.tag == words[1])
        if words[0] == "cancel":
            actor.cancel()
        else:
            actor.orders.put_nowait(words)


asyncio.run(main())
