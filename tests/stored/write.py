"""Write what a release leaves behind in SQLite and in Redis, to a folder named for its version:

    PYTHONPATH=RELEASE/src python -m tests.stored.write

`sqlite.db` is the file itself, and `redis-keys.json` has each key with its value and lifetime.
`sqlite.json` and `redis.json` say how the release itself went on from a copy of that state.
"""

import json
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import redis

import deltawire.tools
from tests.stored import clients, typed_calls


def fill(store):
    """Fill a store, and return the calls' outcomes and the requests that would go on."""
    outcomes = {}
    with typed_calls.toolbox(store, []) as box:
        for scope, calls in typed_calls.TURNS.items():
            try:
                outcomes[scope] = [o.value for o in box.run(typed_calls.turn(calls), scope=scope)]
            except KeyboardInterrupt:
                outcomes[scope] = ["in_doubt"]
    if hasattr(deltawire.tools, "Conversation"):
        from tests.stored import loops

        for protocol in loops.PROTOCOLS:
            loops.begin(store, protocol)
    with clients.served(store) as gateway:
        kinds = clients.stored_conversations, clients.locked_ids, clients.envelopes
        return outcomes, [each for kind in kinds for each in kind(gateway)]


def facts(store, outcomes, requests):
    """Send the requests, and return each with the history that its upstream got."""
    with clients.served(store) as gateway:
        sent = {
            name: {"protocol": protocol, "body": body, "sent": gateway.history_sent(protocol, body)}
            for name, protocol, body in requests
        }
    return {"outcomes": outcomes, "requests": sent}


def save(path, sections):
    """Write JSON with a line for each entry of each section."""
    texts = [
        f'"{title}": {{\n'
        + ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        + "\n}"
        for title, entries in sections.items()
    ]
    path.write_text("{" + ",\n".join(texts) + "}\n", encoding="ascii")


def write_sqlite(folder, scratch):
    path = str(scratch / "store.db")
    written = fill(path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy(path, folder / "sqlite.db")
    save(folder / "sqlite.json", facts(path, *written))


@contextmanager
def redis_in(scratch):
    """Run a durable Redis, and give its URL. The tests' own helper needs the present release."""
    socket = scratch / "redis.sock"
    options = "--port", "0", "--unixsocket", socket, "--dir", scratch, "--logfile", "log"
    durable = "--appendonly", "yes", "--appendfsync", "always"
    with subprocess.Popen(["redis-server", *options, *durable]) as process:
        try:
            while process.poll() is None and not socket.exists():
                time.sleep(0.02)
            yield f"unix://{socket}"
        finally:
            process.kill()


def write_redis(folder, scratch):
    with redis_in(scratch) as url, redis.Redis.from_url(url, decode_responses=True) as client:
        written = fill(url)
        keys = {key: [client.get(key), client.ttl(key)] for key in sorted(client.keys())}
        save(folder / "redis-keys.json", {"keys": keys})
        save(folder / "redis.json", facts(url, *written))


if __name__ == "__main__":
    folder = Path(__file__).parent / deltawire.__version__
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write_sqlite(folder, Path(scratch))
        write_redis(folder, Path(scratch))
