"""The two steps of a call, for a thread and for a coroutine."""

import asyncio
import queue

from ._errors import BatonError, Interrupted, Lost, NotKept, Unavailable
from ._hold import call_in_loop
from ._line import Line, text
from ._request import Answer, Deliver, Request


def _future() -> tuple[asyncio.Future[Answer], Deliver]:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Answer] = loop.create_future()

    def deliver(answer: Answer) -> None:
        call_in_loop(loop, lambda: None if future.done() else future.set_result(answer))

    return future, deliver


def begin(request: Request, verb: str, fields: str, wait: float) -> Line:
    """Returns the first answer. If anything is raised instead, the request is withdrawn."""
    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    if not request.may_wait():
        raise Unavailable("a signal handler or a finalizer has interrupted the client, and cannot wait for it; use a thread")
    try:
        request.begin(verb, fields, wait, answers.put)
        return request.accept(answers.get())
    except BaseException:
        request.abandon()
        raise


async def begin_async(request: Request, verb: str, fields: str, wait: float) -> Line:
    answer, deliver = _future()
    try:
        request.begin(verb, fields, wait, deliver)
        return request.accept(await answer)
    except BaseException:
        request.abandon()
        raise


def finish(request: Request, verb: str, raised: BaseException | None = None, result: bytes | None = None) -> None:
    """Ends the hold, after work that has raised an exception or returned a result."""
    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    request.finish(verb, text("value", result), answers.put)
    if request.may_wait():
        _judge(request, answers.get(), raised, result)


async def finish_async(request: Request, verb: str, raised: BaseException | None = None, result: bytes | None = None) -> None:
    if isinstance(raised, GeneratorExit):  # the coroutine is being destroyed, and may not wait
        request.finish(verb, "", lambda _: None)
        return
    answer, deliver = _future()
    request.finish(verb, text("value", result), deliver)
    _judge(request, await answer, raised, result)


def verdict(raised: BaseException) -> str:
    """Work that was stopped from outside, as by a cancellation or the loss of a lock, may have taken effect."""
    causes: list[BaseException] = [raised]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    return "failed" if isinstance(raised, Exception) and not any(isinstance(c, Interrupted | Lost) for c in causes) else "unsure"


def _judge(request: Request, answer: Answer, raised: BaseException | None, result: bytes | None) -> None:
    failure = request.loss() or answer
    if not isinstance(failure, BatonError):
        return
    if result is not None:
        failure = failure if isinstance(failure, Lost) else NotKept(*failure.args)
        failure.result = result
    if raised is None:
        raise failure
    # A loss comes before the work's own error, which it has probably caused, but not before an order to stop.
    if isinstance(failure, Lost) and isinstance(raised, Exception):
        raise failure from raised
