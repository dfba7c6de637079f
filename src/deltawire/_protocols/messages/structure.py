"""The places of a Messages reply that hold ids and labels."""

from deltawire._model.replies.decoder import as_object
from deltawire._model.replies.structure import PlaceMap, Structure, places
from deltawire._protocols.common.structure import SPELLING


def _block(labels: str = "", texts: str = "", media: str = "") -> PlaceMap:
    """The places of a block: those that all blocks have, and the given ones."""
    return places(f"type id tool_use_id caller.type caller.tool_id {labels}", texts, media)


def _result(labels: str = "", texts: str = "", media: str = "") -> PlaceMap:
    """The places of a block that holds a hosted tool's result."""
    return _block(f"content.type content.error_code {labels}", texts, media)


_EXECUTION = _result(
    "content.return_code content.encrypted_stdout content.content.type content.content.file_id",
    "content.stdout content.stderr",
)
_BLOCKS = {
    "thinking": _block("signature", "thinking"),
    "redacted_thinking": _block("data"),
    "server_tool_use": _block("name", "input"),
    "mcp_tool_use": _block("name server_name", "input"),
    "mcp_tool_result": _result(
        "is_error content.source.type content.source.media_type",
        "content.text",
        "content.source.data",
    ),
    "mcp_tool_listing": _block(
        "mcp_server_name tools.name", "tools.description tools.input_schema"
    ),
    "web_search_tool_result": _result(
        "content.encrypted_content", "content.url content.title content.page_age"
    ),
    "web_fetch_tool_result": _result(
        """content.retrieved_at content.content.type content.content.source.type
        content.content.source.media_type""",
        "content.url content.content.title content.content.citations",
        "content.content.source.data",
    ),
    "advisor_tool_result": _result("content.stop_reason content.encrypted_content", "content.text"),
    "code_execution_tool_result": _EXECUTION,
    "bash_code_execution_tool_result": _EXECUTION,
    "text_editor_code_execution_tool_result": _result(
        """content.file_type content.num_lines content.start_line content.total_lines
        content.new_lines content.new_start content.old_lines content.old_start""",
        "content.lines content.error_message content.is_file_update",
        "content.content",
    ),
    "tool_search_tool_result": _result(
        "content.tool_references.type content.tool_references.tool_name", "content.error_message"
    ),
    "container_upload": _block("file_id"),
    "compaction": _block("encrypted_content signature", "content"),
    "fallback": _block("from.model to.model trigger.type trigger.category"),
}

STRUCTURE = Structure(
    response=places(
        """service_tier container.id container.expires_at container.skills.type
        container.skills.skill_id container.skills.version context_management.applied_edits.type
        stop_details.type stop_details.category stop_details.recommended_model
        stop_details.fallback_credit_token stop_details.resumption.type
        stop_details.resumption.token""",
        "stop_sequence provider stop_details.explanation diagnostics input_transformations",
    ),
    usage=places("service_tier inference_geo speed iterations.type iterations.model"),
    annotation=places("type file_id encrypted_index", "cited_text document_title title url source"),
    parts=_BLOCKS,
    other_part=_block(),
    event=places("type index delta.type delta.encrypted_content delta.signature", "delta.content"),
    is_fragment=lambda event: as_object(event.get("delta")).get("type") != "compaction_delta",
    spelling=SPELLING,
)
