"""Which losses are reported and which are refused, and the report that gathers both."""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from deltawire._base.enums import Json
from deltawire._base.errors import MalformedRequest, Unsupported
from deltawire._base.losses import Loss, LossCode
from deltawire._model.requests.neutral import Path

# Each code with what it means.
REPORTED: dict[LossCode, str] = {
    "unknown_field": "A field that no protocol defines was dropped.",
    "hint_dropped": "Metadata, or a preference that the target has no field for, was dropped.",
    "cache_breakpoint": "A cache breakpoint was dropped, or has another lifetime.",
    "sampling": "A sampling field that the profile does not accept was dropped.",
    "default_added": "The target needs a value that the request lacks, such as `max_tokens`.",
    "reasoning_dropped": "Reasoning text, or another issuer's state, was not replayed.",
    "reasoning_setting": "An effort, budget or summary setting was changed or dropped.",
    "role_changed": "A developer message became a system message, or a lone prompt the user's.",
    "instruction_role": "A later system message is sent in its place as marked user text.",
    "limit_changed": "The token limit was moved into the range that the server takes.",
    "relabelled": "Media goes under the type that its bytes have.",
    "instruction_expired": "An instruction for one earlier turn was left out.",
    "superseded": "A block that a `fallback` block voided, or an incomplete one, was left out.",
    "attribution_dropped": "The client's attribution line was left out, as the profile asks.",
    "prefill": "The request ends on the assistant's turn, which only Messages continues.",
    "reordered": "A result moved up to its call or into call order, or text moved ahead of calls.",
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

# Each code with its cause. `losses.IF_ALLOWED` says what comes of allowing it.
REFUSED: dict[LossCode, str] = {
    "hosted_tool": "A tool that the provider defines or runs, or its history.",
    "native_item": "An item or block that only the source protocol has.",
    "state_handle": "A reference to state that another server holds.",
    "file_id": "A file stored with another vendor.",
    "media": "Media that the target cannot take in that form.",
    "multiple_choices": "`n` above 1.",
    "stop_sequences": "Stop sequences that the target does not take.",
    "schema_not_enforced": "A schema that the target cannot enforce.",
    "unpaired_call": "A call without a result.",
    "unpaired_result": "A result without a call.",
    "ambiguous_call_id": "Two unanswered calls with one id.",
    "invalid_arguments": "Arguments that are no JSON object, going to Messages.",
    "thinking_budget": "A budget that does not fit the token limit.",
    "legacy_functions": "Chat's `functions`.",
    "constraint": "Any other demand that would not be met, such as moderation or audio output.",
}

CACHE_FIELDS = ("cache_control", "prompt_cache_breakpoint")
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


def spell(path: Path) -> str:
    """A path as text, in which each name has a dot before it."""
    if isinstance(path, tuple):
        return "".join([spell(step) for step in path])
    if not isinstance(path, str):
        return f"[{path}]"
    if len(path) <= 200 and path.isascii() and path.isidentifier():
        return "." + path
    return f"[{quoted(path)}]"


class Breakpoint(NamedTuple):
    """A cache breakpoint as the client wrote it, with the place of its loss in the report."""

    field: str
    ttl: object
    loss: Loss | None


class LossReport:
    """The losses of one conversion, in the order in which they were met."""

    def __init__(self) -> None:
        self.losses: list[Loss] = []
        self.indispensable: Collection[str] = ()  # paths whose loss nothing can allow
        # The field that history was put in front of, and how many items that was.
        self.spliced: tuple[str, int] | None = None
        # The kinds of breakpoint that the target can carry, and those met, by what they mark.
        self.cache_fields: Collection[str] = ()
        self.breakpoints: dict[Path, Breakpoint] = {}
        self.web_searches: list[Loss] = []  # the losses that are offers of a hosted web search
        self.excused: set[Loss] = set()  # those that the profile asks for, which need no `allow`

    def note(self, path: Path, code: LossCode, detail: str = "") -> None:
        self.losses.append(Loss(self._locate(path), code, detail))

    def mend(self, path: Path, code: LossCode, detail: str) -> None:
        """Report a change that the profile asks for."""
        self.note(path, code, detail)
        self.excused.add(self.losses[-1])

    def amend(self, loss: Loss, detail: str | None) -> None:
        """Reword a loss, or with None withdraw it."""
        at = self.losses.index(loss)
        self.losses[at : at + 1] = [] if detail is None else [replace(loss, detail=detail)]

    def unread(
        self, source: Json, known: Collection[str], path: Path, hints: Collection[str] = ()
    ) -> None:
        """Report each field of `source` that holds something and that its reader does not use."""
        for key in source:
            if key not in known and source[key] not in (None, [], {}):
                if key in CACHE_FIELDS:
                    self.note((path, key), "cache_breakpoint")
                    if key in self.cache_fields and isinstance(mark := source[key], dict):
                        self.breakpoints[path] = Breakpoint(key, mark.get("ttl"), self.losses[-1])
                else:
                    self.note((path, key), "hint_dropped" if key in hints else "unknown_field")

    def malformed(self, path: Path, expected: str, found: object) -> MalformedRequest:
        kind = type_name(type(found))
        if isinstance(found, str) and expected.startswith("one of"):
            kind = "another string"
        return MalformedRequest(self._locate(path), expected, kind)

    def settle(self, target: str, allow: frozenset[str], strict: bool) -> list[Loss]:
        """The losses, unless any of them is refused."""
        if not self.losses:
            return self.losses
        causes = [
            loss
            for loss in self.losses
            if loss.path in self.indispensable
            or (
                (strict or (loss.code in REFUSED and loss not in self.excused))
                and loss.code not in allow
            )
        ]
        if causes:
            raise Unsupported(target, causes, allowable=not self.indispensable)
        return self.losses

    def _locate(self, path: Path) -> str:
        text = spell(path).removeprefix(".") or "$"
        if self.spliced and text.startswith(self.spliced[0] + "["):
            field, count = self.spliced
            digits, _, rest = text[len(field) + 1 :].partition("]")
            index = int(digits)
            return f"history[{index}]{rest}" if index < count else f"{field}[{index - count}]{rest}"
        return text
