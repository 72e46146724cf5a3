"""What is particular to Python, against the real command, which must be on the PATH."""

import asyncio
import gc
import math
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import baton
from baton import AsyncHold, Baton, Hold

LONG = 600  # a lease that outlasts the test: if the claim goes, it was removed
LIMIT = 60  # tells a hang from a slow machine


def eventually(done: Callable[[], object]) -> None:
    limit = time.monotonic() + LIMIT
    while not done():
        assert time.monotonic() < limit, "timed out"
        time.sleep(0.02)


class BatonTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = folder.name
        self.store = f"sqlite://{folder.name}/locks.db"
        self.baton = Baton(self.store)
        self.addCleanup(self.baton.close)

    def is_free(self, name: str) -> bool:
        try:
            with self.baton.lock(name, wait=0):
                return True
        except baton.Busy:
            return False

    def command(self, *args: str) -> str:
        return subprocess.run(["baton", *args, "--store", self.store], check=True, capture_output=True, text=True).stdout

    def script(self, text: str) -> subprocess.Popen[str]:
        env = {**os.environ, "BATON_STORE": self.store}
        script = subprocess.Popen([sys.executable, "-c", text], env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.addCleanup(script.__exit__, None, None, None)
        self.addCleanup(script.kill)
        return script

    def test_threads_and_an_event_loop_exclude_each_other(self) -> None:
        tokens: list[int] = []

        def from_a_thread(_: int) -> None:
            with self.baton.lock("x", ttl=LONG) as held:
                tokens.append(held.token)
                time.sleep(0.001)
                tokens.append(held.token)

        async def from_a_task() -> None:
            async with self.baton.lock("x", ttl=LONG) as held:
                tokens.append(held.token)
                await asyncio.sleep(0.001)
                tokens.append(held.token)

        async def tasks() -> None:
            await asyncio.gather(*(from_a_task() for _ in range(10)))

        with ThreadPoolExecutor(4) as pool:
            threads = pool.map(from_a_thread, range(10))
            asyncio.run(tasks())
            list(threads)
        self.assertEqual(tokens, sorted([*set(tokens)] * 2))
        self.assertEqual(len(tokens), 40)

    def test_a_process_pool_that_starts_under_the_lock_does_not_keep_it(self) -> None:
        for method in multiprocessing.get_all_start_methods():
            with self.subTest(method):
                with self.baton.lock("x", ttl=LONG):
                    pool = multiprocessing.get_context(method).Pool(1)
                    self.addCleanup(pool.terminate)
                    self.assertEqual(pool.map(abs, [-1]), [1])
                    self.assertFalse(self.is_free("x"))
                self.assertTrue(self.is_free("x"))

    def test_a_forked_child_does_not_keep_the_hold_of_a_dead_parent(self) -> None:
        parent = self.script(
            "import baton, os, sys\n"
            f"with baton.Baton().lock('x', ttl={LONG}):\n"
            "    if os.fork() == 0: print('forked', flush=True)\n"
            "    sys.stdin.read(); os._exit(0)"
        )
        assert parent.stdout
        self.assertEqual(parent.stdout.readline(), "forked\n")
        self.assertFalse(self.is_free("x"))
        parent.kill()
        eventually(lambda: self.is_free("x"))

    def test_a_forked_child_releases_nothing_and_has_a_server_of_its_own(self) -> None:
        parent = self.script(
            "import baton, os\n"
            "b = baton.Baton()\n"
            "try:\n"
            f"    with b.lock('x', ttl={LONG}) as held:\n"
            "        if os.fork(): os.wait()\n"
            "        print(held.lost.is_set(), flush=True)\n"
            "        try: b.lock('x', wait=0).__enter__()\n"
            "        except baton.Busy: print('busy', flush=True)\n"
            "    print('released')\n"
            "except baton.Lost: print('lost')\n"
            "b.close()"
        )
        child, then = ["True", "busy", "lost"], ["False", "busy", "released"]
        self.assertEqual(parent.communicate(timeout=LIMIT)[0].split(), child + then)

    def test_a_keyboard_interrupt_leaves_the_queue(self) -> None:
        with self.baton.lock("x", ttl=LONG):
            waiter = self.script(
                "import baton, signal, sys\n"
                "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
                "b = baton.Baton()\n"
                f"try: b.lock('x', ttl={LONG}).__enter__()\n"
                "except KeyboardInterrupt: sys.stdin.read()"
            )
            eventually(lambda: "waiting" in self.command("ls", "--json"))
            waiter.send_signal(signal.SIGINT)
            eventually(lambda: "waiting" not in self.command("ls", "--json"))
            self.assertIsNone(waiter.poll())

    def test_close_ends_the_waits_and_keeps_the_holds(self) -> None:
        client = Baton(self.store)
        with client.lock("x", ttl=LONG), ThreadPoolExecutor() as pool:
            waiter = pool.submit(client.lock("x").__enter__)
            eventually(lambda: "waiting" in self.command("ls", "--json"))
            client.close()
            self.assertIsInstance(waiter.exception(LIMIT), baton.Closed)
            self.assertFalse(self.is_free("x"))
        self.assertRaises(baton.Closed, client.forget, "key")

    def test_a_client_that_is_garbage_lets_its_server_go(self) -> None:
        before = set(threading.enumerate())
        with Baton(self.store).lock("x", ttl=LONG) as held:
            gc.collect()
            (thread,) = set(threading.enumerate()) - before
            self.assertFalse(held.lost.wait(0.6))
        thread.join(LIMIT)
        self.assertFalse(thread.is_alive())

    def test_a_loss_comes_before_the_error_of_the_block_but_not_before_an_exit(self) -> None:
        for raised, want in (KeyError(), baton.Lost), (SystemExit(), SystemExit):
            with self.assertRaises(want) as caught, self.baton.lock("x", ttl=LONG):
                self.command("break", "--force", "x")
                raise raised
            self.assertIn(raised, (caught.exception, caught.exception.__cause__))

    def test_cancelled_work_leaves_its_key_interrupted(self) -> None:
        async def work(held: AsyncHold) -> None:
            task = asyncio.current_task()
            assert task
            task.cancel()
            await asyncio.sleep(LIMIT)

        self.assertRaises(asyncio.CancelledError, asyncio.run, self.baton.once_async("key", "", work))
        self.assertRaises(baton.Interrupted, self.baton.once, "key", "", lambda _: "")

    def test_results(self) -> None:
        every_byte = bytes(range(256))
        self.assertEqual(self.baton.once("a", every_byte, lambda _: every_byte), (every_byte, False))
        self.assertEqual(self.baton.once("a", every_byte, lambda _: None), (every_byte, True))
        self.assertEqual(self.baton.once("b", "", lambda _: None, keep=timedelta(hours=1)), (b"", False))
        with self.assertRaises(baton.NotKept) as caught:
            self.baton.once("c", "", lambda _: b"x" * (8 << 20))
        self.assertEqual(len(pickle.loads(pickle.dumps(caught.exception)).result), 8 << 20)

    def test_work_of_the_wrong_type(self) -> None:
        async def coroutine(held: Hold) -> None:
            pass

        never_ran: Any = coroutine
        has_run: Any = id
        self.assertRaises(baton.Invalid, self.baton.once, "key", "", never_ran)
        self.assertRaisesRegex(baton.Interrupted, "has run", self.baton.once, "key", "", has_run)
        self.assertRaises(baton.Interrupted, self.baton.once, "key", "", lambda _: "")

    def test_work_that_fails_after_losing_another_lock_does_not_run_again(self) -> None:
        def work(_: Hold) -> None:
            with self.baton.lock("stock", ttl=LONG, max_hold=1) as held:
                held.lost.wait(LIMIT)
                raise OSError("the call was cut off")

        self.assertRaises(baton.Lost, self.baton.once, "key", "", work)
        self.assertRaises(baton.Interrupted, self.baton.once, "key", "", work)

        def under_the_outer_lock(_: Hold) -> None:
            self.command("break", "outer", "--force")
            outer.lost.wait(LIMIT)
            raise OSError("the call was cut off")

        with self.assertRaises(baton.Lost), self.baton.lock("outer", ttl=LONG) as outer:
            self.baton.once("inside", "", under_the_outer_lock)
        self.assertRaises(baton.Interrupted, self.baton.once, "inside", "", work)

    def test_code_that_interrupts_the_client_does_not_wait_for_it(self) -> None:
        def rows() -> Iterator[int]:
            with self.baton.lock("x", ttl=LONG):
                yield 1

        dropped = rows()
        next(dropped)
        assert self.baton._connection
        with self.baton._connection.mutex:  # as when the garbage collector or a signal handler runs just then
            del dropped
            self.assertRaises(baton.Unavailable, self.is_free, "y")
        eventually(lambda: self.is_free("x"))

    def test_a_fork_by_c_code_gets_its_own_connection(self) -> None:
        script = self.script(
            "import baton, ctypes, os\n"
            "b = baton.Baton()\n"
            "with b.lock('x', ttl=600) as held:\n"
            "    if ctypes.PyDLL(None).fork() == 0:\n"
            "        with b.lock('y', wait=30):\n"
            "            print('child', held.lost.is_set(), flush=True)\n"
            "        os._exit(0)\n"
            "    os.wait()\n"
            "    print('parent', held.lost.is_set())\n"
        )
        self.assertEqual(script.communicate(timeout=LIMIT)[0], "child True\nparent False\n")

    def test_bad_input(self) -> None:
        names: list[Any] = ["", [], None, 42, "\ud800", "x" * 513]
        for name in names:
            with self.subTest(name), self.assertRaises(baton.Invalid), self.baton.lock(name):
                pass
        times: list[Any] = [-1, math.nan, math.inf, "3", True, 1e30]
        for wait in times:
            with self.subTest(wait), self.assertRaises(baton.Invalid), self.baton.lock("x", wait=wait):
                pass
        lock = self.baton.lock("x")
        with lock, self.assertRaises(baton.Invalid), lock:
            pass
        self.assertRaises(baton.Invalid, Baton, self.store, socket="s")

    def test_a_server_that_cannot_start(self) -> None:
        with self.assertRaises(baton.Invalid) as caught:
            Baton("nosuch://user:hunter2@host").forget("key")
        self.assertNotIn("hunter2", str(caught.exception))
        with mock.patch.dict(os.environ, PATH=self.folder):
            self.assertRaisesRegex(baton.Unavailable, "PATH", self.baton.forget, "key")
        with mock.patch.dict(os.environ, BATON_STORE_FILE="the argument comes first"):
            self.baton.forget("key")

    def test_the_examples_in_the_manual(self) -> None:
        for page in "README.md", "README.zh-CN.md", "docs/languages.md", "clients/python/README.md":
            code = (Path(__file__).parents[3] / page).read_text("utf-8").split("```python\n")[1].split("```")[0]
            script = self.script(code.replace("redis://localhost:6379", self.store))
            self.assertRegex(script.communicate(timeout=LIMIT)[0], r"^\d+\n", page)
            self.assertEqual(script.returncode, 0, page)
