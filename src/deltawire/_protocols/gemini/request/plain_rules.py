"""The profile rules that make a Gemini history plainer.

Google rejects each of these, and a client sends it again with every later request:

    {"role": "model", "parts": []}                          a turn in which the model said nothing
    {"functionCall": {...}}                                 another model's call, which is unsigned
    {"text": "Hi", "thoughtSignature": "..."}               a signature from another account

`_protocols/common/plain_rules.py` has the same rules for the other protocols.
"""

from collections.abc import Iterable

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.history import NO_RESULT, in_call_order
from deltawire._model.requests.writer import as_user_text
from deltawire._protocols.common.explicit_forms import known_role, role_marker
from deltawire._protocols.common.pairing import LONE_RESULT, Element, Kind, Pairing
from deltawire._protocols.common.places import Places
from deltawire._protocols.common.plain_rules import GO_ON, OPENING, image_type
from deltawire._protocols.gemini.signatures import PLACEHOLDER, SIGNATURE, is_placeholder
from deltawire._protocols.gemini.spelling import both, field, key_of, objects

_NO_DATA = both("thought", SIGNATURE)


def drop_empty_values(places: Places) -> None:
    """Leave out the parts that hold no data, and the contents that have no part."""
    for content in places.messages():
        empty = [part for part in places.objects(content, "parts") if _is_empty(part)]
        for part in empty:
            places.report.note(places.path(part, content), "empty_content")
        places.remove(content, "parts", empty)
    silent = [content for content in places.messages() if not content.get("parts")]
    if len(silent) < len(places.messages()):
        for content in silent:
            places.report.note(places.path(content), "empty_content")
        places.remove(places.body, "contents", silent)


def _is_empty(part: Json) -> bool:
    """Whether a part says nothing. An empty text with a signature is how Gemini ends a reply."""
    if "text" in part and field(part, SIGNATURE):
        return False
    return all(part[key] in (None, "") for key in part.keys() - _NO_DATA)


def join_neighbours(places: Places) -> None:
    """Make one content of each run with one role. Results stay apart from the user's words."""
    joined: list[Json] = []
    last = None
    for content in places.messages():
        if (speaker := _speaker(places, content)) and speaker == last:
            places.report.note(places.path(content), "reordered", "joined to the content before")
            joined[-1]["parts"] += content["parts"]
        else:
            joined.append(content)
            last = speaker
    places.messages()[:] = joined


def _speaker(places: Places, content: Json) -> object:
    """Return what is equal for two contents that can be one, or None if this has no parts."""
    parts = places.objects(content, "parts")
    has_results = any(field(part, "functionResponse") for part in parts)
    return (content.get("role"), has_results) if parts else None


def drop_earlier_reasoning(places: Places) -> None:
    """Leave out the thoughts and signatures of finished turns, or of all turns."""
    contents = places.messages()
    if places.profile.kept_reasoning == "live":
        opening = [at for at, c in enumerate(contents) if _speaker(places, c) == ("user", False)]
        contents = contents[: max(opening, default=0)]
    stripped = [content for content in contents if _strip_reasoning(places, content)]
    for content in stripped:
        places.report.note(places.path(content), "reasoning_dropped", "the server rejects it")
    places.remove(places.body, "contents", [c for c in stripped if not c["parts"]])


def _strip_reasoning(places: Places, content: Json) -> bool:
    """Take the reasoning out of a content, and return whether it had any."""
    parts = places.objects(content, "parts")
    signed = [p for p in parts if field(p, SIGNATURE) and not is_placeholder(field(p, SIGNATURE))]
    for part in signed:
        del part[key_of(part, SIGNATURE)]
        if field(part, "functionCall"):
            part[SIGNATURE] = PLACEHOLDER
    gone = [p for p in parts if p.get("thought")] + [p for p in signed if _is_empty(p)]
    places.remove(content, "parts", gone)
    return bool(signed or gone)


def sign_calls(places: Places) -> None:
    """Give a placeholder to each turn's first call, the only one that the server checks."""
    for content in places.messages():
        calls = [part for part in places.objects(content, "parts") if field(part, "functionCall")]
        if calls and not field(calls[0], SIGNATURE):
            why = "a placeholder is its signature"
            places.report.note(places.path(calls[0], content), "default_added", why)
            calls[0][key_of(calls[0], SIGNATURE)] = PLACEHOLDER


def demote_prompt(places: Places) -> None:
    """Make marked user text of the system instruction."""
    key = key_of(places.body, "systemInstruction")
    texts = [part.get("text") for part in objects(field(places.body, key, "parts"))]
    if texts and all(isinstance(text, str) for text in texts) and places.messages():
        places.report.note(places.prompt_path(key), "instruction_role", "the profile takes none")
        del places.body[key]
        text = as_user_text("\n\n".join(map(str, texts)))
        places.messages().insert(0, {"role": "user", "parts": [{"text": text}]})


def state_roles(places: Places) -> None:
    """Give each content one of Gemini's two roles, and mark the words of any third speaker."""
    for content in places.messages():
        if not isinstance(role := content.get("role"), str) or role in ("user", "model", ""):
            continue
        known = known_role(role)
        content["role"] = "model" if known == "assistant" else "user"
        places.report.note(places.path(content), "role_changed", f"it is now {content['role']}")
        # A tool's result says what it is, but its bare text would pass for the user's.
        parts = places.objects(content, "parts")
        is_said = not all(field(part, "functionResponse") for part in parts)
        if known not in ("user", "assistant") and is_said:
            content["parts"].insert(0, {"text": role_marker(role)})


def wrap_results(places: Places) -> None:
    """Put each result that is no object in one, under the key that Google gives for that."""
    for part in places.find_parts():
        given = field(part, "functionResponse", "response")
        if not isinstance(given, dict | None):
            places.report.note(places.path(part), "default_added", "the result is its output")
            places.put(f"{key_of(part, 'functionResponse')}.response", {"output": given}, part)


def relabel_images(places: Places) -> None:
    """Give each inline image the media type that its bytes have."""
    for part in places.find_parts():
        found = image_type(field(part, "inlineData", "data"))
        if found not in (None, field(part, "inlineData", "mimeType")):
            places.report.note(places.path(part), "relabelled", f"its bytes are {found}")
            outer = key_of(part, "inlineData")
            places.put(f"{outer}.{key_of(part[outer], 'mimeType')}", found, part)


def open_history(places: Places) -> None:
    """Put a user's content before the model's first turn, if there is none."""
    contents = places.messages()
    if contents and contents[0].get("role") == "model" and not places.continues_stored_history():
        places.report.note(places.path(contents[0]), "default_added", "a user's marker precedes it")
        contents.insert(0, {"role": "user", "parts": [{"text": OPENING}]})


def close_prefill(places: Places) -> None:
    """End on a user's request to go on, if the history ends on the model's words."""
    if (contents := places.messages()) and contents[-1].get("role") == "model":
        places.report.note(places.path(contents[-1]), "prefill", "the model is asked to go on")
        contents.append({"role": "user", "parts": [{"text": GO_ON}]})


# How a Gemini history spells its calls and results, for the rule that pairs them.

_FIELDS = {Kind.CALL: "functionCall", Kind.RESULT: "functionResponse"}


class _GeminiPairing(Pairing):
    parts_field = "parts"

    def pieces(self) -> Iterable[Element]:
        """Ids are optional, so one counts only if both sides have it. Otherwise the name does."""
        found = [
            _piece(content, part)
            for content in self.places.messages()
            for part in self.places.objects(content, "parts") or [content]
        ]
        calls, results = ({_label(p, "id") for p in found if p.kind is kind} for kind in _FIELDS)
        shared = (calls & results) - {""}
        for piece in found:
            call_id = _label(piece, "id")
            yield piece._replace(key=call_id if call_id in shared else _label(piece, "name"))

    def missing_result(self, call: Json) -> Json:
        labels = {key: v for key in ("id", "name") if (v := field(call, "functionCall", key))}
        return {"functionResponse": labels | {"response": {"error": NO_RESULT}}}

    def make_text(self, result: Element) -> None:
        response = dumps(field(result.value, "functionResponse", "response")).decode()
        if field(result.value, "functionResponse", "parts"):
            self.places.report.mend(self.places.path(result.value), "media", "it answers no call")
        result.value.clear()
        result.value["text"] = f"{LONE_RESULT}\n{response}"
        result.message["role"] = "user"

    def tell(self, call: Element, text: str) -> None:
        call.value.clear()
        call.value["text"] = text


def _piece(content: Json, part: Json) -> Element:
    other = Kind.MODEL if content.get("role") == "model" else Kind.USER
    kinds = (kind for kind in _FIELDS if part is not content and field(part, _FIELDS[kind]))
    return Element(next(kinds, other), content, part)


def _label(piece: Element, key: str) -> str:
    return str(field(piece.value, _FIELDS[piece.kind], key) or "") if piece.kind in _FIELDS else ""


def tell_undefined_calls(places: Places) -> None:
    """Make text of the calls whose tools the request lacks."""
    _GeminiPairing(places).tell_undefined_calls()


def put_results_in_order(places: Places) -> None:
    """Put each turn's results in the order of their calls. A move can empty a content."""
    pieces = [piece for piece in _GeminiPairing(places).pieces() if piece.kind in _FIELDS]
    parts = {id(piece.value): piece.value for piece in pieces}
    steps = [(p.key, id(p.value) if p.kind is Kind.RESULT else None) for p in pieces]
    moves = in_call_order(steps, lambda at: places.path(parts[at]), places.report)
    changed = {id(p.message): p.message for p in pieces if id(p.value) in moves}.values()
    for content in changed:
        content["parts"][:] = [
            parts.get(at, part)
            for part in content["parts"]
            for at in moves.get(id(part), [id(part)])
        ]
    places.remove(places.body, "contents", [each for each in changed if not each["parts"]])


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _GeminiPairing(places).mend()
