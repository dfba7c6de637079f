"""What the tests of the log, the metrics, captures and reloading share."""

import os
import re
import signal

from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import http, wait_for
from tests.support.loopback import json_reply

SEARCH = [{"type": "code_execution_20250522", "name": "code_execution"}]


def routes(*upstreams, top=""):
    """A file with one route. Each upstream is a Chat server and more lines for its table."""
    tables = [
        f'[[routes.upstreams]]\nurl = "{server.url}/v1"\nprotocol = "chat"\n{more}\n'
        for server, more in upstreams
    ]
    return f'{top}\n[[routes]]\nmodel = "*"\n{"".join(tables)}'


def written(folder, text):
    (folder / "gateway.toml").write_text(text)
    return folder / "gateway.toml"


def error(status, message="No.", headers=None, **fields):
    return json_reply({"error": {"message": message, **fields}}, status, headers)


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def lines(command, count):
    return wait_for(lambda: len(command.records) >= count and command.records)


def workers_of(command, count):
    """The ids of the first `count` workers, once they all serve."""
    wait_for(lambda: command.errors.count("startup complete") >= count, 60)
    return [int(pid) for pid in re.findall(r"Started server process \[(\d+)", command.errors)]


def replace_workers(command, count):
    for pid in workers_of(command, count):
        os.kill(pid, signal.SIGKILL)
    workers_of(command, 2 * count)


def scrape(url, headers=None):
    """A function that sums the samples of a name which have some labels."""
    response = http().get(f"{url}/metrics", headers=headers)
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = [
        s for family in text_string_to_metric_families(response.text) for s in family.samples
    ]

    def total(name, **labels):
        named = [sample for sample in samples if sample.name == f"deltawire_{name}"]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    total.text = response.text
    return total
