"""A process that runs refunds, and can stop at a named point to be killed there.

python -m tests.tools.worker STORE EFFECTS_FILE ORDERS POINT
"""

import json
import os
import sys

from deltawire.tools import Toolbox
from tests.support.script import ANYTHING, turn


def main(location, effects, orders, stop_at):
    def reach(point):
        if point == stop_at:
            print(point, flush=True)
            sys.stdin.readline()
        return True

    def refund(order):
        reach("claimed")
        with open(effects, "a") as file:
            file.write(f"{order}\n")
        reach("during")
        return f"{order} paid by {os.getpid()}"

    def redact(call, value):
        reach("after")
        return value

    reach("start")
    box = Toolbox(location, authorize=lambda call, _: reach("before"), redact=redact, wait=60)
    box.add(refund, ANYTHING, timeout=120)
    outcomes = box.run(turn(*(("refund", {"order": order}) for order in orders)), scope="s")
    print(json.dumps([outcome.content for outcome in outcomes]), flush=True)
    reach("returned")


if __name__ == "__main__":
    main(*sys.argv[1:])
