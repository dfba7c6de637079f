"""The growing conversations of the rows for an agent's turn.

Each round has new ones. Their first two turns are not timed, since a cache first has to see them.
"""

from itertools import islice
from operator import truediv
from statistics import median
from time import perf_counter

from benchmarks.bench import IS_QUICK
from tests.support.agent_turns import GROWTH, agent_turns

WARMING, TIMED = 2, 2 if IS_QUICK else 6
ROUNDS = 1 if IS_QUICK else 9
# A cost that lies near its target needs a steadier median.
MANY_ROUNDS = 1 if IS_QUICK else 27


def conversation(protocol, size, seed, **fields):
    """The requests of one conversation, of which the timed ones have `size` bytes on average."""
    first = size - int((WARMING + (TIMED - 1) / 2) * GROWTH)
    return list(islice(agent_turns(protocol, first, seed, **fields), WARMING + TIMED))


def per_turn(send, bodies):
    """The mean seconds that a function takes for the timed turns of a conversation."""
    return per_turn_each([send], bodies)[0]


def per_turn_each(sends, bodies):
    """As `per_turn`, for functions that alternate with each turn and take turns to go first."""
    seconds = dict.fromkeys(sends, 0.0)
    for turn, body in enumerate(bodies):
        for send in sends[:: -1 if turn % 2 else 1]:
            start = perf_counter()
            send(body)
            seconds[send] += perf_counter() - start if turn >= WARMING else 0
    return [seconds[send] / TIMED for send in sends]


def paired_medians(samples):
    """deltawire's median cost, and each other's by its median ratio to that within a round.

    The machine's speed drifts between rounds by more than some contenders differ.
    """
    ours = samples["deltawire"]
    ratios = {name: median(map(truediv, costs, ours)) for name, costs in samples.items()}
    return {name: median(ours) * ratio for name, ratio in ratios.items()}
