"""The table of profile rules that Chat, Responses and Messages share, and a function for each row.

To add a rule, write a function that edits a body through its `Places` and reports the change, and
give it a row in `RULES`, at the end. A rule for a field that only one protocol has goes in that
protocol's `DIALECT` instead. `_model/requests/fitter.py` chooses the rows to run.

A writer reads a key only where it has to choose between forms, since the form that it did not write
could not be had from the body afterwards:

    freeform_tools, max_tools, default_max_tokens   what is written at all
    cache_field, auto_cache                         the form of a cache breakpoint
    reasoning_replay, reasoning_field               whether and where reasoning text is written
    thinking_field, and for Messages the thinking   an effort, a budget or neither
      keys and efforts
    mid_conversation_system, for Messages           a system message must wait for the user's turn
                                                    to end, while user text keeps its place
    images, image_urls, files, audio, file_part     a part or a text: media that becomes a text is
                                                    not moved, named or found to be unsupported
    the id keys                                     the reply needs the way back to the client's ids

The rules for those keys are `native_only`, and call the same functions as the writers. A writer
also lets through the `sampling` fields that a server adds to the vendor's, and does not hold
`rejected_keywords` against a strict schema. tests/requests/test_profile_keys.py checks that each
key has the same effect on both routes.
"""

from deltawire._base.enums import Json
from deltawire._model.requests.fitter import BASIC_RULES, ProfileRule
from deltawire._model.requests.media import stand_in
from deltawire._model.requests.neutral import Instruction, Media
from deltawire._model.requests.policy import CACHE_FIELDS, LossReport
from deltawire._model.requests.writer import RequestWriter, nearest_effort
from deltawire._protocols.common import (
    duplicates,
    explicit_forms,
    plain_rules,
    required_fields,
    schema_rules,
)
from deltawire._protocols.common.places import Places, cache_marks, is_text, tool_name
from deltawire._protocols.common.renaming import rename_tools
from deltawire._protocols.common.schema_rules import spell_out_schemas

# Claude Code opens its prompt with this line, whose tail changes from request to request.
ATTRIBUTION = "x-anthropic-billing-header:"


# The history.


def order_results(places: Places) -> None:
    """Put results in the order of their calls. Its row has no key, since that is the default."""
    if _may_be_unordered(places) and places.profile.orders_results():
        places.order_results()


def _may_be_unordered(places: Places) -> bool:
    """False if a quick look shows that the results are in the order of their calls."""
    try:
        calls, results = places.listed_ids(places.body[places.history_field])
    except (KeyError, TypeError):
        return True
    return calls != results


def drop_breakpoints(places: Places) -> None:
    """Remove the cache breakpoints that the server has no field for."""
    profile = places.profile
    has_none = profile.cache_field == "none"
    keys = CACHE_FIELDS if has_none else [k for k in CACHE_FIELDS if k in profile.rejected_fields]
    if not keys:
        return
    tools = places.objects(places.body, "tools")
    holders = (places.body, *tools, *places.messages(), *places.parts())
    for key in keys:
        for holder in holders:
            if key in holder:
                places.report.note((places.path(holder), key), "cache_breakpoint")
                del holder[key]


def replace_media(places: Places) -> None:
    """Put a text in the place of each part whose media the server cannot take."""
    for part in places.parts():
        if part.get("type") in places.media_types and (text := _stand_in(places, part)) is not None:
            marks = cache_marks(part)
            part.clear()
            part.update(type=places.text_type, text=text, **marks)


def _stand_in(places: Places, part: Json) -> str | None:
    """The text that replaces a media part, or None if the part can stay."""
    profile, path = places.profile, places.path(part)
    read: list[str | Media] = []
    places.reader(LossReport()).part(part, path, read)
    texts = [p if isinstance(p, str) else stand_in(p, profile, places.report) for p in read]
    is_text_document = Media not in map(type, read)
    if None in texts or (is_text_document and profile.files):
        return None
    if is_text_document:
        places.report.note(path, "content_as_text")
    return "\n\n".join(filter(None, texts))


def rename_ids(places: Places) -> None:
    """Give each call, and its results, an id that the server takes."""
    rule = places.writer.id_rule(places.profile)
    fitted: dict[str, str] = {}
    taken: set[str] = set()
    for holder, key in places.call_ids():
        if not isinstance(given := holder.get(key), str):
            continue
        if given not in fitted:
            fitted[given] = new = rule.fitted(given, taken)
            taken.add(new)
            if new != given:
                places.report.note(places.path(holder), "renamed", f"the call's id is now {new}")
        holder[key] = fitted[given]


def drop_attribution(places: Places) -> None:
    """Remove Claude Code's first line, and the instruction itself if that was all of it."""
    if (prompt := places.prompt()) is None:
        return
    holder, key = prompt
    content = holder[key]
    first = content[0] if isinstance(content, list) and content else content
    text = first["text"] if is_text(first) else first
    if not (isinstance(text, str) and text.startswith(ATTRIBUTION)):
        return
    path = places.prompt_path(key) if holder is places.body else places.path(holder)
    places.report.note(path, "attribution_dropped")
    rest = text.partition("\n")[2]
    holder[key] = _with_first_text(places, holder, key, rest) if is_text(first) else rest
    if not holder[key] and holder is places.body:
        del holder[key]
    elif not holder[key]:
        places.remove(places.body, places.history_field, [holder])
    places.settle_prompt()


def _with_first_text(places: Places, holder: Json, key: str, text: str) -> str | list[Json]:
    """The parts at `holder[key]` with another first text. A lone plain part becomes a string."""
    first = places.objects(holder, key)[0]
    parts: list[Json] = holder[key]
    first["text"] = text
    if not text:
        del parts[0]
        for field in cache_marks(first):
            places.report.note((places.path(first, holder), field), "cache_breakpoint")
    is_plain = len(parts) == 1 and is_text(parts[0]) and len(parts[0]) == 2
    return parts[0]["text"] if is_plain else parts


def keep_one_instruction(places: Places) -> None:
    """Join the opening instructions, and turn the later ones into marked user text."""
    opening, later = places.instructions()
    if later:
        places.demote(later)
    if opening:
        places.join_prompt(opening)


def rename_developer(places: Places) -> None:
    """Make each developer message a system message."""
    opening, later = places.instructions()
    for message in (*opening, *later):
        places.as_system(message)


# The tools.


def drop_hosted_tools(places: Places) -> None:
    """Remove the hosted tools that the server lacks. The only or the forced one cannot go."""
    tools, rejected = places.tools(), places.profile.rejected_tools
    lost = [tool for tool in tools if tool.get("type") in rejected]
    for tool in lost:
        places.report.mend(places.path(tool), "hosted_tool", "the server has no such tool")
    if lost and (len(lost) == len(tools) or any(map(places.is_forced, lost))):
        places.report.indispensable = {loss.path for loss in places.report.losses[-len(lost) :]}
    for holder in places.tool_holders():
        own = places.objects(holder, "tools")
        places.remove(holder, "tools", [tool for tool in own if tool.get("type") in rejected])


def simplify_choice(places: Places) -> None:
    """Say with the list of tools what the server's forms of tool choice cannot say."""
    form, choice = places.profile.tool_choice, places.choice()
    if choice is None or not isinstance(places.body.get("tools"), list):
        return
    if choice.names and not (form == "named" and places.names_one_tool()):
        _offer_only(places, set(choice.names), choice.mode)
    if form == "auto" and choice.mode == "none":
        places.note("tool_choice", "tool_list_changed", "no tool is sent, so none is called")
        places.set_choice(None)
    elif form == "auto" and choice.mode == "required":
        why = "the server cannot force a call"
        places.report.note(places.field_path("tool_choice"), "constraint", why)


def _offer_only(places: Places, names: set[str], mode: str) -> None:
    """Offering only the chosen tools asks the same as a choice that names them."""
    tools = places.body["tools"]
    if kept := [tool for tool in tools if tool_name(tool) in names]:
        if len(kept) < len(tools):
            places.note("tool_choice", "tool_list_changed", "only the chosen tools are sent")
        places.body["tools"] = kept
        places.set_choice(mode)


# The settings.


def fit_reasoning(places: Places) -> None:
    """Send the nearest effort that the server has, or no reasoning settings if it has none."""
    profile = places.profile
    if profile.efforts is None and profile.thinking != "none":
        return
    for field in places.effort_fields:
        if isinstance(effort := places.get(field), str):
            fitted, why = nearest_effort(effort, places.writer.efforts, profile)
            if fitted != effort:
                places.note(field, "reasoning_setting", why)
                places.put(field, fitted)
    if profile.thinking == "none":
        places.drop_reasoning_settings()


# What a converted request must have for a rule to find anything.


def _has_instruction(writer: RequestWriter) -> bool:
    return Instruction in map(type, writer.request.items)


def _has_choice(writer: RequestWriter) -> bool:
    return writer.request.tool_choice is not None or writer.gets_search


# Every other rule knows a part by its type and a call by its id, so these run before them all.
FIRST = (
    ProfileRule("loose_forms", explicit_forms.state_roles, native_only=True),
    ProfileRule("loose_forms", explicit_forms.state_types, native_only=True),
    ProfileRule("loose_forms", explicit_forms.state_values, native_only=True),
    ProfileRule("duplicates", duplicates.separate_ids, native_only=True),
    ProfileRule("duplicates", duplicates.merge_tools),
)
RULES = (
    ProfileRule("", order_results, native_only=True),
    ProfileRule("cache_field rejected_fields", drop_breakpoints, native_only=True),
    ProfileRule("images image_urls rejected_images files audio", replace_media, native_only=True),
    ProfileRule("wrong_labels", plain_rules.relabel_images),
    ProfileRule("id_characters id_min_length id_max_length", rename_ids, native_only=True),
    ProfileRule("loose_schemas", schema_rules.repair_schemas),
    ProfileRule("schema_references", schema_rules.inline_references),
    ProfileRule("boolean_schemas", schema_rules.spell_out_booleans),
    ProfileRule("loose_schemas", spell_out_schemas),
    ProfileRule("rich_schemas", schema_rules.flatten_roots),
    ProfileRule("rejected_keywords", schema_rules.drop_keywords),
    ProfileRule("tool_keywords", schema_rules.describe_keywords),
    ProfileRule("rich_schemas", schema_rules.simplify_schemas),
    ProfileRule("strict_tools", schema_rules.report_strict),
    ProfileRule("drop_attribution", drop_attribution, may_apply=_has_instruction),
    ProfileRule("max_description_length", schema_rules.shorten_descriptions),
    # A Messages instruction can bring tools and an effort, so the rules for those come after this.
    ProfileRule("mid_conversation_system", keep_one_instruction, may_apply=_has_instruction),
    ProfileRule("developer_role", rename_developer, may_apply=_has_instruction),
    ProfileRule("system_role", plain_rules.demote_prompt),
    ProfileRule("rejected_tools", drop_hosted_tools, native_only=True),
    ProfileRule("tool_choice", simplify_choice, may_apply=_has_choice),
    ProfileRule("json_object", plain_rules.spell_json_mode),
    ProfileRule("any_tool_names", rename_tools, native_only=True),
    ProfileRule("format_with_tools", schema_rules.free_tools),
    ProfileRule("thinking efforts", fit_reasoning),
    ProfileRule("forced_call_switches", plain_rules.stop_thinking),
    ProfileRule("kept_reasoning", plain_rules.drop_earlier_reasoning),
    ProfileRule("broken_arguments", plain_rules.wrap_broken_arguments),
    ProfileRule("empty_values", plain_rules.drop_empty_values),
    ProfileRule("prefill", plain_rules.close_prefill),
    ProfileRule("opening_assistant", plain_rules.open_history),
    # The rules above can leave two messages of one role side by side.
    ProfileRule("repeated_roles", plain_rules.join_neighbours),
    ProfileRule("silent_content", plain_rules.spell_silence),
    ProfileRule("required_fields", required_fields.supply_fields),
    *BASIC_RULES,
)
# This rebuilds what it changes, so no rule that reports a place in the history may follow it.
LAST = ProfileRule("lone_surrogates", plain_rules.replace_surrogates)
