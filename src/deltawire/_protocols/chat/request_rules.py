"""The request half of the protocol's record."""

from deltawire._model.losses import Loss
from deltawire._model.replies.decoder import as_object
from deltawire._model.requests.neutral import Json
from deltawire._model.requests.rules import RequestRules
from deltawire._protocols.chat import turns
from deltawire._protocols.chat.request_examples import STATE, examples
from deltawire._protocols.chat.request_fitter import ChatFitter
from deltawire._protocols.chat.request_reader import ChatReader
from deltawire._protocols.chat.request_replay import replayable
from deltawire._protocols.chat.request_state import filter_state, is_state
from deltawire._protocols.chat.request_writer import ChatWriter
from deltawire._protocols.common.hosted import offers_hosted_tool, shows_hosted_call


def _relay_obstacle(body: Json, is_translated: bool) -> Loss | None:
    if is_translated and body.get("functions"):
        return Loss("functions", "legacy_functions", "the reply would hold tool_calls")
    return None


RULES = RequestRules(
    ChatReader,
    ChatWriter,
    turns,
    ChatFitter,
    examples,
    example_state=STATE,
    wants_usage=lambda body: bool(as_object(body.get("stream_options")).get("include_usage")),
    relay_obstacle=_relay_obstacle,
    filter_state=filter_state,
    replayable=replayable,
    is_state=is_state,
    offers_hosted_tool=offers_hosted_tool,
    shows_hosted_call=shows_hosted_call,
)
