"""One task, a lookup and a refund, through all three protocols.

The model is a script behind a loopback server, so this needs no key. Each protocol's task is run
twice, as after a lost reply, and its refund is paid once.
"""

import json
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import deltawire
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


def run_task(box: Toolbox, protocol: deltawire.ProtocolName, base_url: str) -> None:
    question = [{"role": "user", "content": "Order A-1001 arrived broken. Please refund it."}]
    requests: dict[str, Json] = {
        "chat": {"model": "scripted", "messages": question},
        "responses": {"model": "scripted", "input": question},
        "messages": {"model": "scripted", "messages": question, "max_tokens": 1024},
    }
    loop = ToolLoop(box, protocol, base_url)
    with loop.stream(
        requests[protocol], scope=f"ticket-{protocol}", context="customer-7"
    ) as events:
        for event in events:
            match event:
                case deltawire.TextDelta(text=text):
                    print(f"  model: {text}")
                case Outcome(name=name, content=content, replayed=replayed):
                    print(f"  {name}: {content}" + (" (from the ledger)" if replayed else ""))


class ScriptedModel(BaseHTTPRequestHandler):
    """Decides in Chat's terms, and converts to and from the protocol that it is asked in."""

    def do_POST(self) -> None:
        protocol: deltawire.ProtocolName = next(name for name in PROTOCOLS if name in self.path)
        body = self.rfile.read(int(self.headers["content-length"]))
        conversion = deltawire.convert_request(body, protocol, "chat")
        history = conversion.body["messages"]
        results = [json.loads(entry["content"]) for entry in history if entry["role"] == "tool"]
        choice = {"index": 0, "delta": self.decide(results), "finish_reason": "stop"}
        chunk = {"id": uuid.uuid4().hex, "choices": [choice]}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        stream = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        self.wfile.write(conversion.translator().feed(stream.encode()))

    def decide(self, results: list[Json]) -> Json:
        match results:
            case []:
                return self.call("look_up_order", order_id="A-1001")
            case [{"status": "damaged", "cents": cents}]:
                return self.call("refund", order_id="A-1001", cents=cents)
            case [_, {"refund_id": refund_id}]:
                return {"content": f"Your refund is on its way, as {refund_id}."}
        return {"content": "I could not refund this order."}

    def call(self, name: str, **values: object) -> Json:
        function = {"name": name, "arguments": json.dumps(values)}
        return {"tool_calls": [{"index": 0, "id": uuid.uuid4().hex, "function": function}]}

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with (
        tempfile.TemporaryDirectory() as folder,
        Toolbox(store=Path(folder, "calls.db"), authorize=owns_the_order) as box,
    ):
        order_id = {"type": "string"}
        box.add(look_up_order, arguments(order_id=order_id), read_only=True)
        box.add(refund, arguments(order_id=order_id, cents={"type": "integer", "minimum": 1}))
        for protocol in PROTOCOLS:
            for title in (protocol, f"{protocol}, retried"):
                print(title)
                run_task(box, protocol, f"http://127.0.0.1:{server.server_port}")
    print(f"6 runs of 3 tasks paid {len(payments)} refunds")


if __name__ == "__main__":
    main()
