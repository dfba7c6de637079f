"""Real processes that race, restart and are killed."""

import json
import string
import subprocess
import sys

import pytest

from deltawire.tools import Toolbox
from tests.support import ROOT
from tests.support.script import REFUND_A, add_refund, turn


@pytest.fixture
def effects(tmp_path):
    path = tmp_path / "effects"
    path.touch()
    return path


@pytest.fixture
def start(store_location, effects):
    workers = []

    def start(orders, stop_at):
        command = [sys.executable, "-m", "tests.tools.worker", store_location, effects]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(subprocess.Popen([*command, orders, stop_at], cwd=ROOT, **pipes))
        return workers[-1]

    yield start
    for worker in workers:
        with worker:
            worker.kill()


def kill_at(worker, point):
    assert worker.stdout.readline() == f"{point}\n"
    worker.kill()
    assert worker.wait() == -9


def test_eight_racing_processes_cause_each_effect_once(start, effects):
    orders = string.ascii_letters
    workers = [start(orders, "start") for _ in range(8)]
    for worker in workers:
        assert worker.stdout.readline() == "start\n"
    for worker in workers:
        worker.stdin.close()
    answers = [json.loads(worker.stdout.readline()) for worker in workers]
    assert effects.read_text().split() == list(orders)
    assert [answer.partition(" by ")[0] for answer in answers[0]] == [f"{o} paid" for o in orders]
    assert answers == [answers[0]] * 8


def test_a_returned_result_survives_a_kill(start, effects):
    first = start("A", "returned")
    answer = first.stdout.readline()
    kill_at(first, "returned")
    assert start("A", "never").stdout.readline() == answer == f'["A paid by {first.pid}"]\n'
    assert effects.read_text() == "A\n"


def test_a_kill_before_the_claim_leaves_the_call_free_to_run(start, effects):
    kill_at(start("A", "before"), "before")
    assert "A paid" in start("A", "never").stdout.readline()
    assert effects.read_text() == "A\n"


@pytest.mark.parametrize(("point", "done"), [("claimed", ""), ("during", "A\n"), ("after", "A\n")])
def test_a_kill_between_claim_and_result_leaves_doubt(start, effects, store_location, point, done):
    kill_at(start("A", point), point)
    with Toolbox(store_location, wait=0.02) as box:
        paid = add_refund(box)
        for _ in range(2):
            [outcome] = box.run(turn(REFUND_A), scope="s")
            assert (outcome.error, paid, effects.read_text()) == ("in_doubt", [], done)
        assert [entry.key for entry in box.ledger.in_doubt()] == [outcome.key]
        if done:
            box.ledger.resolve(outcome.key, "paid")
        else:
            box.ledger.release(outcome.key, force=True)
        assert box.run(turn(REFUND_A), scope="s")[0].ok
        assert paid == ([] if done else ["A"])


def test_a_result_survives_a_kill_of_redis(redis_server):
    with Toolbox(redis_server.url) as box:
        paid = add_refund(box)
        box.run(turn(REFUND_A), scope="s")
        redis_server.kill()
        redis_server.start()
        assert (box.run(turn(REFUND_A), scope="s")[0].value, paid) == ({"refund": 1}, ["A"])
