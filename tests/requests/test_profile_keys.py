"""Each profile key is declared once, and means the same within one protocol as between two."""

from pathlib import Path

import pytest

from deltawire._model.requests.profile import KEYS, keys_table
from deltawire.requests import Profile


def test_the_manual_lists_the_keys_as_they_are_declared():
    manual = (Path(__file__).parents[2] / "docs" / "profiles.md").read_text(encoding="utf-8")
    assert manual.partition("## Keys\n\n")[2] == keys_table()


@pytest.mark.parametrize("name", KEYS)
def test_a_key_takes_its_default_and_rejects_a_wrong_value(name):
    assert KEYS[name].default is None or KEYS[name].rule.fits(KEYS[name].default)
    with pytest.raises(ValueError, match=f"profile key '{name}' must be"):
        Profile(**{name: 0.5})
