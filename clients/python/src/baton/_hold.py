"""What the work is given."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Literal

from ._line import Line
from ._request import Request


def call_in_loop(loop: asyncio.AbstractEventLoop, function: Callable[[], None]) -> None:
    with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
        loop.call_soon_threadsafe(function)


# These two look at the clocks whenever they are asked, since the client's thread or the event loop may be late.


class _Loss(threading.Event):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request, request.on_loss = request, self.set

    def is_set(self) -> bool:
        return self._request.loss() is not None or super().is_set()

    def wait(self, timeout: float | None = None) -> bool:
        return self.is_set() or super().wait(timeout) or self.is_set()


class _AsyncLoss(asyncio.Event):
    def __init__(self, request: Request) -> None:
        super().__init__()
        loop = asyncio.get_running_loop()
        self._request, request.on_loss = request, lambda: call_in_loop(loop, self.set)

    def is_set(self) -> bool:
        return self._request.loss() is not None or super().is_set()

    async def wait(self) -> Literal[True]:
        return self.is_set() or await super().wait()


class _Grant:
    token: int
    """The fencing token, which is greater than every earlier token of the name."""
    tokens: tuple[int, ...]
    """The token of each name, in the order given."""
    after_interruption: bool
    """In ``once`` with ``retry_interrupted``: an earlier run may have taken effect."""

    def __init__(self, grant: Line) -> None:
        self.tokens = tuple(map(int, grant.text("token").split(",")))
        self.token = self.tokens[0]
        self.after_interruption = grant.fields.get("interrupted") == "1"


class Hold(_Grant):
    """A lock, or the key of ``once``, while it is held. Stop the work as soon as ``lost`` is set."""

    def __init__(self, request: Request, grant: Line) -> None:
        super().__init__(grant)
        self.lost: threading.Event = _Loss(request)


class AsyncHold(_Grant):
    """A ``Hold`` for a coroutine."""

    def __init__(self, request: Request, grant: Line) -> None:
        super().__init__(grant)
        self.lost: asyncio.Event = _AsyncLoss(request)
