"""One task, a lookup and a refund, through all three protocols.

The model is a script, so this needs no key or network. Each protocol's task is run
twice, as after a lost reply, and its refund is paid once.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import httpx

import deltawire
from deltawire.testing import ReceivedRequest, ScriptedModel, Turn
from deltawire.tools import Outcome, Toolbox, ToolLoop

Json = dict[str, Any]

PROTOCOLS: list[deltawire.ProtocolName] = ["chat", "responses", "messages"]
ORDERS = {"A-1001": {"customer": "customer-7", "cents": 2500, "status": "damaged"}}
payments: list[tuple[str, int, str]] = []


def look_up_order(order_id: str) -> Json:
    """Get an order's price and status."""
    return {name: ORDERS[order_id][name] for name in ("cents", "status")}


def refund(order_id: str, cents: int, idempotency_key: str) -> Json:
    """Pay money back for an order."""
    payments.append((order_id, cents, idempotency_key))
    return {"refund_id": f"R-{len(payments)}", "cents": cents}


def owns_the_order(call: deltawire.ToolCall, customer: str) -> bool:
    order = ORDERS.get(call.arguments["order_id"])
    return order is not None and order["customer"] == customer


def arguments(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def run_task(box: Toolbox, protocol: deltawire.ProtocolName, client: httpx.Client) -> None:
    question = [{"role": "user", "content": "Order A-1001 arrived broken. Please refund it."}]
    requests: dict[str, Json] = {
        "chat": {"model": "scripted", "messages": question},
        "responses": {"model": "scripted", "input": question},
        "messages": {"model": "scripted", "messages": question, "max_tokens": 1024},
    }
    loop = ToolLoop(box, protocol, "http://model.test", client=client)
    with loop.stream(
        requests[protocol], scope=f"ticket-{protocol}", context="customer-7"
    ) as events:
        for event in events:
            match event:
                case deltawire.TextDelta(text=text):
                    print(f"  model: {text}")
                case Outcome(name=name, content=content, replayed=replayed):
                    print(f"  {name}: {content}" + (" (from the ledger)" if replayed else ""))


def decide(request: ReceivedRequest) -> Turn:
    """Play the model. It reads the tools' results in Chat's terms, whatever it is asked in."""
    history = deltawire.convert_request(request.body, request.protocol, "chat").body["messages"]
    match [json.loads(entry["content"]) for entry in history if entry["role"] == "tool"]:
        case []:
            return Turn(calls=[("look_up_order", {"order_id": "A-1001"})])
        case [{"status": "damaged", "cents": cents}]:
            return Turn(calls=[("refund", {"order_id": "A-1001", "cents": cents})])
        case [_, {"refund_id": refund_id}]:
            return Turn([f"Your refund is on its way, as {refund_id}."])
    return Turn(["I could not refund this order."])


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(transport=ScriptedModel(default=decide)) as client,
        Toolbox(store=Path(folder, "calls.db"), authorize=owns_the_order) as box,
    ):
        order_id = {"type": "string"}
        box.add(look_up_order, arguments(order_id=order_id), read_only=True)
        box.add(refund, arguments(order_id=order_id, cents={"type": "integer", "minimum": 1}))
        for protocol in PROTOCOLS:
            for title in (protocol, f"{protocol}, retried"):
                print(title)
                run_task(box, protocol, client)
    print(f"6 runs of 3 tasks paid {len(payments)} refunds")


if __name__ == "__main__":
    main()
