"""The table of loss codes agrees with their type and with `allow=`."""

from typing import get_args

import pytest

from deltawire import LossCode, convert_request
from deltawire._base.losses import LOSS_RULES


def test_the_type_names_the_tables_codes():
    assert sorted(get_args(LossCode)) == sorted(LOSS_RULES)


def test_allow_takes_just_the_codes_of_requests():
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    for code, rule in LOSS_RULES.items():
        if "request" in rule.stages:
            assert convert_request(request, "chat", "chat", allow=[code]).body == request
        else:
            assert rule.if_allowed is None
            with pytest.raises(ValueError, match=f"unknown loss code '{code}'.*hosted_tool"):
                convert_request(request, "chat", "chat", allow=[code])
