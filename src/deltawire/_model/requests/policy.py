"""Which losses are reported and which are refused, and the report that gathers both."""

import json
from collections.abc import Collection, Iterable

from deltawire._model.errors import MalformedRequest, Unsupported
from deltawire._model.losses import Loss, LossCode
from deltawire._model.requests.neutral import Json, Path

# Each code with what it means.
REPORTED: dict[LossCode, str] = {
    "unknown_field": "A field that no protocol defines was dropped.",
    "hint_dropped": "Metadata, or a preference that the target has no field for, was dropped.",
    "cache_breakpoint": "A cache breakpoint was dropped.",
    "sampling": "A sampling field that the profile does not accept was dropped.",
    "default_added": "The target needs a value that the request lacks, such as `max_tokens`.",
    "reasoning_dropped": "Reasoning text, or another issuer's state, was not replayed.",
    "reasoning_setting": "An effort, budget or summary setting was changed or dropped.",
    "role_changed": "A developer message became a system message.",
    "instruction_expired": "An instruction for one earlier turn was left out.",
    "attribution_dropped": "The client's attribution line was left out, as the profile asks.",
    "prefill": "The request ends on the assistant's turn, which only Messages continues.",
    "reordered": "A result moved up to its call, or text moved ahead of its turn's calls.",
    "media_moved": "Media moved from a tool result to a user message after the results.",
    "error_flag": "A result's error flag became a marker in its text.",
    "content_as_text": "A text document, search result, tool reference or refusal became text.",
    "empty_content": "A message or block with nothing but white space was left out.",
    "renamed": "A call id or tool name was mapped to one that the target takes.",
    "tool_list_changed": "A deferred or later tool is offered from the start, or one is withheld.",
    "freeform_wrapped": "A free-form tool became a function with one string field, `input`.",
    "grammar": "A free-form tool's grammar is described to the model, but not enforced.",
    "schema_changed": "A schema was closed, lost a keyword that the profile rejects, or is lax.",
    "number_rounded": "A decimal with more digits than a float holds was rounded.",
}

# Each code with what it means, and what happens once the caller allows it.
REFUSED: dict[LossCode, tuple[str, str]] = {
    "hosted_tool": (
        "A tool that the provider defines or runs, or its history.",
        "Dropped, unless it is the only or the forced tool.",
    ),
    "native_item": ("An item or block that only the source protocol has.", "Dropped."),
    "state_handle": ("A reference to state that another server holds.", "Dropped."),
    "file_id": ("A file stored with another vendor.", "Replaced by a marker."),
    "media": ("Media that the target cannot take in that form.", "Replaced by a marker."),
    "multiple_choices": ("`n` above 1.", "One answer is asked for."),
    "stop_sequences": ("More stop sequences than the target takes.", "The rest are dropped."),
    "schema_not_enforced": ("A schema that the target cannot enforce.", "Enforced less, or not."),
    "instruction_role": (
        "A later system message, where the profile takes none.",
        "Sent in its place as marked user text.",
    ),
    "unpaired_call": ("A call without a result.", "An error result is added."),
    "unpaired_result": ("A result without a call.", "Dropped."),
    "ambiguous_call_id": ("Two unanswered calls with one id.", "Paired in order."),
    "invalid_arguments": (
        "Arguments that are no JSON object, going to Messages.",
        "Sent as the string field `invalid_arguments`.",
    ),
    "thinking_budget": ("A budget that does not fit the token limit.", "Thinking is left off."),
    "legacy_functions": ("Chat's `functions`.", "Sent as tools; the reply has `tool_calls`."),
    "constraint": (
        "Any other demand that would not be met, such as moderation, a region or audio output.",
        "Dropped.",
    ),
}

_CACHE_FIELDS = ("cache_control", "prompt_cache_breakpoint")
_JSON_TYPES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    type(None): "nothing",
}


def check_codes(codes: Iterable[str]) -> frozenset[str]:
    """The codes as a set; a misspelt one raises ValueError."""
    allowed = frozenset([codes] if isinstance(codes, str) else codes)
    for code in allowed:
        if code not in REFUSED and code not in REPORTED:
            raise ValueError(f"unknown loss code {code!r}: the refusals are {', '.join(REFUSED)}")
    return allowed


def quoted(label: str) -> str:
    """An id, name or key, made safe for a message, header or terminal."""
    return json.dumps(label if len(label) <= 200 else label[:200] + "...")


def type_name(kind: type) -> str:
    return _JSON_TYPES.get(kind) or f"a Python {kind.__name__}"


def _spell(path: Path) -> str:
    if isinstance(path, tuple):
        return "".join([_spell(step) for step in path])
    if not isinstance(path, str):
        return f"[{path}]"
    if len(path) <= 200 and path.isascii() and path.isidentifier():
        return "." + path
    return f"[{quoted(path)}]"


class LossReport:
    """The losses of one conversion, in the order in which they were met."""

    __slots__ = ("indispensable", "losses", "spliced")

    def __init__(self) -> None:
        self.losses: list[Loss] = []
        self.indispensable: Collection[str] = ()  # paths whose loss nothing can allow
        # The field that history was put in front of, and how many items that was.
        self.spliced: tuple[str, int] | None = None

    def note(self, path: Path, code: LossCode, detail: str = "") -> None:
        self.losses.append(Loss(self._locate(path), code, detail))

    def unread(
        self, source: Json, known: Collection[str], path: Path, hints: Collection[str] = ()
    ) -> None:
        """Report each field of `source` that holds something and that its reader does not use."""
        for key in source:
            if key not in known and source[key] not in (None, [], {}):
                if key in _CACHE_FIELDS:
                    self.note((path, key), "cache_breakpoint")
                else:
                    self.note((path, key), "hint_dropped" if key in hints else "unknown_field")

    def malformed(self, path: Path, expected: str, found: object) -> MalformedRequest:
        kind = type_name(type(found))
        if isinstance(found, str) and expected.startswith("one of"):
            kind = "another string"
        return MalformedRequest(self._locate(path), expected, kind)

    def settle(self, target: str, allow: frozenset[str], strict: bool) -> list[Loss]:
        """The losses, unless any of them is refused."""
        causes = [
            loss
            for loss in self.losses
            if loss.path in self.indispensable
            or ((strict or loss.code in REFUSED) and loss.code not in allow)
        ]
        if causes:
            raise Unsupported(target, causes, allowable=not self.indispensable)
        return self.losses

    def _locate(self, path: Path) -> str:
        text = _spell(path).removeprefix(".") or "$"
        if self.spliced and text.startswith(self.spliced[0] + "["):
            field, count = self.spliced
            digits, _, rest = text[len(field) + 1 :].partition("]")
            index = int(digits)
            return f"history[{index}]{rest}" if index < count else f"{field}[{index - count}]{rest}"
        return text
