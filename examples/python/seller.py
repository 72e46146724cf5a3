"""Sells phones from the example shop's stock, one at a time, until there are none.

go run ./examples/shop --warehouse --store "$BATON_STORE"
python3 seller.py http://localhost:8080
"""

import sys
from urllib.request import Request, urlopen

from baton import Baton


def call(method: str, query: str) -> str:
    with urlopen(Request(f"{sys.argv[1]}/warehouse/phone?{query}", method=method), timeout=60) as response:
        return str(response.read(), "utf-8")


with Baton() as baton:
    while True:
        # The warehouse checks the token, so it refuses a seller that has stalled and lost the lock.
        with baton.lock("stock/phone") as held:
            if int(call("GET", f"token={held.token}")) < 1:
                break
            order = call("POST", f"token={held.token}&user=python&quantity=1")
        print(order, flush=True)
