"""What the SDKs define as unfinished, or as for the client to run, is treated so."""

import pytest

from deltawire._model.requests.rules import CallAnswer
from deltawire._protocols.messages.request.turns import follow
from deltawire.tools import Toolbox
from tests import support
from tests.vendors.handling import AT_LIMIT, CALL, TOOL_USE, outcome, response_of

WITHOUT_CALL_ID = [
    {"type": "mcp_approval_request", "id": "a1", "name": "rm", "arguments": "{}"},
    {"type": "tool_search_call", "id": "s1", "call_id": None, "execution": "client"},
]
FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
TEXT = {"type": "message", "id": "m1", "content": [{"type": "output_text", "text": "Half a"}]}
THOUGHT = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "So"}]}
MEMBER = TOOL_USE | {"toolset_name": "browser"}


@pytest.mark.parametrize("item", WITHOUT_CALL_ID, ids=lambda item: item["type"])
@pytest.mark.parametrize(("ending", "stands"), [({}, True), (AT_LIMIT, False), (FILTERED, False)])
def test_a_request_to_the_client_with_no_call_id_needs_a_whole_turn(item, ending, stands):
    data = response_of(item, **ending)
    shown, _ = support.translate("responses", "responses", data)
    for reply in (data, shown):
        assert outcome("responses", reply)[3] == [item["type"]] * stands


@pytest.mark.parametrize("item", [TEXT, THOUGHT], ids=lambda item: item["type"])
@pytest.mark.parametrize("keep_text", [True, False])
def test_a_completed_response_whose_last_item_is_incomplete_is_not_whole(item, keep_text):
    cut = item | {"status": "incomplete"}
    whole_body = support.sse({"object": "response", "status": "completed", "output": [CALL, cut]})
    empty_snapshot = support.responses(*support.item(0, CALL), *support.item(1, cut))
    for data in (response_of(CALL, cut), whole_body, empty_snapshot):
        result = support.decode("responses", data, keep_text=keep_text)[1]
        assert (result.stop_reason, list(result.tool_calls)) == ("other", [])


def test_a_turn_that_went_on_after_an_incomplete_message_is_whole():
    result = support.decode("responses", response_of(TEXT | {"status": "incomplete"}, CALL))[1]
    assert (result.stop_reason, len(result.tool_calls)) == ("tool_calls", 1)


def test_a_member_of_a_toolset_does_not_run_the_tool_of_the_same_name():
    box, runs = Toolbox(), []

    def run() -> str:
        """Count a run."""
        runs.append(1)
        return "ran"

    box.add(run, read_only=True)
    for block, expected in ((MEMBER, []), (TOOL_USE, [1])):
        data = support.messages(*support.block(0, block), stop="tool_use")
        box.run(support.decode("messages", data)[1], scope="s")
        assert runs == expected


def test_a_member_keeps_its_toolset_within_the_protocol():
    data = support.messages(*support.block(0, MEMBER), stop="tool_use")
    shown, translator = support.translate("messages", "messages", data)
    assert outcome("messages", shown)[2] == [("c1", "run", "browser", "{}")]
    assert not translator.losses


def test_the_result_of_a_member_names_its_toolset():
    request = follow({}, {"content": [MEMBER]}, [CallAnswer("c1", "no", True, False)], False)
    assert request["messages"][-1]["content"][0]["toolset_name"] == "browser"
