"""The request half of the protocol's record."""

from deltawire._model.requests.neutral import Json
from deltawire._model.requests.rules import RequestRules
from deltawire._protocols.common.hosted import offers_hosted_tool, shows_hosted_call
from deltawire._protocols.responses import turns
from deltawire._protocols.responses.chaining import CHAINING
from deltawire._protocols.responses.request_examples import STATE, examples
from deltawire._protocols.responses.request_fitter import ResponsesFitter
from deltawire._protocols.responses.request_reader import ResponsesReader
from deltawire._protocols.responses.request_replay import replayable
from deltawire._protocols.responses.request_state import filter_state, is_state
from deltawire._protocols.responses.request_writer import ResponsesWriter


def _relay_obstacle(body: Json, is_translated: bool) -> str | None:
    if body.get("background") and body.get("stream") is not True:
        return "background needs stream: true, since the gateway relays only finished replies"
    return None


RULES = RequestRules(
    ResponsesReader,
    ResponsesWriter,
    turns,
    ResponsesFitter,
    examples,
    example_state=STATE,
    relay_obstacle=_relay_obstacle,
    chaining=CHAINING,
    filter_state=filter_state,
    replayable=replayable,
    is_state=is_state,
    offers_hosted_tool=offers_hosted_tool,
    shows_hosted_call=shows_hosted_call,
)
