"""The connection to one server, and the thread that reads from it and keeps the clocks."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import select
import socket
import subprocess
import threading
import time
import weakref

from ._errors import BatonError, Closed, Unavailable, Unsupported
from ._line import Line
from ._request import Request

_LONGEST_NAP = 0.25
_PATIENCE_FOR_GREETING = 20.0
_SHORT_LINE = 2048  # it leaves whole or not at all, so an exception from a signal handler cannot cut it
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # the program may have restored the default for SIGPIPE

# It is held while a connection is made and during a fork, so a child knows of every socket that it has inherited.
connecting = threading.RLock()
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    for connection in _connections:
        connection.disown()
    _connections.clear()
    connecting.release()


os.register_at_fork(before=connecting.acquire, after_in_parent=connecting.release, after_in_child=_after_fork_in_child)


def _start(store: str | None) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    env = dict(os.environ)
    if store is not None:
        env["BATON_STORE"] = store
        env.pop("BATON_STORE_FILE", None)
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.setblocking(True)  # whatever socket.setdefaulttimeout says
        try:
            # Its own session keeps it out of reach of signals to this process's group.
            fd = theirs.fileno()
            return ours, subprocess.Popen(["baton", "serve"], stdin=fd, stdout=fd, env=env, start_new_session=True)
        except OSError as error:
            ours.close()
            raise Unavailable(f"cannot start baton from the PATH: {error}") from error


def _dial(path: str) -> socket.socket:
    ours = socket.socket(socket.AF_UNIX)
    ours.setblocking(False)
    try:
        ours.connect(path)
    except OSError as error:
        ours.close()
        raise Unavailable(f"cannot reach the server at {path}: {error}") from error
    return ours


class Connection:
    """Nothing blocks under its mutex, which is reentrant because a signal handler may call the client."""

    def __init__(self, client: object, store: str | None, path: str | None) -> None:
        """Needs ``connecting``. The connection ends by itself once the client is garbage."""
        self.mutex = threading.RLock()
        self.refusal: BatonError | None = None  # why it takes no new requests
        self.losses = 0  # of holds, so far
        self._pid = os.getpid()
        self._client = weakref.ref(client)
        self._requests: dict[int, Request] = {}
        self._ids = itertools.count(1)
        self._unsent = bytearray()
        self._unread = bytearray()
        self._greeted = False
        self._began = self._ticked = self._due = time.monotonic()
        self._server: subprocess.Popen[bytes] | None
        self._socket, self._server = _start(store) if path is None else (_dial(path), None)
        self._bell, self._ear = socket.socketpair()  # wakes the thread
        for end in self._socket, self._bell, self._ear:
            end.setblocking(False)
        _connections.add(self)
        self._thread = threading.Thread(target=self._run, name="baton", daemon=True)
        self._thread.start()

    # These need the mutex.

    def add(self, request: Request) -> None:
        if self.refusal:
            raise copy.copy(self.refusal)
        request.id = next(self._ids)
        self._requests[request.id] = request

    def remove(self, request: Request) -> None:
        self._requests.pop(request.id, None)
        if self.refusal and not self._requests:
            self._wake()

    def send(self, line: bytes) -> None:
        if not self._unsent and len(line) <= _SHORT_LINE:
            line = line[self._write(line) :]
        if line:
            self._unsent += line
            self._wake()

    def tick_by(self, moment: float) -> None:
        self._due = min(self._due, moment)

    # These take it.

    def drain(self) -> bool:
        """Cancels the waits, and reports whether that was all. Ending before the last hold would release work in progress."""
        self.notice_fork()
        with self.mutex:
            self.refusal = self.refusal or Closed("the client was closed")
            for request in list(self._requests.values()):
                request.give_up(Closed, "the client was closed")
            self._wake()
            return not self._requests

    def await_end(self) -> None:
        self._thread.join(2)

    def may_wait(self) -> bool:
        """Is false where the garbage collector or a signal handler has interrupted code that the answer needs."""
        return threading.current_thread() is not self._thread and not self.mutex._is_owned()  # type: ignore[attr-defined]

    def notice_fork(self) -> None:
        """Is for a fork by C code, which runs none of Python's hooks."""
        if self._pid != os.getpid():
            self.disown()

    def disown(self) -> None:
        """Drops a forked child's copy, and tells the server nothing."""
        self._pid = os.getpid()
        self.mutex = threading.RLock()
        self.refusal = Unavailable("the connection belongs to the parent process")
        for request in self._requests.values():
            request.disown()
        self._requests.clear()
        self._close_sockets()
        if self._server:
            self._server.poll()  # it is not our child, so this marks it as ended

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._socket.send(data, _NO_SIGNAL)
        except BlockingIOError:
            return 0
        except OSError:  # the input ends too, after the server's last words
            return len(data)

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._bell.send(b"!", _NO_SIGNAL)

    def _close_sockets(self) -> None:
        for end in self._socket, self._bell, self._ear:
            end.close()

    def _run(self) -> None:
        reason: BatonError = Unavailable("the connection to baton serve has ended")
        try:
            self._serve()
        except BatonError as error:
            reason = error
        except (OSError, ValueError, KeyError) as error:
            reason = Unavailable(f"the connection to baton serve has failed: {error!r}")
        finally:
            with self.mutex:
                self.refusal = reason
                for request in list(self._requests.values()):
                    request.disconnect(reason)
                self._close_sockets()
            if self._server:
                self._server.wait()

    def _serve(self) -> None:
        poller, ear = select.poll(), self._ear.fileno()
        poller.register(ear, select.POLLIN)
        poller.register(self._socket, select.POLLIN)
        writing = False
        while True:
            ready = poller.poll(max(self._due - time.monotonic(), 0) * 1000)
            with self.mutex:
                for fd, events in ready:
                    if fd == ear:
                        self._ear.recv(4096)
                    elif events & ~select.POLLOUT and not self._read():
                        return
                if time.monotonic() >= self._due:
                    self._tick()
                if self._unsent:
                    del self._unsent[: self._write(self._unsent)]
                if writing != bool(self._unsent):
                    writing = not writing
                    poller.modify(self._socket, select.POLLIN | (select.POLLOUT if writing else 0))
                if self.refusal and not self._requests and not writing:
                    self._socket.shutdown(socket.SHUT_WR)

    def _read(self) -> bool:
        chunk = self._socket.recv(1 << 16)
        self._unread += chunk
        if b"\n" in chunk:
            *lines, rest = self._unread.decode("ascii").split("\n")
            self._unread = bytearray(rest, "ascii")
            for text in lines:
                self._receive(Line(text))
        return bool(chunk)

    def _receive(self, line: Line) -> None:
        if self._greeted:
            if request := self._requests.get(line.id):
                request.receive(line)
            elif line.verb == "closing":
                self.refusal = self.refusal or Unavailable("baton serve is stopping")
        elif line.verb == "error":
            raise line.error()
        elif line.verb == "hello" and line.text("version") == "1":
            self._greeted = True
        else:
            raise Unsupported("the server does not speak version 1 of the protocol")

    def _tick(self) -> None:
        now = time.monotonic()
        # Time in which this process stood still is not held against the server, nor is the time that it may take to start.
        starting = not self._greeted and now < self._began + _PATIENCE_FOR_GREETING
        elapsed = 0 if starting else min(now - self._ticked, 2 * _LONGEST_NAP)
        self._ticked, self._due = now, now + _LONGEST_NAP
        for request in list(self._requests.values()):
            self.tick_by(request.tick(elapsed))
        if self._client() is None and not self.refusal:
            self.drain()
