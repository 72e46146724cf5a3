"""A service that has not moved to baton: foreign.py RECIPE PORT ROUNDS.

It prints a line when it is connected. Then it adds one to the key "counter"
ROUNDS times, without atomicity, under the lock "stock".
"""

import contextlib
import sys
import time

import redis

NAME = "stock"
TIMEOUT_MS = 15_000
PAUSE = 0.005


def now_ms():
    return int(time.time() * 1000)


@contextlib.contextmanager
def set_nx_px(client, _round):
    while not client.set(NAME, "1", nx=True, px=TIMEOUT_MS):
        time.sleep(PAUSE)
    yield
    client.delete(NAME)


def redis_py_lock(client, _round):
    return client.lock(NAME, timeout=TIMEOUT_MS / 1000, sleep=PAUSE)


@contextlib.contextmanager
def setnx_getset(client, round_number):
    while True:
        expiry = now_ms() + TIMEOUT_MS
        if client.setnx(NAME, expiry):
            break
        seen = client.get(NAME)
        if seen and int(seen) < now_ms() and client.getset(NAME, expiry) in (seen, None):
            break
        time.sleep(PAUSE)
    yield
    if round_number % 10 == 5:
        # What a crash leaves behind, so that the others race to take over.
        client.set(NAME, now_ms() - 1000)
    elif now_ms() < expiry:
        client.delete(NAME)


def main():
    recipe = {f.__name__: f for f in (set_nx_px, redis_py_lock, setnx_getset)}[sys.argv[1]]
    client = redis.Redis("127.0.0.1", int(sys.argv[2]))
    client.ping()
    print("connected", flush=True)
    for round_number in range(int(sys.argv[3])):
        with recipe(client, round_number):
            seen = int(client.get("counter") or 0)
            time.sleep(0.001)
            client.set("counter", seen + 1)
        time.sleep(4 * PAUSE)


main()
