"""A typed call is known by the values that its tool would get, however the model spells them."""

import itertools
from dataclasses import InitVar, dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv6Address
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    SecretBytes,
    SecretStr,
    field_serializer,
)

from deltawire.tools import Toolbox
from tests.stored.typed_calls import Bank, Card
from tests.support.script import turn

ID = "0a0b0c0d-0000-4000-8000-00000000000e"
counter = itertools.count()


class Place(BaseModel):
    city: str = "Oslo"


class Mail(BaseModel):
    cc: list[str] = Field(default_factory=list)
    tags: list[str] = Field(default_factory=lambda: ["new"])
    place: Place = Field(default_factory=Place)
    copy_of: list[str] = Field(default_factory=lambda data: data["tags"][:1])
    price: Decimal = 0
    day: date = Field("2027-03-01", validate_default=True)


class Stamped(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    serial: int = Field(default_factory=counter.__next__)
    cc: list[str] = Field(default_factory=list)
    _seen: UUID = PrivateAttr(default_factory=uuid4)


@dataclass
class Job:
    seed: InitVar[int] = 0
    id: UUID = field(default_factory=uuid4)
    steps: list[int] = field(default_factory=list)
    owner: str = Field(default_factory=lambda: "me")

    def __post_init__(self, seed):
        self.state = seed


class Aliased(BaseModel):
    to: str = Field("me", validation_alias=AliasChoices("to", "recipient"))


class Hiding(BaseModel):
    model_config = ConfigDict(extra="allow")
    excluded: int = Field(0, exclude=True, repr=False)
    masked: int = 0

    @field_serializer("masked")
    def mask(self, value):
        return 0


class Size(Enum):
    SMALL, LARGE = 1, 2


class Handle:
    def __init__(self, name):
        self.name = name


def after(kind, function):
    return Annotated[kind, AfterValidator(function)]


# For each type, groups of spellings. Those of a group are one call, and no two groups are.
CASES = {
    "float": (float, [1, 1.0], [0, -0.0], [1.5], [1e300]),
    "int": (int, [2**53, float(2**53)], [2**53 + 1]),
    "any": (Any, [1, 1.0], [True], ["1"], [[1]], [None], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
    "decimal": (
        Decimal,
        [1.5, "1.5", "1.50"],
        [19.9, "19.90"],
        [100, "100.0"],
        [0, "-0.00"],
        *([f"0.{'1' * 40}{digit}"] for digit in "12"),
    ),
    "huge decimal": (after(str, Decimal), ["1e999999999", "10e999999998"], ["1e-999999999"]),
    "datetime": (
        datetime,
        ["2027-03-01T10:00:00Z", "2027-03-01T12:00:00.000+02:00"],
        ["2027-03-01T10:00:00+02:00"],
        ["2027-03-01T10:00:00.000001Z"],
    ),
    "time": (time, ["10:00:00Z", "12:00:00+02:00"], ["23:00:00Z"], ["01:00:00+02:00"]),
    "duration": (timedelta, ["PT1H", "PT60M"], ["P1D", "PT24H"]),
    "uuid": (UUID, [ID, ID.upper()], [ID.replace("e", "f")]),
    "url": (HttpUrl, ["https://a.test", "https://A.test:443/"], ["https://a.test/b"]),
    "address": (IPv6Address, ["::1", "0:0:0:0:0:0:0:1"], ["::2"]),
    "path": (Path, ["a/b", "a//b/"], ["/a/b"]),
    "set": (set[str], [["a", "b"], ["b", "a"]], [["a"]]),
    "sets of sets": (set[frozenset[int]], [[[1, 2], [3]], [[3], [2, 1]]], [[[1], [2, 3]]]),
    "list": (list[str], [["a", "b"]], [["b", "a"]]),
    "number keys": (dict[int, str], [{"1": "a"}, {"01": "a"}], [{"2": "a"}], [{"1": "b"}]),
    "enum": (Size, [1, 1.0], [2]),
    "root": (RootModel[set[int]], [[1, 2], [2, 1]], [[1]]),
    "secret": (SecretStr, ["one"], ["two"]),
    "secret bytes": (list[SecretBytes], [["one"]], [["two"]]),
    "text or number": (str | Decimal, [1.1], ["1.1"]),
    "defaults": (
        Mail,
        [
            {},
            {"cc": []},
            {"tags": ["new"], "place": {}},
            {"place": {"city": "Oslo"}, "copy_of": ["new"]},
            {"price": "0.0", "day": "2027-03-01"},
        ],
        [{"tags": []}],
        [{"place": {"city": "Rome"}}],
    ),
    "fresh values": (Stamped, [{}, {}, {"cc": []}], [{"id": ID}], [{"serial": -1}]),
    "dataclass": (Job, [{}, {"steps": [], "owner": "me"}], [{"id": ID}], [{"seed": 1}]),
    "aliases": (Aliased, [{"to": "a"}, {"recipient": "a"}], [{}, {"recipient": "me"}]),
    "ignored field": (Place, [{}, {"unknown": 1}]),
    "hidden fields": (Hiding, [{}], [{"excluded": 1}], [{"masked": 1}], [{"x": 1}], [{"x": 2}]),
    "union": (
        Card | Bank,
        [{"number": "7"}, {"kind": "card", "number": "7"}],
        [{"kind": "bank", "number": "7"}],
    ),
    "true or one": (int | bool, [1], [True]),
    "normalising validator": (after(str, str.lower), ["Ada", "ADA", "ada"], ["bob"]),
    "scaling validator": (after(int, lambda euros: euros * 100), [1], [100], [10000]),
    "random validator": (after(str, lambda name: f"{name}-{uuid4()}"), ["a", "a"], ["b"]),
    "unknown class": (after(str, Handle), ["a", "a"], ["b"]),
}


def add_tool(box, annotation, **options):
    got = []

    def tool(value):
        got.append(value)
        return len(got)

    tool.__annotations__ = {"value": annotation}
    box.add(tool, **options)
    return got


def run(box, *values, scope="s"):
    return box.run(turn(*(("tool", {"value": value}) for value in values)), scope=scope)


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_equal_values_run_once_and_distinct_ones_each(box, name, order):
    annotation, *groups = CASES[name]
    got = add_tool(box, annotation)
    for _ in range(2):
        for number, group in enumerate(order(groups), 1):
            for spelling in order(group):
                [outcome] = run(box, spelling)
                assert outcome.value == number, (spelling, outcome.message)
    assert len(got) == len(groups)


def test_a_business_key_takes_another_spelling_for_a_replay(box):
    add_tool(box, Decimal, key=lambda arguments, context: "order-7")
    outcomes = [run(box, value, scope=value)[0] for value in ("1.50", "1.5", "2")]
    assert [(o.replayed, o.error) for o in outcomes] == [
        (False, None),
        (True, None),
        (False, "key_conflict"),
    ]


def test_two_spellings_in_one_turn_are_two_identical_calls(box):
    add_tool(box, Decimal)
    assert [outcome.value for outcome in run(box, "5.0", 5)] == [1, 2]
    assert [outcome.value for outcome in run(box, 5, "5.00")] == [1, 2]


@pytest.mark.parametrize("value", [{}, {"day": 1}, {"day": 2}, {"due": "today"}], ids=str)
def test_a_retry_after_midnight_is_the_same_call(box, value):
    today = 1

    class Task(BaseModel):
        day: int = Field(default_factory=lambda: today)
        due: after(str, lambda word: str(today) if word == "today" else word) = ""

    got = add_tool(box, Task)
    run(box, value)
    today = 2
    assert run(box, value)[0].replayed
    assert len(got) == 1


def test_a_denied_call_stores_nothing_and_learns_of_another_spelling(tmp_path):
    verdicts = [False, True, False]
    with Toolbox(tmp_path / "calls.db", authorize=lambda call, _: verdicts.pop(0)) as box:
        add_tool(box, Decimal)
        assert not run(box, "1.50")[0].replayed
        assert not box.ledger._store.lasting("call-digests")
        assert run(box, "1.50")[0].ok
        assert "already run" in run(box, 1.5)[0].message
