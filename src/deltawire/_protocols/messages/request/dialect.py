"""The profile rules for what only Messages has. Most in this file concern thinking.

A model takes one of two forms, and the profile's `thinking` says which:

    "thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}
    "thinking": {"type": "enabled", "budget_tokens": 2048}

A budget must be at least 1024 and below `max_tokens`, and cannot go with a forced call. Each rule
is one function and one row of `DIALECT`, as `_model/requests/fitter.py` describes.
"""

from deltawire._model.requests.fitter import ProfileRule
from deltawire._model.requests.profile import MIN_THINKING_BUDGET
from deltawire._protocols.common.places import Places
from deltawire._protocols.common.plain_rules import join_text_parts
from deltawire._protocols.common.result_rules import bridge_results, move_result_media
from deltawire._protocols.common.schema_rules import describe_format
from deltawire._protocols.messages.request import plain_blocks
from deltawire._protocols.messages.request.writer import default_limit, fitted_budget

EFFORT_FIELD = "output_config.effort"
_DEFAULT_EFFORT = "high"


def drop_unsigned_thinking(places: Places) -> None:
    """Remove the thinking blocks that have no signature, if the profile replays none."""
    if places.profile.reasoning_replay:
        return
    for message in places.messages():
        if message.get("role") != "assistant":
            continue
        blocks = places.objects(message, "content")
        bare = [b for b in blocks if b.get("type") == "thinking" and not b.get("signature")]
        for block in bare:
            places.report.note(places.path(block), "reasoning_dropped", "it has no signature")
        places.remove(message, "content", bare)


def change_thinking_form(places: Places) -> None:
    """Give `thinking` the form that the model takes, or remove it if there is none."""
    profile, kind = places.profile, places.get("thinking.type")
    lacks_off = profile.efforts is not None and "none" not in profile.efforts
    if kind and (profile.thinking == "none" or (kind == "disabled" and lacks_off)):
        _drop_thinking(places, "the profile has no such thinking")
    elif profile.thinking == "adaptive" and kind == "enabled":
        places.note("thinking", "reasoning_setting", "thinking is adaptive")
        places.put("thinking.budget_tokens", None)
        places.put("thinking.type", "adaptive")
    elif profile.thinking == "budget":
        if (effort := places.get(EFFORT_FIELD)) is not None:
            places.note(EFFORT_FIELD, "reasoning_setting", "thinking has a budget")
            places.put(EFFORT_FIELD, None)
        if kind == "adaptive":
            _give_budget(places, profile.thinking_budgets.get(str(effort or _DEFAULT_EFFORT)))


def follow_lowered_limit(places: Places) -> None:
    """Lower the thinking budget too, if the profile's ceiling has lowered the token limit."""
    if "max_tokens" in places.changed_fields:
        _keep_budget_below_limit(places)


def supply_limit(places: Places) -> None:
    """Give a request without a token limit the one that a conversion would."""
    if places.body.get("max_tokens") is None:
        places.body["max_tokens"] = limit = default_limit(places.profile)
        places.note("max_tokens", "default_added", f"max_tokens is {limit}")
        _keep_budget_below_limit(places)


def drop_strict(places: Places) -> None:
    """Remove each tool's `strict`, which a server that cannot enforce it may reject even if false.

    The shared rule `report_strict` has already reported those that were true.
    """
    for tool in places.tools():
        tool.pop("strict", None)


def _give_budget(places: Places, budget: int | None) -> None:
    if budget is None:
        _drop_thinking(places, "the profile gives no budget for it")
    elif places.forces_call():
        _drop_thinking(places, "a forced call rules out a thinking budget")
    else:
        places.note("thinking", "reasoning_setting", f"the budget is {budget}")
        places.put("thinking.type", "enabled")
        places.put("thinking.budget_tokens", budget)
        _keep_budget_below_limit(places)


def _keep_budget_below_limit(places: Places) -> None:
    budget, limit = places.get("thinking.budget_tokens"), places.get("max_tokens")
    if type(budget) is not int or type(limit) is not int or budget < limit:
        return
    if (fitted := fitted_budget(limit)) is None:
        _drop_thinking(places, f"no budget of {MIN_THINKING_BUDGET} fits the token limit")
    else:
        places.note("thinking", "reasoning_setting", f"the budget is lowered to {fitted}")
        places.put("thinking.budget_tokens", fitted)


def _drop_thinking(places: Places, why: str) -> None:
    places.note("thinking", "reasoning_setting", why)
    del places.body["thinking"]
    # An edit that clears thinking is rejected without it.
    if isinstance(edits := places.get("context_management.edits"), list):
        kept = [e for e in edits if not (isinstance(e, dict) and "thinking" in str(e.get("type")))]
        places.put("context_management.edits", kept or None)


DIALECT = (
    ProfileRule("stored_responses", plain_blocks.drop_thread, native_only=True),
    ProfileRule("extended_items", plain_blocks.plain_tools, native_only=True),
    ProfileRule("extended_items", plain_blocks.plain_blocks, native_only=True),
    ProfileRule("tool_choice_none", plain_blocks.withhold_tools),
    ProfileRule("result_media", move_result_media),
    ProfileRule("error_flags", plain_blocks.mark_errors),
    ProfileRule("text_after_results user_after_tool", plain_blocks.separate_results),
    ProfileRule("user_after_tool", bridge_results),
    ProfileRule("json_schema", describe_format),
    ProfileRule("strict_tools", drop_strict),
    ProfileRule("reasoning_replay", drop_unsigned_thinking, native_only=True),
    ProfileRule("thinking thinking_budgets efforts", change_thinking_form, native_only=True),
    ProfileRule("max_output_tokens", follow_lowered_limit),
    ProfileRule("loose_forms", supply_limit, native_only=True),
    ProfileRule("text_parts", join_text_parts),
)
