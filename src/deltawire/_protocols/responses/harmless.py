"""What OpenAI defines for Responses and the decoder need not judge, each group with its reason.

Nothing here can bear on whether a turn is whole or a call may run. Only `tests/vendors` imports
this file, so a name that is listed is still kept, or reported as a loss, like any unknown one.
A name of the form `type.field` holds for that type of event or item alone.
"""

_PROGRESS = {
    "code_interpreter_call": ("in_progress", "interpreting", "completed"),
    "code_interpreter_call_code": ("delta", "done"),
    "compaction": ("compacting",),
    "file_search_call": ("in_progress", "searching", "completed"),
    "image_generation_call": ("in_progress", "generating", "partial_image", "completed"),
    "mcp_call": ("in_progress", "completed", "failed"),
    "mcp_call_arguments": ("delta", "done"),
    "mcp_list_tools": ("in_progress", "completed", "failed"),
    "shell_call_command": ("added", "delta", "done"),
    "shell_call_output_content": ("delta", "done"),
    "web_search_call": ("in_progress", "searching", "completed"),
}

HARMLESS = {
    # The progress of a native item. Its done event restates all of it, and that form is judged.
    "event": tuple(f"response.{of}.{step}" for of, steps in _PROGRESS.items() for step in steps),
    "event field": (
        # Which of several agents wrote the event. The response has one ending for them all.
        "agent",
        # A summary of the reasoning was interrupted. It is neither the answer nor a call, and if
        # the reasoning itself was cut, its item or the response says so.
        "response.reasoning_summary_part.done.status",
    ),
    "item": (
        # Work that only the server does. A program's calls to the client are items of their own,
        # and so is a request to approve an MCP call.
        *("code_interpreter_call", "file_search_call", "image_generation_call", "web_search_call"),
        *("mcp_call", "mcp_list_tools", "program"),
        # Answers to calls, which leave nothing to run.
        *("function_call_output", "custom_tool_call_output", "computer_call_output"),
        *("shell_call_output", "local_shell_call_output", "apply_patch_call_output"),
        *("clock_call_output", "multi_agent_call_output", "program_output", "tool_search_output"),
        *("video_metadata_call_output", "video_read_call_output", "mcp_approval_response"),
        # Context that the server has added for the model. A deadline that passes is a stop word.
        *("additional_tools", "agent_message", "compaction", "configuration_update"),
        *("current_time_reminder", "reasoning_deadline"),
    ),
    # How the server's own tool fared, or an earlier call. That is for the model to read, and the
    # response's status says whether the turn then reached its end.
    "listed item status": (
        *("in_progress", "searching", "interpreting", "generating", "calling"),
        *("incomplete", "failed"),
    ),
    "listed item field": (
        # Who made the item, for whom, and under which approval.
        *("agent", "author", "recipient", "caller", "created_by"),
        *("approval_request_id", "approve", "acknowledged_safety_checks"),
        # What a tool was asked.
        *("name", "namespace", "server_label", "action", "arguments", "queries", "code"),
        *("container_id", "fingerprint", "max_output_length"),
        *("background", "output_format", "quality", "size", "revised_prompt"),
        # What it answered. A tool's error is for the model to read, and the turn goes on.
        *("output", "outputs", "result", "results", "error", "svg_usage"),
        # The added context itself.
        *("content", "tools", "reasoning", "text", "current_time", "deadline", "reason"),
    ),
    # Some servers never update the status that an item opened with, so the response's decides.
    "item status": ("message.in_progress", "reasoning.in_progress"),
    "item field": (
        # Who made the item. The client has to answer a call whoever made it.
        *("agent", "caller", "created_by"),
        # The model need not wait for this call's result. The call is complete all the same.
        *("function_call.async", "custom_tool_call.async"),
        # The particulars of a call that the tool loop never runs. The item reaches the client
        # whole, and a cut withdraws it whole.
        *("apply_patch_call.operation", "local_shell_call.action", "tool_search_call.arguments"),
        *("computer_call.action", "computer_call.actions", "computer_call.pending_safety_checks"),
        *("shell_call.action", "shell_call.environment"),
        *("multi_agent_call.action", "multi_agent_call.arguments"),
        *(f"mcp_approval_request.{name}" for name in ("name", "arguments", "server_label")),
        *("video_metadata_call.file_id", "video_metadata_call.video_id"),
        *(f"video_read_call.{name}" for name in ("file_id", "video_id", "compression", "frames")),
        *(f"video_read_call.{name}" for name in ("modalities", "start_seconds", "end_seconds")),
    ),
    "response field": (
        # The request's settings, what the server withheld of its input, and why its cache missed.
        *("access_programs", "image", "input_transformations", "prompt_cache_diagnostics"),
        # Scores that the caller asked for. They have no field that says a reply was blocked, and
        # `flagged` also comes where the caller only wants scores, so the stop word decides.
        "moderation",
        # Counts for the bill.
        "tool_usage",
    ),
}
