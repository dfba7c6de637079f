"""The profile rules for a server that wants each tool and each id only once.

Two plug-ins may offer the same tool, and some models number their calls afresh in every turn. A
lenient server lets that pass, so it comes to light only when the conversation moves to another.
"""

from itertools import groupby

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.names import substitute
from deltawire._protocols.common.places import Places, description_field, tool_name

_NEW_ID_LENGTH = 9  # Every server takes so many letters and digits.


def merge_tools(places: Places) -> None:
    """Make one tool of those that differ at most in their descriptions, and keep each of those."""
    for holder, key in places.tool_lists():
        alike: dict[bytes, list[Json]] = {}
        for tool in filter(tool_name, places.objects(holder, key)):
            places.put(description_field(tool), None, bare := tool.copy())
            alike.setdefault(dumps(bare), []).append(tool)
        repeated = [tool for tools in alike.values() for tool in tools[1:]]
        for tool in repeated:
            places.report.note(places.path(tool), "tool_list_changed", "it repeats another")
        for tools in alike.values():
            if len(tools) > 1:
                _join_descriptions(places, tools)
        places.remove(holder, key, repeated)


def _join_descriptions(places: Places, tools: list[Json]) -> None:
    field = description_field(tools[0])
    texts = dict.fromkeys(str(places.get(field, tool) or "") for tool in tools)
    places.put(field, "\n\n".join(filter(None, texts)) or None, tools[0])


def separate_ids(places: Places) -> None:
    """Give a new id to each call that has an earlier one's, and to its result."""
    _separate_items(places)
    found = [(holder, key) for holder, key in places.call_ids() if isinstance(holder.get(key), str)]
    taken = {holder[key] for holder, key in found}
    waiting: dict[str, list[str]] = {}  # for each of the client's ids, those of its open calls
    for is_call, run in groupby(found, _is_call):
        if not is_call:
            _follow_calls([*run], waiting)
            continue
        for call, key in run:
            if (given := call[key]) in waiting:
                call[key] = new = substitute(given, "", _NEW_ID_LENGTH, taken, len(taken))
                taken.add(new)
                places.report.note(places.path(call), "renamed", f"the call's id is now {new}")
            waiting.setdefault(given, []).append(call[key])


def _is_call(place: tuple[Json, str]) -> bool:
    holder, key = place
    # Some results of Responses have no `output`, such as that of a tool search.
    is_result = "output" in holder or str(holder.get("type")).endswith("_output")
    return key == "id" or (key == "call_id" and not is_result)


def _follow_calls(results: list[tuple[Json, str]], waiting: dict[str, list[str]]) -> None:
    """Give results the ids of the latest open calls. An earlier one may have been interrupted."""
    for result, key in reversed(results):
        if open_ids := waiting.get(result[key]):
            result[key] = open_ids.pop()


def _separate_items(places: Places) -> None:
    """Take a repeated id off a Responses item. Reasoning cannot do without its id, so it goes."""
    first: dict[str, Json] = {}
    repeated = []
    for item in places.messages():
        if not isinstance(item.get("id"), str) or first.setdefault(item["id"], item) is item:
            continue
        if item.get("type") == "reasoning":
            places.report.note(places.path(item), "reasoning_dropped", "it repeats an id")
            repeated.append(item)
        elif "role" in item or "call_id" in item:
            places.report.note((places.path(item), "id"), "hint_dropped", "it repeats an id")
            del item["id"]
    places.remove(places.body, places.history_field, repeated)
