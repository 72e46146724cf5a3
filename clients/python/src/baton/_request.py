"""One ID of a connection, from its first line to its final one, and the timer of the hold in between."""

from __future__ import annotations

import copy
import enum
import math
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._errors import BatonError, Cancelled, Lost, Unavailable
from ._line import Line

if TYPE_CHECKING:
    from ._connection import Connection

# How many seconds an answer may take before the server counts as hung.
PATIENCE = 10.0
PATIENCE_FOR_DONE = 30.0
PATIENCE_AFTER_SILENCE = 1.0

Answer = Line | BatonError
Deliver = Callable[[Answer], None]


class State(enum.Enum):
    WAITING = enum.auto()
    HELD = enum.auto()
    FINISHING = enum.auto()
    OVER = enum.auto()


def _ignore(answer: Answer) -> None:
    pass


class Request:
    """The connection's mutex guards it. The methods for the caller take that mutex, and those for the thread need it."""

    def __init__(self, connection: Connection, subject: str, cancel: threading.Event | None) -> None:
        self.id = 0
        self._connection = connection
        self._subject = subject
        self._cancel = cancel
        self._state = State.WAITING
        self._deliver: Deliver = _ignore
        self._patience = math.inf
        self._deadline = 0.0  # on the monotonic clock
        self._until = 0.0  # on the wall clock
        self._loss: Lost | None = None
        self._earlier_losses = connection.losses
        self._silent = False  # the timer ended the hold, so the server may be hung
        self.on_loss: Callable[[], None] | None = None

    # For the caller.

    def may_wait(self) -> bool:
        return self._connection.may_wait()

    def begin(self, verb: str, fields: str, wait: float, deliver: Deliver) -> None:
        with self._connection.mutex:
            self._deliver, self._patience = deliver, wait + PATIENCE
            self._connection.add(self)
            self._send(verb, fields)

    def accept(self, answer: Answer) -> Line:
        """Raises an error that was the first answer, or the loss of a grant that has run out."""
        if isinstance(answer, BatonError):
            raise answer
        if loss := self.loss():
            raise loss
        return answer

    def abandon(self) -> None:
        """Ends a request whose work has not begun."""
        with self._connection.mutex:
            if self.id and self._state in (State.WAITING, State.HELD):
                self._send("cancel")
                self._end()

    def finish(self, verb: str, fields: str, deliver: Deliver) -> None:
        self._connection.notice_fork()
        with self._connection.mutex:
            loss = self.loss()
            if loss and self._state is State.OVER:
                deliver(loss)
                return
            self._state, self._deliver = State.FINISHING, deliver
            self._patience = PATIENCE_FOR_DONE if verb == "done" else PATIENCE
            if self._silent:
                self._patience = PATIENCE_AFTER_SILENCE
            # Work that failed may have been stopped by the loss of any hold, such as one around it.
            self._send("unsure" if verb == "failed" and self._connection.losses != self._earlier_losses else verb, fields)

    def loss(self) -> Lost | None:
        """Looks at both clocks: the monotonic one stands still while the machine sleeps, and the other can be set back."""
        self._connection.notice_fork()
        if self._is_overdue():  # without the mutex, so that a loop that asks leaves it free for a signal handler
            with self._connection.mutex:
                if self._is_overdue():
                    self._silent = True
                    self._lose(f"{self._subject}: lost: no renewal was seen in time")
        return self._loss

    def _is_overdue(self) -> bool:
        return self._state is State.HELD and not self._loss and (time.monotonic() >= self._deadline or time.time() >= self._until)

    # For the connection's thread.

    def receive(self, line: Line) -> None:
        if line.verb in ("granted", "run") and self._state is State.WAITING:
            self._extend(line)
            self._state = State.HELD
            self._deliver(line)
        elif line.verb in ("ok", "result", "error"):
            if self._state is State.HELD:
                self._lose(line.text("message"))
            self._end()
            self._deliver(line.error() if line.verb == "error" else line)
        elif line.verb == "renewed" and self._state is State.HELD and not self.loss():
            self._extend(line)
        elif line.verb == "lost":
            self._lose(line.text("message"))

    def tick(self, elapsed: float) -> float:
        """Counts the time that the server has had to answer, and returns the end of a live hold."""
        if self._state is State.HELD:
            return math.inf if self.loss() else self._deadline
        self._patience -= elapsed
        if self._cancel and self._cancel.is_set():
            self.give_up(Cancelled, "the wait was cancelled")
        if self._patience <= 0:
            self.give_up(Unavailable, "baton serve does not answer")
            if self._state is State.FINISHING:
                self._end()
                self._deliver(Unavailable(f"{self._subject}: baton serve does not answer"))
        return math.inf

    def give_up(self, kind: type[BatonError], why: str) -> None:
        """Ends the wait, unless it has had its answer."""
        if self._state is State.WAITING:
            self.abandon()
            self._deliver(kind(f"{self._subject}: {why}"))

    def disconnect(self, reason: BatonError) -> None:
        state = self._state
        if state is not State.WAITING:
            self._lose(f"{self._subject}: lost: {reason}")
        self._end()
        if state is not State.HELD:
            self._deliver(self._loss or copy.copy(reason))

    def disown(self) -> None:
        """Ends a forked child's copy. It wakes nobody: the other threads are gone, and an event loop is the parent's."""
        self.on_loss = None
        self._state = State.OVER
        self._lose(f"{self._subject}: the hold belongs to the parent process")

    def _send(self, verb: str, fields: str = "") -> None:
        self._connection.send(f"{verb} {self.id}{fields}\n".encode())

    def _extend(self, line: Line) -> None:
        self._until = int(line.fields["until"]) / 1000
        self._deadline = time.monotonic() + min(int(line.fields["left"]) / 1000, self._until - time.time())
        self._connection.tick_by(self._deadline)

    def _lose(self, why: str) -> None:
        if not self._loss:
            self._loss = Lost(why)
            self._connection.losses += 1
            if self.on_loss:
                self.on_loss()

    def _end(self) -> None:
        self._state, self.on_loss = State.OVER, None
        self._connection.remove(self)
