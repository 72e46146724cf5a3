"""Prints one thread's cycles a second: cycles.py baton|REDIS_URL SECONDS"""

import sys
import time
from functools import partial

import redis  # type: ignore[import-not-found]
from baton import Baton

lock = Baton().lock if sys.argv[1] == "baton" else partial(redis.Redis.from_url(sys.argv[1]).lock, timeout=10)


def measure(seconds: float) -> float:
    cycles, began = 0, time.monotonic()
    while (took := time.monotonic() - began) < seconds:
        with lock("python"):
            cycles += 1
    return cycles / took


measure(0.3)  # starts the server, and loads the scripts
print(measure(float(sys.argv[2])))
