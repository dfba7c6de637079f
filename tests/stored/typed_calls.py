"""Typed calls whose keys are easily changed by mistake, for the ledger of each release."""

import json
from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field, SecretStr

import deltawire
from deltawire.tools import Toolbox


class Card(BaseModel):
    kind: Literal["card"] = "card"
    number: str


class Bank(BaseModel):
    kind: Literal["bank"] = "bank"
    number: str


class Order(BaseModel):
    amount: Decimal
    by: Card | Bank | None = None
    due: datetime | None = None
    notes: list[str] = Field(default_factory=list)
    pin: SecretStr | None = None
    tags: set[str] = set()


# Each scope's one turn, as a tool's name and an order for each call.
TURNS = {
    "plain": [("pay", {"amount": 5})],
    "defaults": [("pay", {"amount": 5, "due": None, "notes": []})],
    "decimal": [("pay", {"amount": "19.90", "pin": "1234"})],
    "zone and set": [("pay", {"amount": 5, "due": "2027-03-01T12:00:00+02:00", "tags": [*"ba"]})],
    "union": [("pay", {"amount": 5, "by": {"kind": "bank", "number": "7"}})],
    "two spellings": [("pay", {"amount": "5.0"}), ("pay", {"amount": 5}), ("pay", {"amount": 5})],
    "business key": [("pay_once", {"amount": "5.00", "notes": []})],
    "in doubt": [("crash", {"amount": "5.00"})],
}


def toolbox(path, paid):
    def pay(order: Order):
        paid.append(order)
        return len(paid)

    def crash(order: Order):
        paid.append(order)
        raise KeyboardInterrupt

    box = Toolbox(path)
    box.add(pay)
    box.add(pay, name="pay_once", key=lambda arguments, context: "order-7")
    box.add(crash, timeout=None)
    return box


def turn(calls):
    blocks = [
        {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": {"order": order}}
        for n, (name, order) in enumerate(calls)
    ]
    reply = {"type": "message", "stop_reason": "tool_use", "content": blocks}
    return deltawire.collect(json.dumps(reply).encode())
