"""Every type that a toolbox accepts has some value with which a model can call the tool."""

from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BeforeValidator, Field, GetPydanticSchema, NaiveDatetime
from pydantic_core import core_schema

from deltawire.tools import Toolbox
from tests.support.gemini import ALL_PROTOCOLS
from tests.support.script import turn

NAIVE_TIME = GetPydanticSchema(lambda *_: core_schema.time_schema(tz_constraint="naive"))
NINE, MORNING = "2027-03-01T09:00:00", datetime(2027, 3, 1, 9)


class Size(Enum):
    SMALL = (1, 2)


def box_for(annotation, **options):
    def take(value: annotation):
        return repr(value)

    box = Toolbox()
    box.add(take, read_only=True, **options)
    return box


def outcome(annotation, given):
    return box_for(annotation).run(turn(("take", {"value": given})), scope="s")[0]


@pytest.mark.parametrize(
    ("annotation", "given", "value"),
    [
        (NaiveDatetime, NINE, MORNING),
        (list[NaiveDatetime] | None, ["2027-03-01T09:00"], [MORNING]),
        (dict[NaiveDatetime, int], {NINE: 1}, {MORNING: 1}),
        (Annotated[NaiveDatetime, Field(gt=datetime(2020, 1, 1))], NINE, MORNING),
        (Annotated[time, NAIVE_TIME], "09:00:00", time(9)),
        (Annotated[timedelta, Field(lt=timedelta(0))], "-PT1H", timedelta(hours=-1)),
        (Annotated[timedelta, Field(le=timedelta(seconds=0.5))], "PT0.5S", timedelta(seconds=0.5)),
        (Annotated[Size, BeforeValidator(tuple)], [1, 2], Size.SMALL),
    ],
)
def test_a_value_reaches_the_tool(annotation, given, value):
    assert outcome(annotation, given).value == repr(value)


@pytest.mark.parametrize("given", [NINE + "Z", "2027-13-01T09:00:00", "soon"])
def test_a_naive_time_is_still_checked(given):
    assert outcome(NaiveDatetime, given).error == "invalid_arguments"


@pytest.mark.parametrize("protocol", ALL_PROTOCOLS)
def test_a_strict_tool_tells_the_model_the_form(protocol):
    assert "[0-9]{4}-" in str(box_for(NaiveDatetime, strict=True).definitions(protocol))


@pytest.mark.parametrize(
    "annotation", [Size, Enum("Day", {"FIRST": date(2027, 1, 1)}), Literal[b"x"], type[int]]
)
def test_a_type_that_no_json_can_give_is_refused(annotation):
    with pytest.raises(TypeError, match="the parameters of take have no JSON Schema"):
        box_for(annotation)
