"""Each field of a class of settings is declared as one, so that flags and the reference have it."""

import argparse
from dataclasses import fields

import pytest

from deltawire import Limits
from deltawire._base.settings import settings_of
from deltawire.cli import serve
from deltawire.gateway import Allowance, Config, Route, Upstream


@pytest.mark.parametrize("kind", [Config, Route, Upstream, Allowance, Limits])
def test_every_field_is_declared_with_its_help(kind):
    declared = settings_of(kind)
    assert list(declared) == [field.name for field in fields(kind) if field.name[0] != "_"]
    assert [name for name, each in declared.items() if not each.help[:1].isupper()] == []


@pytest.mark.parametrize("kind", [Config, Limits])
def test_just_the_settings_that_declare_a_flag_have_one(kind):
    parser = argparse.ArgumentParser()
    serve.configure(parser)
    flags, declared = {action.dest for action in parser._actions}, settings_of(kind)
    with_flag = {name for name, each in declared.items() if each.flag is not None}
    assert flags & set(declared) == with_flag
