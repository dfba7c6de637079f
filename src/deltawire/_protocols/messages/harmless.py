"""What Anthropic defines for Messages and the decoder need not judge, each group with its reason.

Nothing here can bear on whether a turn is whole or a call may run. Only `tests/vendors` imports
this file, so a name that is listed is still kept, or reported as a loss, like any unknown one.
A name of the form `type.field` holds for that type of event or block alone.
"""

HARMLESS = {
    "block": (
        # Tools that the server runs, and their results. If it has yet to finish one, the stop
        # reason is `pause_turn`.
        *("server_tool_use", "mcp_tool_use", "mcp_tool_result", "advisor_tool_result"),
        *("web_search_tool_result", "web_fetch_tool_result", "tool_search_tool_result"),
        *("code_execution_tool_result", "bash_code_execution_tool_result"),
        "text_editor_code_execution_tool_result",
        # Context that the server has added for the model. It asks nothing of the client.
        *("compaction", "container_upload", "mcp_tool_listing"),
    ),
    "listed block field": (
        # What the server's tool was asked, by whom, and what it answered. A tool's error is for
        # the model to read, and the turn goes on.
        *("id", "name", "server_name", "input", "caller", "tool_use_id", "content", "is_error"),
        # The added context itself.
        *("encrypted_content", "signature", "tool_changes", "file_id", "mcp_server_name", "tools"),
    ),
    "block field": (
        # Which models changed places, and why. The block revokes earlier calls whatever these say.
        *("fallback.from", "fallback.to", "fallback.trigger"),
        # Opaque state, which returns as it came.
        "redacted_thinking.data",
    ),
    "call field": (
        # Whether the model or its hosted code made the call. The client runs it in either case.
        "caller",
    ),
    "event field": (
        # The client of a resumed reply has seen this delta before. It is still part of its block.
        "content_block_delta.replayed",
        # What the server did to the request before the model read it.
        "message_delta.input_transformations",
    ),
    "message field": (
        # What the server did to the request, and why its cache missed.
        *("context_management", "input_transformations", "diagnostics"),
        # Details of a stop whose meaning `stop_reason` has already given.
        *("stop_details", "stop_sequence"),
        # Where hosted code ran.
        "container",
    ),
}
