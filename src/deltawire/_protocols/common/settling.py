"""What OpenAI's and Anthropic's protocols declare alike for the reuse of conversions.

A profile rule is *local* if all of these hold. `_model/requests/settling.py` says what a cycle is.

- What it does to an entry depends only on that entry's cycle and the two beside it, on the opening
  of the history, and on top-level fields other than `FREE_FIELDS`.
- What it does anywhere else does not depend on the ordinary entries in the middle.
- It reports once for each entry that it changes, and not once for the request.

Joining neighbours is local, and so is marking the last message. Keeping the last twenty images is
not. A rule that is in neither list below turns reuse off for the profiles that call for it, and
fails a test in tests/requests/test_conversion_cache.py.
"""

import re
from typing import Any

LOCAL_RULES = frozenset(
    """
    add_fields bridge_results change_thinking_form describe_format describe_json_mode
    describe_keywords describe_schema drop_attribution drop_breakpoints drop_empty_values
    drop_fields drop_handles drop_hosted_tools drop_keywords drop_message_fields drop_reasoning_text
    drop_sampling drop_thinking_parts drop_thread drop_unsigned_thinking fit_reasoning
    follow_lowered_limit free_tools inline_references join_neighbours join_prefills join_text_parts
    keep_one_instruction lower_limit mark_errors mark_prefill move_result_media order_results
    plain_blocks plain_items plain_tools raise_limit rename_developer rename_fields rename_ids
    rename_limit replace_media replay_reasoning report_strict respell_files separate_results
    sign_calls simplify_choice spell_out_booleans spell_out_schemas spell_silence stop_thinking
    drop_strict switch_thinking withhold_tools wrap_broken_arguments close_prefill demote_prompt
    spell_json_mode drop_paths list_input repair_schemas state_types supply_limit flatten_functions
    wrap_results state_roles state_values flatten_roots simplify_schemas
    """.split()  # noqa: SIM905 (a list of so many strings would fill a page)
)
FAR_RULES = frozenset(
    [
        *("drop_earlier_reasoning", "pair_calls", "rename_tools", "replace_surrogates"),
        *("merge_tools", "separate_ids", "open_history", "tell_undefined_calls", "relabel_images"),
        *("shorten_descriptions", "supply_fields", "lower_instructions"),
    ]
)

# Agents change the first few with each request: Claude Code's prompt opens with a checksum, and
# Codex numbers its turns. The tools count only through their names, which are compared apart.
FREE_FIELDS = frozenset(
    [
        *("system", "instructions", "metadata", "client_metadata", "tools", "tool_choice"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "stream", "stream_options"),
        *("temperature", "top_p", "seed", "user", "safety_identifier", "diagnostics"),
    ]
)

# A picture or a PDF, as a `data:` URL or as bare base64 that begins with its format's signature.
opens_media = re.compile(
    rb'[{,]\s*"(?:data|url|image_url|file_data)"\s*:\s*"'
    rb"(?:data:(?:image/\w+|application/pdf);base64,)?(?:/9j/|iVBORw0KGg|R0lGOD|UklGR|JVBERi)"
).search

# The fields of a cache breakpoint, which its client will move.
MARKS = frozenset(["cache_control", "prompt_cache_breakpoint"])


def are_plain(parts: Any, types: frozenset[str]) -> bool:
    """Return whether some content parts all have one of these types, and no cache breakpoint."""
    for part in parts:  # noqa: SIM110 (a generator costs more than the one part that is usual)
        if part["type"] not in types or not MARKS.isdisjoint(part):
            return False
    return True
