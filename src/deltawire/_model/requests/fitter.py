"""Applying a profile to a body: the last stage of every request.

    same protocol:   open or drop state ------------------+
                                                          +-> the rules -> body
    two protocols:   read -> write for the vendor's API --+

Each rule is one function and one row. The function edits the body and reports what it changed. The
row names the profile keys that call for it, and rows run from top to bottom:

    ProfileRule("max_output_tokens", lower_limit)

A protocol's table is the shared rows of `_protocols/common/profile_rules.py`, then its own rows for
fields that no other has, and then `LAST_RULES`. This file chooses the rows to run, and holds the
few rules that need to know nothing of a protocol.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from operator import is_
from typing import Any, ClassVar, NamedTuple

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.requests.names import Names
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport, quoted
from deltawire._model.requests.profile import VENDOR, Profile
from deltawire._model.requests.reader import RequestReader
from deltawire._model.requests.writer import RequestWriter

# The neutral settings whose loss changes what the model is asked or may do, each with its code.
_BINDING: dict[str, LossCode] = {
    **dict.fromkeys(("items", "tools", "tool_choice", "moderation"), "constraint"),
    **dict.fromkeys(("parallel_calls", "max_tokens"), "constraint"),
    "output": "schema_not_enforced",
    "stop": "stop_sequences",
    "handle": "state_handle",
    "hosted_tool": "hosted_tool",
    "choices": "multiple_choices",
}
# Without these the reply may hold more than was asked for, but it answers the same question.
_BOUNDS = ("parallel_calls", "max_tokens", "stop")

# Choosing the rows costs a tenth of a small conversion, so the choice is remembered. A profile has
# no hash, so this goes by its `id`, and keeps it alive so that no other gets that id.
_chosen: dict[tuple[int, type, bool], "ChosenRules"] = {}
_MOST_REMEMBERED = 256


class ProfileRule(NamedTuple):
    """A row of a table of rules: a function that edits a body, and the keys that call for it."""

    keys: str  # separated by spaces
    apply: Callable[[Any], None]
    native_only: bool = False  # A writer never writes what this rule would change.
    # Given the writer of a converted body: false if the rule is sure to find nothing there.
    may_apply: Callable[[RequestWriter], bool] | None = None

    def is_called_for(self, profile: Profile) -> bool:
        """Whether the profile changes any of the keys. A row without keys always runs."""
        keys = self.keys.split()
        return not keys or any(getattr(profile, key) != getattr(VENDOR, key) for key in keys)


class Draft:
    """A body that is still being fitted to its profile. Its top level may be edited in place.

    It is *converted* if a writer made it, and *native* if the client wrote it in this protocol. A
    native body is edited, not read and written again, so every field that no rule concerns stays.
    """

    # The rows that run before `LAST_RULES`. A protocol that gives none gets `BASIC_RULES`.
    rules: ClassVar[Sequence[ProfileRule]] = ()
    limit_fields: ClassVar[tuple[str, ...]] = ()  # the dotted paths of the token limit
    usual_values: ClassVar[tuple[Any, ...]] = ()  # those that ask for what servers do anyway
    names: Names | None = None  # set by a rule that renames a native body's tools

    def __init__(
        self,
        body: Json,
        reader: type[RequestReader],
        writer: type[RequestWriter] | RequestWriter,
        profile: Profile,
        report: LossReport,
    ) -> None:
        """`writer` is the one that wrote the body, or for a native body the protocol's class."""
        self.body, self.profile, self.report = body, profile, report
        self.reader, self.writer = reader, writer
        self.written_by = None if isinstance(writer, type) else writer
        self.is_native = self.written_by is None
        self.changed_fields: set[str] = set()  # those that `note` has reported

    def get(self, field: str, holder: Json | None = None) -> Any:
        """The value at a dotted path in `holder` or the body, or None."""
        value: Any = self.body if holder is None else holder
        if "." not in field:
            return value.get(field)
        for key in field.split("."):
            if not isinstance(value, dict):
                return None
            value = value.get(key)
        return value

    def put(self, field: str, value: Any, holder: Json | None = None) -> None:
        """Set the value at a dotted path. None removes it, with any object that this empties."""
        holder = self.body if holder is None else holder
        key, _, rest = field.partition(".")
        if rest:
            inner = holder[key].copy() if isinstance(holder.get(key), dict) else {}
            self.put(rest, value, inner)
            value = inner or None
        if value is None:
            holder.pop(key, None)
        else:
            holder[key] = value

    def field_path(self, field: str) -> Path:
        """Where the client's request has what the body holds in a dotted field."""
        if self.written_by is None:
            return tuple(field.split("."))
        return self.written_by.request.path_of(self.writer.settings.get(field, field))

    def note(self, field: str, code: LossCode, detail: str) -> None:
        """Report a change to a field of the body. The profile asks for it, so it needs no allow."""
        self.changed_fields.add(field)
        self.report.mend(self.field_path(field), code, detail)

    def prune(self, field: str, without: Callable[[Any], Any], why: str) -> None:
        """Replace a top-level field by what `without` leaves of it, and report any difference."""
        if (kept := without(given := self.body.get(field))) is not given:
            self.note(field, "hint_dropped", why)
            self.put(field, kept or None)


class ChosenRules:
    """The rows that run for one profile, protocol and kind of body."""

    def __init__(self, profile: Profile, places: type[Draft], is_native: bool) -> None:
        rows = [
            rule
            for rule in (*(places.rules or BASIC_RULES), *LAST_RULES)
            if (is_native or not rule.native_only) and rule.is_called_for(profile)
        ]
        self.profile = profile
        self.functions = [rule.apply for rule in rows]
        self.conditions = {rule.may_apply for rule in rows}


def rules_for(
    profile: Profile, places: type[Draft], writer: RequestWriter | None
) -> Sequence[Callable[[Any], None]]:
    """The functions to call, in order, on the draft of a body. A native one has no `writer`.

    One rule can make work for the next, so none is left out unless all are sure to find nothing.
    """
    key = id(profile), places, writer is None
    if (chosen := _chosen.get(key)) is None:
        if len(_chosen) >= _MOST_REMEMBERED:
            _chosen.clear()
        _chosen[key] = chosen = ChosenRules(profile, places, writer is None)
    for may_apply in chosen.conditions:
        if writer is None or may_apply is None or may_apply(writer):
            return chosen.functions
    return ()


def drop_sampling(draft: Draft) -> None:
    """Remove the sampling fields that the profile does not list."""
    accepted = draft.profile.sampling or ()
    for name in draft.reader.sampling_fields:
        if name not in accepted and draft.body.pop(name, None) is not None:
            draft.note(name, "sampling", "")


def lower_limit(draft: Draft) -> None:
    """Keep the token limit at or under the server's ceiling."""
    ceiling = draft.profile.max_output_tokens
    for field in draft.limit_fields:
        if ceiling and type(limit := draft.get(field)) is int and limit > ceiling:
            draft.note(field, "limit_changed", f"lowered to {ceiling}, the server's highest")
            draft.put(field, ceiling)


def raise_limit(draft: Draft) -> None:
    """Keep the token limit at or above the server's floor."""
    floor = draft.profile.min_output_tokens
    for field in draft.limit_fields:
        if floor and type(limit := draft.get(field)) is int and limit < floor:
            draft.note(field, "limit_changed", f"raised to {floor}, the server's lowest")
            draft.put(field, floor)


def drop_paths(draft: Draft) -> None:
    """Remove the nested fields that the server rejects."""
    for pattern in draft.profile.rejected_paths:
        field, *steps = pattern.split(".")
        if steps:
            why = f"the server rejects {quoted(pattern)}"
            draft.prune(field, partial(_without, steps=steps), why)


def _without(value: Any, steps: list[str]) -> Any:
    """Return a copy without what the steps lead to, or the value itself if they lead nowhere."""
    step, rest = steps[0], steps[1:]
    if isinstance(value, list) and step.startswith("*"):
        return _without_in_list(value, step[1:], rest)
    if not isinstance(value, dict) or step not in value:
        return value
    if not rest:
        return {key: value[key] for key in value if key != step}
    inner = _without(value[step], rest)
    return value if inner is value[step] else value | {step: inner}


def _without_in_list(value: list[Any], kind: str, steps: list[str]) -> list[Any]:
    if not steps:
        kept = [e for e in value if not (isinstance(e, dict) and kind in e.values())]
        return value if len(kept) == len(value) else kept
    entries = [_without(entry, steps) if _is_of(entry, kind) else entry for entry in value]
    return value if all(map(is_, entries, value)) else entries


def _is_of(entry: Any, kind: str) -> bool:
    return not kind or (isinstance(entry, dict) and entry.get("type") == kind)


def excuse_searches(report: LossReport, profile: Profile) -> None:
    """Let the offers of a web search go without an `allow`, if the profile says so."""
    if profile.drop_web_search:
        report.excused.update(report.web_searches)


def drop_fields(draft: Draft) -> None:
    """Report each field that the server ignores or rejects, and remove those that it rejects."""
    profile, body = draft.profile, draft.body
    for field in (*profile.ignored_fields, *profile.rejected_fields):
        value = draft.get(field) if "." in field else body.get(field)
        if value is None:
            continue
        is_rejected = field in profile.rejected_fields
        setting = draft.writer.settings.get(field, field)
        code = _BINDING.get(setting, "hint_dropped")
        (draft.report.mend if setting in _BOUNDS else draft.report.note)(
            draft.field_path(field),
            "hint_dropped" if _is_usual(draft, setting, value) else code,
            f"the server {'rejects' if is_rejected else 'ignores'} {field}",
        )
        if is_rejected:
            draft.put(field, None)


def _is_usual(draft: Draft, setting: str, value: Any) -> bool:
    """Whether a value asks for what servers do anyway, so that losing it changes nothing."""
    if setting in ("parallel_calls", "choices") and value == 1:
        return True
    return value in draft.usual_values


def rename_fields(draft: Draft) -> None:
    """Move each value to the field under which the server knows it."""
    for field, name in draft.profile.renamed_fields.items():
        if (value := draft.get(field)) is not None:
            draft.put(field, None)
            draft.put(name, value)


def add_fields(draft: Draft) -> None:
    """Add the profile's extra fields, where the request leaves them open."""
    for field, value in draft.profile.extra_fields.items():
        draft.body[field] = _filled(draft.body.get(field), deepcopy(value))


def _filled(given: Any, extra: Any) -> Any:
    """The request's value with its gaps filled from an extra field, key by key."""
    if isinstance(given, dict) and isinstance(extra, dict):
        return given | {key: _filled(given.get(key), value) for key, value in extra.items()}
    return extra if given is None else given


BASIC_RULES = (
    ProfileRule("sampling", drop_sampling),
    ProfileRule("max_output_tokens", lower_limit),
    ProfileRule("min_output_tokens", raise_limit),
)
# These run last, since a profile names fields as the server sees them.
LAST_RULES = (
    ProfileRule("ignored_fields rejected_fields", drop_fields),
    ProfileRule("rejected_paths", drop_paths),
    ProfileRule("renamed_fields", rename_fields),
    ProfileRule("extra_fields", add_fields),
)
