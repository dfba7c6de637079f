"""Write the store that a release leaves behind. Run it from a checkout of that release:

PYTHONPATH=. python write_0_1_0.py FOLDER/VERSION
"""

import json
import sqlite3
import sys
import time

import deltawire
from deltawire.stores import open_store
from deltawire.tools import Toolbox
from tests.support.harness import ask, calls, gateway, model, says
from tests.support.loopback import Loopback

A_CENTURY = 100 * 365 * 86400
path = f"{sys.argv[1]}.db"

with Toolbox(path, retention=A_CENTURY) as box:
    box.add(lambda order: {"refunded": order}, {"required": ["order"]}, name="refund")
    box.run(deltawire.collect(calls("chat", "refund", {"order": "A-1"})), scope="user/1")

ids, key = [], {"authorization": "Bearer the-clients-own-key"}
replies = [model("chat", says("chat", f"Answer {turn}.")) for turn in (1, 2)]
with (
    Loopback(*replies) as server,
    gateway((server, "chat"), store=path, store_ttl=A_CENTURY) as url,
):
    for turn in (1, 2):
        previous = {"previous_response_id": ids[-1]} if ids else {}
        reply = ask(url, "responses", key, text=f"Question {turn}?", stream=False, **previous)
        ids.append(reply.json()["id"])

with open_store(path) as store:
    store.put("responses", ":expired", b'[{"role":"user","content":"AN EXPIRED PROMPT"}]', 0.01)
time.sleep(0.02)
sqlite3.connect(path).execute("PRAGMA wal_checkpoint(TRUNCATE)")
with open(f"{sys.argv[1]}.json", "w") as file:
    json.dump({"key": key, "response_ids": ids}, file, indent=2)
