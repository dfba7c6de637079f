"""The request half of the protocol's record."""

from deltawire._model.requests.rules import RequestRules
from deltawire._protocols.common.hosted import offers_hosted_tool, shows_hosted_call
from deltawire._protocols.messages import turns
from deltawire._protocols.messages.request_examples import STATE, examples
from deltawire._protocols.messages.request_fitter import MessagesFitter
from deltawire._protocols.messages.request_reader import MessagesReader
from deltawire._protocols.messages.request_replay import replayable
from deltawire._protocols.messages.request_state import filter_state, is_state
from deltawire._protocols.messages.request_writer import MessagesWriter

RULES = RequestRules(
    MessagesReader,
    MessagesWriter,
    turns,
    MessagesFitter,
    examples,
    example_state=STATE,
    filter_state=filter_state,
    replayable=replayable,
    is_state=is_state,
    offers_hosted_tool=offers_hosted_tool,
    shows_hosted_call=shows_hosted_call,
)
