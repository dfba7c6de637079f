"""The request half of the protocol's record."""

from deltawire._model.requests.rules import Capabilities, RequestRules
from deltawire._protocols.common.hosted import offers_hosted_tool, shows_hosted_call
from deltawire._protocols.messages import turns
from deltawire._protocols.messages.request_reader import MessagesReader
from deltawire._protocols.messages.request_state import filter_state, is_state
from deltawire._protocols.messages.request_writer import MessagesWriter

RULES = RequestRules(
    MessagesReader,
    MessagesWriter,
    turns,
    Capabilities(
        absent="audio developer_message allowed_tools freeform_tool tool_namespace json_object "
        "additional_tools client_tool_search seed multiple_choices metadata",
        lossy_from="error_result expired_turn_instruction assistant_prefill deferred_tool "
        "json_schema thinking_budget",
        unsupported_from="file_id",
        lossy_to="developer_message allowed_tools freeform_tool json_schema temperature metadata",
        unsupported_to="file_id json_object",
    ),
    filter_state=filter_state,
    is_state=is_state,
    offers_hosted_tool=offers_hosted_tool,
    shows_hosted_call=shows_hosted_call,
)
