"""The manual's tables of settings say what the dataclasses declare, and the flags are real."""

import argparse
import re
from dataclasses import fields

import pytest

from deltawire import Limits
from deltawire._base.settings import settings_of
from deltawire.cli import serve
from deltawire.gateway import Config, Route, Upstream
from tests.support import ROOT

HEADINGS = {Config: "Top-level key", Route: "Key of a route", Upstream: "Key of an upstream"}
# The TOML reader turns these keys into other settings.
ONLY_IN_FILES = {Config: {"clients", "client_keys_env"}, Route: {"allow"}, Upstream: set()}


def rows(kind):
    """Each row of the tables for one class, as its key and its plain cells by column."""
    manual = "\n".join(
        (ROOT / "docs" / f"{page}.md").read_text("utf-8") for page in ("gateway", "routing")
    )
    plain = re.sub(r"\[([^][]+)\]\([^)]+\)", r"\1", manual).replace("`", "")
    for table in re.findall(rf"^\| {HEADINGS[kind]} \|.*\n(?:\|.*\n)+", plain, re.MULTILINE):
        head, _, *body = ([c.strip() for c in row.split("|")[1:-1]] for row in table.splitlines())
        yield from ((row[0], dict(zip(head, row, strict=True))) for row in body)


def flags():
    parser = argparse.ArgumentParser()
    serve.configure(parser)
    return {action.dest: action for action in parser._actions if action.dest != "help"}


@pytest.mark.parametrize("kind", HEADINGS)
def test_every_field_is_declared_and_the_manual_has_each_key_of_a_file(kind):
    declared = settings_of(kind)
    assert list(declared) == [field.name for field in fields(kind)]
    in_files = {name for name, each in declared.items() if each.in_file}
    assert {key for key, _ in rows(kind) if key} == in_files | ONLY_IN_FILES[kind]


@pytest.mark.parametrize("kind", HEADINGS)
def test_each_row_has_the_declared_meaning_default_and_flag(kind):
    for key, cells in rows(kind):
        if (declared := settings_of(kind).get(key)) is None:
            continue
        assert cells["Meaning"].startswith(declared.help), key
        if "Default" in cells and not declared.is_required and key != "limits":
            assert cells["Default"] == declared.shown_default(), key
        if kind is Config and key != "limits":
            flag = "" if declared.flag is None else flags()[key].option_strings[0]
            assert cells.get("Flag", flag) == flag, key


def test_the_manual_names_exactly_the_flags_that_there_are():
    cells = " ".join(cells.get("Flag", "") for kind in HEADINGS for _, cells in rows(kind))
    limits = {flags()[field.name].option_strings[0] for field in fields(Limits)}
    real = {option for action in flags().values() for option in action.option_strings}
    assert {*re.findall(r"--[a-z-]+", cells), "--config", *limits} == real
