"""The quirks: the ways in which servers bend the protocols, and that the decoders read anyway.

A decoder reports one with `stream.quirk(name)`. To add one, give it a row here and run
`make reference`. A test fails while the decoders and this table differ.
"""

QUIRKS = {
    # A call's arguments. Plain concatenation wins whenever it gives valid JSON.
    "arguments_placeholder": "It sent `{}` before the real arguments, which replace that.",
    "arguments_cumulative": (
        "Each fragment repeated all the arguments so far. A fragment that may be such a repetition "
        "is held back until that is clear."
    ),
    "arguments_resent": "It sent the whole arguments twice. They count once.",
    "arguments_as_object": "The arguments came parsed, and not as JSON text.",
    "arguments_null": "The arguments were `null`, which is read as an empty object.",
    "input_in_block_start": "A Messages call had its arguments in its start event.",
    # Which call a fragment belongs to.
    "call_id_missing": (
        "A call had no id. One is derived from the response's id and the call's position, so equal "
        "bytes give equal ids."
    ),
    "call_id_reused": "Two different calls had one id. The later gets a derived one.",
    "call_repeated": (
        "The same id, name and arguments came twice. That is one call, and the copy stays in "
        "`parts` with `duplicate` set."
    ),
    "call_id_late": "A call's id came after its first fragment.",
    "call_id_changes": "A call's id changed between its fragments. The first id stands.",
    "call_name_split": "A call's name came in pieces, which are joined.",
    "call_index_missing": (
        "A call's fragment had no index. A new id with a name opens a call, and a bare fragment "
        "continues the last."
    ),
    "call_index_reused": "A new call had an earlier call's index. It is a call of its own.",
    "call_index_drifts": "A call's index changed between its fragments. It stays one call.",
    "legacy_function_call": "It used Chat's `function_call`, which becomes an ordinary call.",
    # Text.
    "content_as_parts": "Chat content came as a list of parts, and not as a string.",
    "content_as_json": "Content came parsed, as a number or an object. Its JSON is the text.",
    "message_restated": "A whole Chat message followed the deltas. Only what is new is added.",
    "think_tags": (
        "A Chat answer opened with `<think>`, `<thought>`, `<reasoning>`, `<seed:think>`, "
        "`<mm:think>`, `[THINK]` or `◁think▷`, after at most 32 blanks. All up to the closing tag, "
        "or to the end if none comes, is reasoning. Only those two tags are taken out, and text "
        "never becomes a call. `think_tags=False` leaves the block in the text."
    ),
    "text_differs_in_done": (
        "The final text contradicted the deltas. What was streamed stands, and the difference is "
        "reported as a `conflicting_text` loss."
    ),
    "split_surrogate_pair": "One character was split between two deltas. The halves are joined.",
    # The end of a reply.
    "content_after_finish": "More content followed the finish reason. It is kept.",
    "stop_with_tool_calls": "The finish reason was `stop` although the model had made a call.",
    "done_missing": "A Chat stream had its finish reason, but no `[DONE]`.",
    "finish_reason_missing": "A Chat or Gemini reply that counts as whole had no finish reason.",
    "stop_reason_missing": "A Messages or Responses reply that counts as whole had no stop reason.",
    "limit_unstated": "It called a reply finished that had met its token limit. That is a cut.",
    "usage_inside_choice": "The token counts were inside a Chat choice.",
    "bytes_after_end": "Bytes followed the end of the stream, and were ignored.",
    # The blocks of Messages.
    "block_start_missing": "A delta came for a Messages block that had not been opened.",
    "block_stop_missing": "A Messages block was never closed.",
    "block_index_reused": "A new Messages block had an earlier block's index.",
    "block_incomplete": "It marked a Messages block as incomplete. That is no part of the answer.",
    "hosted_input_invalid": "The input of a tool that the provider runs was not valid JSON.",
    "signature_after_block": (
        "A signature came after the end of its thinking block, and becomes a part of its own."
    ),
    # The items of Responses.
    "item_added_missing": "An event came for a Responses item that had not been announced.",
    "item_done_missing": "A Responses item was never closed.",
    "item_done_repeated": "A Responses item was closed twice. It counts once.",
    "item_id_changes": "A Responses item's id changed between its events. It stays one item.",
    "item_only_in_snapshot": "A Responses item came only in the final response. It is added.",
    "state_only_in_snapshot": "Encrypted reasoning came only in the final response. It is kept.",
    "text_outside_output": "A response had text or reasoning in a top-level field, not in an item.",
    "reasoning_outside_output": (
        "A response counted its reasoning tokens beside the output, so they are added to it."
    ),
    # Framing.
    "field_padded": "A byte order mark or blanks stood before `data:` or `event:`. It is read.",
    "json_body": "A whole JSON response came in place of events.",
    "response_in_frame": "A whole response came as the data of one event.",
    "error_as_sse_field": "An error came on a line such as `error:`. It fails the stream.",
    "error_outside_frame": "An error came as bare JSON between events. It fails the stream.",
    "unknown_sse_field": "It wrote a line that server-sent events do not define.",
}
