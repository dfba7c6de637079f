"""Applying a profile to a body that is already in its upstream's protocol.

A converted body needs only its settings fitted, since its writer has followed the profile. One that
the client wrote in this protocol needs its history fitted too. That is edited in place of being
read and written again, so every field that the profile does not concern survives. Only the body's
top level is the fitter's own: whatever lies deeper is copied before it changes.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, ClassVar

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.requests import schemas
from deltawire._model.requests.history import CallIds, IdRule, Step, in_call_order
from deltawire._model.requests.media import stand_in
from deltawire._model.requests.neutral import Media, Path, Request
from deltawire._model.requests.policy import CACHE_FIELDS, LossReport
from deltawire._model.requests.profile import SAMPLING_FIELDS, Profile
from deltawire._model.requests.reader import RequestReader
from deltawire._model.requests.writer import (
    ATTRIBUTION,
    RequestWriter,
    as_user_text,
    nearest_effort,
)

# Settings whose loss changes what the model is asked or may do, each with its code.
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


class RequestFitter:
    """Each protocol's fitter extends this with where its fields are."""

    text_type: ClassVar[str] = "text"
    media_types: ClassVar[tuple[str, ...]] = ()
    effort_field: ClassVar[str] = ""
    # The fields, of the body and of a tool, that hold a JSON Schema.
    schema_fields: ClassVar[tuple[str, ...]] = ()
    tool_schema_field: ClassVar[str] = ""

    def __init__(
        self,
        body: Json,
        reader: type[RequestReader],
        writer: type[RequestWriter],
        profile: Profile,
        report: LossReport,
        request: Request | None,
    ) -> None:
        self.body, self.profile, self.report = body, profile, report
        self.request = request  # what the body was written from, if it was converted
        self._reader, self._writer = reader, writer
        self._ids: dict[str, str] = {}
        self._taken_ids: set[str] = set()
        states_ids = profile.id_characters or profile.id_max_length or profile.id_min_length > 1
        self._id_rule = writer.id_rule(profile) if states_ids else None

    def fit(self) -> None:
        if self.request is None:
            self.fit_history()
            self.fit_reasoning()
            self._fit_sampling()
            self._fit_schemas()
            self._fit_tools()
        if self.profile.tool_choice != "allowed_tools":
            self._fit_choice()
        self.fit_limit()
        self.fit_dialect()
        self._fit_fields()

    def fit_history(self) -> None:
        """Fit the messages of a body that was not converted."""

    def fit_dialect(self) -> None:
        """Make the changes that only this protocol's servers need."""

    def choice(self) -> tuple[str, list[str]] | None:
        """The tool choice's mode, and the tools that it is narrowed to."""
        return None

    def set_choice(self, mode: str) -> None:
        """Replace the tool choice by one that names no tool."""
        raise NotImplementedError

    def note(self, field: str, code: LossCode, detail: str) -> None:
        """Report a mended field of the body, under the path that the client knows."""
        self.report.mend(self._origin(field), code, detail)

    def get(self, field: str) -> Any:
        """The value at a dotted path."""
        return _lookup(self.body, field)

    def put(self, field: str, value: Any) -> None:
        """Set the value at a dotted path. None removes it, with any object that this empties."""
        _store(self.body, field, value)

    def each(self, values: Any, path: Path, fit: Callable[[Json, Path], Json]) -> Any:
        """An array with `fit` applied to its objects. Other values are the server's to judge."""
        if not isinstance(values, list):
            return values
        return [fit(v, (path, i)) if isinstance(v, dict) else v for i, v in enumerate(values)]

    def may_be_unordered(self, ids: Callable[[Any], CallIds], entries: list[Any]) -> bool:
        """Whether the profile orders results, and a quick look cannot tell that these are in order.

        `ids` lists the ids of a history's calls and those of its results, and checks no types.
        """
        try:
            calls, results = ids(entries)
        except (KeyError, TypeError):
            return self.profile.orders_results()
        return calls != results and self.profile.orders_results()

    def call_order(self, entries: list[Any], key: str, steps: Iterable[Step[int]]) -> list[int]:
        """The indexes of a flat history's entries, with the results in the order of their calls."""
        moves = in_call_order(steps, lambda index: (key, index), self.report)
        return [moved for index in range(len(entries)) for moved in moves.get(index, (index,))]

    def part(self, part: Json, path: Path) -> Json:
        """One content part, as the server can take it."""
        profile = self.profile
        if profile.cache_field == "none" or profile.rejected_fields:
            part = self.unmarked(part, path)
        if part.get("type") not in self.media_types:
            return part
        if profile.images and profile.image_urls and profile.files and profile.audio:
            return part
        read: list[str | Media] = []
        self._reader(LossReport()).part(part, path, read)
        texts = [p if isinstance(p, str) else stand_in(p, profile, self.report) for p in read]
        if None in texts or (profile.files and Media not in map(type, read)):
            return part
        if Media not in map(type, read):
            self.report.note(path, "content_as_text")
        marks = {key: part[key] for key in CACHE_FIELDS if key in part}
        return {"type": self.text_type, "text": "\n\n".join(filter(None, texts)), **marks}

    def unmarked(self, source: Json, path: Path) -> Json:
        """The same without the cache breakpoints that the server lacks."""
        profile = self.profile
        for key in CACHE_FIELDS:
            if key in source and (profile.cache_field == "none" or key in profile.rejected_fields):
                self.report.note((path, key), "cache_breakpoint")
                source = {name: source[name] for name in source if name != key}
        return source

    def with_id(self, holder: Json, key: str, path: Path) -> Json:
        """A call or result, under an id that the server takes."""
        given = holder.get(key)
        rule: IdRule | None = self._id_rule
        if rule is None or not isinstance(given, str):
            return holder
        if given not in self._ids:
            self._ids[given] = fitted = rule.fitted(given, self._taken_ids)
            self._taken_ids.add(fitted)
            if fitted != given:
                self.report.note(path, "renamed", f"the call's id is now {fitted}")
        return holder | {key: self._ids[given]}

    def text_of(self, content: Any, path: Path) -> str:
        """An instruction's content as one text."""
        if not isinstance(content, list):
            return content if isinstance(content, str) else ""
        texts = []
        for index, part in enumerate(content):
            if isinstance(part, dict) and isinstance(part.get("text"), str):
                texts.append(part["text"])
                self.report.unread(part, ("type", "text"), (path, index))
            else:
                self.report.note((path, index), "media", "an instruction holds only text")
        return "\n\n".join(texts)

    def as_user(self, message: Json, path: Path) -> Json:
        """A later instruction, for a server that takes none."""
        self.report.note(path, "instruction_role", "the profile takes none here")
        text = self.text_of(message.get("content"), (path, "content"))
        return message | {"role": "user", "content": as_user_text(text)}

    def without_attribution(self, content: Any, path: Path) -> Any:
        """The opening instruction's content, less Claude Code's first line."""
        first = content[0] if isinstance(content, list) and content else content
        text = first.get("text") if isinstance(first, dict) else first
        if not (isinstance(text, str) and text.startswith(ATTRIBUTION)):
            return content
        self.report.note(path, "attribution_dropped")
        rest = text.partition("\n")[2]
        if not isinstance(first, dict):
            return rest
        return [first | {"text": rest}, *content[1:]] if rest else content[1:] or ""

    def fit_reasoning(self) -> None:
        """Fit the reasoning settings of a body that was not converted."""
        effort, profile = self.get(self.effort_field), self.profile
        if not isinstance(effort, str) or (profile.efforts is None and profile.thinking != "none"):
            return
        fitted, why = nearest_effort(effort, self._writer.efforts, profile)
        if fitted != effort:
            self.note(self.effort_field, "reasoning_setting", why)
            self.put(self.effort_field, fitted)

    def fit_limit(self) -> None:
        """Keep the token limit under the ceiling."""
        if (ceiling := self.profile.max_output_tokens) is not None:
            self.cap(self._writer.limit_field(self.profile), ceiling)

    def cap(self, field: str, ceiling: int) -> None:
        if type(limit := self.body.get(field)) is int and limit > ceiling:
            self.note(field, "limit_changed", f"lowered to {ceiling}, the server's highest")
            self.body[field] = ceiling

    def _fit_sampling(self) -> None:
        accepted = self.profile.sampling
        for name in () if accepted is None else SAMPLING_FIELDS:
            if name not in (accepted or ()) and self.body.pop(name, None) is not None:
                self.report.note(name, "sampling")

    def _fit_schemas(self) -> None:
        if not self.profile.rejected_keywords:
            return

        def fitted(holder: Json, path: Path, field: str = self.tool_schema_field) -> Json:
            holder = holder.copy()
            if isinstance(schema := _lookup(holder, field), dict):
                at, keywords = (path, *field.split(".")), self.profile.rejected_keywords
                _store(holder, field, schemas.without(schema, at, keywords, self.report))
            return holder

        for field in self.schema_fields:
            self.body |= fitted(self.body, (), field)
        if "tools" in self.body:
            self.body["tools"] = self.each(self.body["tools"], "tools", fitted)

    def _fit_tools(self) -> None:
        """A hosted tool that the server lacks may go, unless it is the only or the forced one."""
        tools, rejected = self.body.get("tools"), self.profile.rejected_tools
        if not rejected or not isinstance(tools, list):
            return
        lost = {
            i: t for i, t in enumerate(tools) if isinstance(t, dict) and t.get("type") in rejected
        }
        for index in lost:
            self.report.mend(("tools", index), "hosted_tool", "the server has no such tool")
        forced = self.get("tool_choice.name") or self.get("tool_choice.type")
        is_forced = forced and any(forced in (t.get("name"), t["type"]) for t in lost.values())
        if lost and (len(lost) == len(tools) or is_forced):
            self.report.indispensable = {f"tools[{index}]" for index in lost}
        self.body["tools"] = [tool for index, tool in enumerate(tools) if index not in lost]

    def _fit_choice(self) -> None:
        """Where a choice cannot name tools, offering only those tools asks the same."""
        tools, form = self.body.get("tools"), self.profile.tool_choice
        if not isinstance(tools, list) or (choice := self.choice()) is None:
            return
        mode, names = choice
        is_named = len(names) == 1 and self.get("tool_choice.type") != "allowed_tools"
        if names and not (form == "named" and is_named):
            wanted = set(names)
            if kept := [tool for tool in tools if tool_name(tool) in wanted]:
                if len(kept) < len(tools):
                    self.note("tool_choice", "tool_list_changed", "only the chosen tools are sent")
                self.body["tools"] = kept
                self.set_choice(mode)
        if form == "auto" and mode == "none":
            self.note("tool_choice", "tool_list_changed", "no tool is sent, so none is called")
            for field in ("tools", "tool_choice", "parallel_tool_calls"):
                self.body.pop(field, None)
        elif form == "auto" and mode == "required":
            why = "the server cannot force a call"
            self.report.note(self._origin("tool_choice"), "constraint", why)

    def _fit_fields(self) -> None:
        profile = self.profile
        for field in (*profile.ignored_fields, *profile.rejected_fields):
            if (value := self.get(field)) is not None:
                self._lose(field, value)
        for field, name in profile.renamed_fields.items():
            if (value := self.get(field)) is not None:
                self.put(field, None)
                self.put(name, value)
        for field, value in profile.extra_fields.items():
            self.body[field] = _filled(self.body.get(field), deepcopy(value))

    def _lose(self, field: str, value: Any) -> None:
        """Account for a field that the server ignores, or remove one that it rejects."""
        rejected = field in self.profile.rejected_fields
        setting = self._writer.settings.get(field, field)
        # Losing these values changes nothing, since they are what servers do anyway.
        idle = value in ("auto", {"type": "auto"}, {"type": "text"}) or (
            value == 1 and setting in ("parallel_calls", "choices")
        )
        (self.report.mend if setting in _BOUNDS else self.report.note)(
            self._origin(field),
            "hint_dropped" if idle else _BINDING.get(setting, "hint_dropped"),
            f"the server {'rejects' if rejected else 'ignores'} {field}",
        )
        if rejected:
            self.put(field, None)

    def _origin(self, field: str) -> Path:
        if self.request is None:
            return tuple(field.split("."))
        return self.request.path_of(self._writer.settings.get(field, field))


def tool_name(tool: Any) -> str | None:
    """The name in a tool or a choice of one, whether or not it is nested under its type."""
    if not isinstance(tool, dict):
        return None
    inner = tool.get(str(tool.get("type") or "function"))
    name = (inner if isinstance(inner, dict) else tool).get("name")
    return name if isinstance(name, str) else None


def _lookup(value: Any, field: str) -> Any:
    for key in field.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _store(holder: Json, field: str, value: Any) -> None:
    key, _, rest = field.partition(".")
    if rest:
        inner = holder[key].copy() if isinstance(holder.get(key), dict) else {}
        _store(inner, rest, value)
        value = inner or None
    if value is None:
        holder.pop(key, None)
    else:
        holder[key] = value


def _filled(given: Any, extra: Any) -> Any:
    """What the request says wins over an extra field, key by key."""
    if isinstance(given, dict) and isinstance(extra, dict):
        return given | {key: _filled(given.get(key), value) for key, value in extra.items()}
    return extra if given is None else given
