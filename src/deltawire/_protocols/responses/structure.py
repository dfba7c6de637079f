"""The places of a Responses reply that hold ids and labels, and the items that are calls."""

from deltawire._base.enums import Json
from deltawire._core import Part, ToolCall, loads
from deltawire._model.replies.decoder import as_object
from deltawire._model.replies.structure import PlaceMap, Structure, places
from deltawire._protocols.common.bookkeeping import PADDING, RESPONSES_ADDRESS, RESPONSES_RESPONSE
from deltawire._protocols.common.structure import SPELLING
from deltawire._protocols.responses.encode.reply import FORMAT

_LOCAL_CALLS = ("local_shell_call", "apply_patch_call", "computer_call")


def _is_run_by_client(item: Json) -> bool:
    """Whether an item is a command that the client carries out just as it stands."""
    if item.get("type") == "shell_call":
        return as_object(item.get("environment")).get("type") in (None, "local")
    return item.get("type") in _LOCAL_CALLS or item.get("execution") == "client"


def _has_run(item: Json) -> bool:
    """Whether an item with a call id is known to be one that the server runs by itself."""
    if item.get("type") == "shell_call":
        return as_object(item.get("environment")).get("type") == "container_reference"
    return item.get("type") == "program" or item.get("execution") == "server"


def _as_call(part: Part) -> ToolCall | None:
    """The call that filters judge for a native item, or None if it asks nothing of the client.

    A request for approval is the call that it names. Any other item is named by its type.
    """
    item = as_object(part.native)
    if item.get("type") == "mcp_approval_request":
        return ToolCall(
            str(item.get("id")),
            str(item.get("name")),
            _parsed(item.get("arguments")),
            namespace=str(item.get("server_label") or "") or None,
            index=part.index,
            native=item,
        )
    if not FORMAT.is_native_call(item) or _has_run(item):
        return None
    call_id = str(item.get("call_id") or item.get("id"))
    return ToolCall(call_id, str(item.get("type")), item, index=part.index, native=item)


def _parsed(arguments: object) -> Json | None:
    """The arguments of a request for approval, or None if they are no JSON object."""
    try:
        value = loads(arguments) if arguments and isinstance(arguments, str) else arguments or {}
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _item(labels: str = "", texts: str = "", media: str = "") -> PlaceMap:
    """The places of an item: those that all items have, and the given ones."""
    shared = "type id call_id status caller.type caller.caller_id created_by"
    return places(f"{shared} {labels}", texts, media)


_TOOLS = _item("execution role tools.type tools.name", "tools.description tools.parameters")
_ITEMS = {
    "message": _item(
        """role phase content.type content.annotations.type content.annotations.file_id
        content.annotations.container_id""",
        "content.text content.refusal content.logprobs",
    ),
    "reasoning": _item(
        "format signature encrypted_content summary.type content.type", "summary.text content.text"
    ),
    "compaction": _item("encrypted_content"),
    "web_search_call": _item(
        "action.type action.sources.type results.type",
        "action.query action.queries action.url action.pattern action.sources.url",
    ),
    "file_search_call": _item(
        "results.file_id results.score",
        "queries results.filename results.text results.attributes",
    ),
    "code_interpreter_call": _item("container_id outputs.type", "code outputs.logs", "outputs.url"),
    "image_generation_call": _item(
        "action background output_format quality size", "revised_prompt", "result"
    ),
    "mcp_call": _item(
        "name server_label approval_request_id error.type error.code",
        "arguments output error.message",
    ),
    "mcp_approval_request": _item("name server_label", "arguments"),
    "mcp_list_tools": _item(
        "server_label tools.name", "error tools.description tools.input_schema tools.annotations"
    ),
    "shell_call": _item(
        "environment.type environment.container_id action.timeout_ms action.max_output_length",
        "action.commands",
    ),
    "shell_call_output": _item(
        "max_output_length output.outcome.type output.outcome.exit_code",
        "output.stdout output.stderr",
    ),
    "tool_search_call": _item("execution", "arguments"),
    "tool_search_output": _TOOLS,
    "additional_tools": _TOOLS,
    "program": _item("fingerprint", "code"),
    "program_output": _item(texts="result"),
    "computer_call_output": _item("output.type output.file_id", media="output.image_url"),
    "video_read_call_output": _item(
        "execution", media="output.audio.audio_url output.frames.image_url"
    ),
}

STRUCTURE = Structure(
    response=places(
        """object status service_tier truncation previous_response_id conversation.id prompt.id
        prompt_cache_retention incomplete_details.reason error.code error.type reasoning.effort
        reasoning.summary text.verbosity text.format.type tools.type tools.name""",
        " ".join((*RESPONSES_RESPONSE, "error.message", "moderation", "content_filters")),
    ),
    annotation=places("type file_id container_id", "url title filename start_index end_index"),
    parts=_ITEMS,
    other_part=_item(),
    event=places(
        " ".join(("type", "partial_image_index", *PADDING, *RESPONSES_ADDRESS)),
        "delta arguments code command diff output",
        "partial_image_b64",
    ),
    is_fragment=lambda event: "delta" in event,
    as_call=_as_call,
    is_run_by_client=_is_run_by_client,
    spelling=SPELLING,
)
