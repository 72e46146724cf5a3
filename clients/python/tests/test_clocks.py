"""The client's own timer, against a stand-in for the server that sends what the test says."""

import socket
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import baton
from baton import Baton, Hold

LIMIT = 60  # tells a hang from a slow machine


def times(left: float, until: float | None = None) -> str:
    return f"left={left * 1000:.0f} until={(time.time() + (left if until is None else until)) * 1000:.0f}"


class ClockTest(unittest.TestCase):
    def setUp(self) -> None:
        self.pool = ThreadPoolExecutor()
        self.addCleanup(self.pool.shutdown)
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/s")
            listener.listen()
            self.baton = Baton(socket=f"{folder}/s")
            self.lock = self.baton.lock("x")
            self.entered = self.pool.submit(self.lock.__enter__)
            self.server, _ = listener.accept()
        self.server.settimeout(LIMIT)
        self.lines = self.server.makefile()
        self.addCleanup(self.server.close)
        self.addCleanup(self.lines.close)
        self.expect("lock 1 name=x")

    def say(self, *lines: str) -> None:
        self.server.sendall("".join(f"{line}\n" for line in lines).encode())

    def expect(self, line: str) -> None:
        self.assertEqual(self.lines.readline(), f"{line}\n")

    def grant(self) -> Hold:
        self.say("hello 0 version=1", "news 1 a=b", f"granted 1 token={2**63 - 1} {times(600)} later=1")
        held = self.entered.result(LIMIT)
        self.assertEqual((held.token, held.lost.is_set()), (2**63 - 1, False))
        return held

    def test_another_version_is_refused(self) -> None:
        self.say("hello 0 version=2")
        self.assertIsInstance(self.entered.exception(LIMIT), baton.Unsupported)

    def test_a_grant_that_is_read_late_is_given_back(self) -> None:
        self.say("hello 0 version=1", f"granted 1 token=1 {times(600, until=-1)}")
        self.assertIsInstance(self.entered.exception(LIMIT), baton.Lost)
        self.expect("cancel 1")

    def test_a_wall_clock_that_is_behind_does_not_lengthen_a_hold(self) -> None:
        held = self.grant()
        self.say(f"renewed 1 {times(0.1, until=600)}")
        self.assertTrue(held.lost.wait(LIMIT))

    def test_a_machine_that_has_slept_has_lost_the_hold_for_good(self) -> None:
        held = self.grant()
        with mock.patch("time.time", return_value=time.time() + 601):
            self.assertTrue(held.lost.is_set())
        self.say(f"renewed 1 {times(600)}")
        left = self.pool.submit(self.lock.__exit__, None, None, None)
        self.expect("unlock 1")
        self.say("ok 1")
        self.assertIsInstance(left.exception(LIMIT), baton.Lost)

    def test_a_server_that_does_not_read_delays_neither_a_loss_nor_giving_up(self) -> None:
        held = self.grant()
        with mock.patch("baton._request.PATIENCE", 0.1):
            self.assertRaises(baton.Unavailable, self.baton.once, "key", b"x" * (4 << 20), lambda _: None)
        self.say(f"renewed 1 {times(0.1)}")
        self.assertTrue(held.lost.wait(LIMIT))
        self.assertRaises(baton.Lost, self.lock.__exit__, None, None, None)

    def test_nonsense_ends_the_connection(self) -> None:
        held = self.grant()
        self.say("renewed 1 until=soon")
        self.assertTrue(held.lost.wait(LIMIT))
