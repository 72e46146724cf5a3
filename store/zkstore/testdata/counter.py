"""Increments /counter under kazoo's lock. Arguments: server, lock path, rounds, kind."""

import sys
import time

from kazoo.client import KazooClient
from kazoo.recipe.lock import Lock


class CuratorLock(Lock):
    _NODE_NAME = "-lock-"
    _EXCLUDE_NAMES = ["-lock-"]


server, path, rounds, kind = sys.argv[1:]
client = KazooClient(server, timeout=60)
client.start(timeout=60)
if kind == "curator":
    lock = CuratorLock(client, path)
else:
    lock = client.Lock(path, extra_lock_patterns=["-lock-"])
for _ in range(int(rounds)):
    with lock:
        seen = int(client.get("/counter")[0])
        time.sleep(0.002)
        client.set("/counter", b"%d" % (seen + 1))
client.stop()
