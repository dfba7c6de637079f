"""The base of each protocol's writer, which turns the neutral request into a body.

A writer writes for the API of its protocol's vendor. This file has the decisions that are the same
on any wire: which reasoning may be replayed, what tools are called, whether a schema can stay
strict, and which settings have a field. Whatever cannot be written is reported at the path that it
had in the client's request.

What a particular server does differently is applied afterwards, by `fitter.py`. A writer reads the
profile only to choose between forms, and `_protocols/common/profile_rules.py` lists those keys.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._core import dumps, loads, survey
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.requests import schemas
from deltawire._model.requests.history import History, HistoryEntry, IdRule, Turn
from deltawire._model.requests.media import marker
from deltawire._model.requests.names import Names
from deltawire._model.requests.neutral import (
    Call,
    Instruction,
    Media,
    Message,
    Path,
    Reasoning,
    Request,
    Scope,
    Tool,
    ToolChoice,
)
from deltawire._model.requests.plain_json import MAX_DEPTH, as_plain, report_rounding
from deltawire._model.requests.policy import LossReport, quoted
from deltawire._model.requests.profile import EFFORTS, VENDOR, Profile
from deltawire._model.requests.state import Recipient, why_unusable

_id_rule = lru_cache(maxsize=64)(IdRule)  # It has no state, and depends only on a profile.


class RequestWriter:
    """Each protocol's writer extends this with its API's rules and a `write`."""

    vendor: ClassVar[str]
    id_characters: ClassVar[str] = "any"
    id_max_length: ClassVar[int] = 64
    names_begin_with_letter: ClassVar[bool] = False  # or with an underscore
    sampling_fields: ClassVar[Sequence[str]]
    efforts: ClassVar[Sequence[str]] = EFFORTS
    freeform_tools: ClassVar[bool | None] = False  # None: no server of the protocol has them
    settings: ClassVar[Mapping[str, str]]  # the neutral name behind each wire field
    defaults: ClassVar[Json] = {}  # the values that the API assumes for fields that are absent

    def __init__(
        self, request: Request, recipient: Recipient, profile: Profile, report: LossReport
    ) -> None:
        self.request = request
        self.recipient = recipient
        self.profile = profile
        self.report = report
        freeform = self.freeform_tools
        if freeform is not None and profile.freeform_tools is not None:
            freeform = profile.freeform_tools
        self.names = Names(wraps_freeform=not freeform, needs_letter=self.names_begin_with_letter)
        self.names.define(request.tools)
        self.crosses_vendors = request.vendor not in (None, self.vendor)
        # A profile's rules report on instructions, and need to know where the client had each.
        # `sources` goes by the `id` of a written message. The first instruction may become a field.
        self.sources: dict[int, tuple[Json, Path]] = {}
        self.prompt_source: Path = ()
        self.gets_search = False  # whether a web search will be added to the written tools

    @property
    def output_schema_path(self) -> Path:
        """Where the client had its answer's schema. Most protocols have it inside the format."""
        output = self.request.output
        return (output and output.schema_path) or (self.request.path_of("output"), "schema")

    @property
    def takes_any_json(self) -> bool:
        """Whether the client's JSON mode allows any value, as Gemini's does, or only an object."""
        return self.request.vendor == "google"

    @classmethod
    def carried_breakpoints(cls, profile: Profile) -> Collection[str]:
        """The fields of a client's cache breakpoints that the server has a form for."""
        return ()

    @classmethod
    def id_rule(cls, profile: Profile) -> IdRule:
        """The rule for call ids: the profile's, with the vendor's where it says nothing."""
        characters = profile.id_characters or cls.id_characters
        most = profile.id_max_length or cls.id_max_length
        return _id_rule(characters, profile.id_min_length, most)

    @staticmethod
    def unenforced(schema: Json) -> list[str]:
        """The keywords of this one schema that the protocol's strict mode cannot enforce."""
        return []

    @classmethod
    def limit_field(cls, profile: Profile) -> str:
        """The field that holds the token limit once this profile has been applied, or ""."""
        return next((k for k, name in cls.settings.items() if name == "max_tokens"), "")

    def write(self) -> Json:
        """Return the body for the request."""
        raise NotImplementedError

    def note(self, setting: str, code: LossCode, detail: str = "") -> None:
        """Report a loss at the place where the client had one of the request's settings."""
        self.report.note(self.request.path_of(setting), code, detail)

    def opening(self) -> Json:
        """A new body, with the model if the request names one."""
        return PROTOCOLS[self.recipient.protocol].endpoint.model_in_body(self.request.model)

    def omit_defaults(self, body: Json) -> None:
        """Remove the fields that say only what the API assumes, since some server rejects each.

        One stays if the server or the profile would otherwise fill the gap with another value.
        """
        for field, value in self.defaults.items():
            is_needed = field in self.profile.extra_fields or field in self.profile.stated_defaults
            if body.get(field) == value and not is_needed:
                del body[field]

    def history(self) -> tuple[list[Instruction], list[HistoryEntry]]:
        """The opening instructions, and the conversation that follows them."""
        history = History(self.names, self.id_rule(self.profile), self.report)
        history.arrange(self.request.items)
        prompt, entries = history.prompt, history.entries
        if prompt:
            self.prompt_source = prompt[0].path
        if Instruction in map(type, entries):
            entries = self._with_instructions_placed(entries)
        if self.request.items and not prompt and not entries:
            self.note("items", "constraint", "no message is left to send")
        last = entries[-1] if entries else None
        if self.crosses_vendors and type(last) is Turn and not last.results:
            self.report.note(last.items[-1].path, "prefill")
        return prompt, entries

    def traced(self, message: Json, instruction: Instruction) -> Json:
        """Note that `message` was written for `instruction`, and return it."""
        self.sources[id(message)] = message, instruction.path
        return message

    def _with_instructions_placed(self, entries: list[HistoryEntry]) -> list[HistoryEntry]:
        """The entries with each later instruction in the form that `later_instruction` gives."""
        last_user = len(entries) - 1
        while last_user >= 0 and not _has_user_side(entries[last_user]):
            last_user -= 1
        placed: list[HistoryEntry] = []
        for index, entry in enumerate(entries):
            if type(entry) is not Instruction:
                placed.append(entry)
            elif entry.scope == Scope.TURN and index < last_user and not self.keeps_expired():
                self.report.note(entry.path, "instruction_expired")
            else:
                placed.append(self.later_instruction(entry))
        return placed

    def keeps_expired(self) -> bool:
        """Whether an instruction for an earlier turn can be sent, marked as having expired."""
        return False

    def later_instruction(self, instruction: Instruction) -> Instruction | Message:
        """What to write for an instruction that comes after the conversation has begun."""
        return instruction

    def as_user(self, instruction: Instruction, why: str) -> Message:
        """An instruction as marked user text. The change is reported with the reason `why`."""
        self.report.note(instruction.path, "instruction_role", why)
        text = instruction.content
        text = text if isinstance(text, str) else "\n\n".join(text)
        return Message("user", as_user_text(text), instruction.path)

    def own_state(self, item: Reasoning) -> Json | None:
        """The opaque state of this reasoning if the recipient issued it, and else None."""
        envelope = item.envelope
        return (envelope.state or None) if envelope and self.recipient.owns(envelope) else None

    def replayed(self, turn: Turn) -> Sequence[Message | Call | Json | str]:
        """The turn with each reasoning item as the issuer's own state, as text, or left out."""
        if not turn.reasons:
            return turn.items  # type: ignore[return-value]
        kept: list[Message | Call | Json | str] = []
        # Text directly before the issuer's state is only its visible copy.
        unsigned: list[Reasoning] = []
        for item in turn.items:
            if type(item) is not Reasoning:
                if unsigned:
                    kept += self.replayed_texts(unsigned, turn)
                    unsigned = []
                kept.append(item)
            elif (state := self.own_state(item)) is None:
                unsigned.append(item)
            else:
                kept += self.replayed_texts([other for other in unsigned if other.envelope], turn)
                kept.append(state)
                unsigned = []
        if unsigned:
            kept += self.replayed_texts(unsigned, turn)
        return kept

    def replayed_texts(self, items: list[Reasoning], turn: Turn | None) -> list[str]:
        """What can be replayed of reasoning that holds none of the recipient's state.

        Unless the profile decides, a model gets back what it thought before the calls of a `turn`,
        since it goes on from there when it sees their results. That needs an envelope, which shows
        that the server sends such text. The vendors send none, and reject it.
        """
        # An envelope also speaks for the bare text directly before it.
        envelopes, envelope = [], None
        for item in reversed(items):
            envelope = item.envelope or envelope
            envelopes.append(envelope)
        replay, texts = self.profile.reasoning_replay, []
        is_needed = replay is None and turn is not None and bool(turn.results)
        for item, envelope in zip(items, reversed(envelopes), strict=True):
            if not (self.recipient.owns(envelope) if envelope else self.recipient.owns_untagged):
                self.report.note(item.path, "reasoning_dropped", why_unusable(item.envelope))
            elif item.text and (replay or (is_needed and envelope)):
                texts.append(item.text)
            elif item.text:
                self.report.note(item.path, "reasoning_dropped", "reasoning text is not replayed")
        return texts

    def assistant_texts(self, message: Message) -> list[str]:
        """The texts of an assistant's message. Media there is unsupported, and leaves a marker."""
        content = message.content
        if isinstance(content, str):
            return [content] if content else []
        if len(content) == 1 and type(only := content[0]) is str and only:
            return [only]
        if not any(content):
            self.report.note(message.path, "empty_content")
        return [
            part if isinstance(part, str) else self.omitted(part, "an assistant's turn is text")
            for part in content
            if part
        ]

    def arguments_text(self, call: Call) -> str:
        """A call's arguments as JSON text, or a free-form call's input."""
        if isinstance(call.arguments, str):
            return call.arguments or ("" if call.freeform else "{}")
        try:
            return dumps(call.arguments).decode()
        except (TypeError, ValueError, RecursionError):
            raise self.report.malformed(call.path, "JSON arguments", call.arguments) from None

    def arguments_object(self, call: Call) -> Json:
        """A call's arguments as an object. A text that holds none is reported as unsupported."""
        text = call.arguments
        if not isinstance(text, str):
            return text
        try:
            arguments = loads(text)
        except ValueError:
            arguments = text.strip() or None
        if isinstance(arguments, dict):
            if survey(arguments, MAX_DEPTH) and as_plain(arguments)[1]:
                report_rounding(text, self.report, call.path or "items")
            return arguments
        if arguments is None:
            return {}
        client_id = quoted(self.names.client_ids.get(call.id, call.id))
        self.report.note(call.path, "invalid_arguments", f"call {client_id} holds no JSON object")
        return {"invalid_arguments": text}

    def omitted(self, media: Media, why: str) -> str:
        """Report media as unsupported, and return the marker that is sent if that is allowed."""
        if media.file_id and self.crosses_vendors:
            self.report.note(media.path, "file_id", "the file is stored with another vendor")
        else:
            self.report.note(media.path, "media", why)
        return marker(media)

    def file_id(self, media: Media) -> str | None:
        """The media's file id, or None if it was issued by another vendor than the target's."""
        return None if self.crosses_vendors else media.file_id

    def tools(self) -> list[Tool]:
        """The tools under the upstream's names, each with a schema and a definite `strict`."""
        fitted = []
        for tool in self.request.tools:
            name = self.names.upstream_names[tool.namespace, tool.name]
            if name != tool.name:
                self.report.note(tool.path, "renamed", f"the tool is now {name}")
            if not tool.freeform:
                schema, strict = self._parameters(tool)
                fitted.append(Tool(name, tool.description, schema, strict, tool.path))
            elif self.names.wraps_freeform:
                fitted.append(Tool(name, tool.description, self._wrapper(tool), False, tool.path))
            else:
                fitted.append(replace(tool, name=name))
        return fitted

    def _parameters(self, tool: Tool) -> tuple[Json, bool]:
        """A function's schema as the target takes it, and whether the tool is strict there."""
        path = (tool.path, tool.schema_key)
        schema = self.schema(tool.schema, path)
        if schema and not schemas.ROOT_COMBINATORS.isdisjoint(schema):
            if tool.strict:
                self.report.note(path, "schema_not_enforced", "a combinator at its root")
            return schemas.as_parameters(schemas.flattened(schema, path, self.report)), False
        parameters = schemas.as_parameters(schema)
        if tool.strict is False or not self._stays_strict(tool, schema):
            return parameters, False
        # Both vendors' strict modes take only closed objects.
        if not parameters.get("properties") and "$ref" not in parameters:
            return {**parameters, "additionalProperties": False}, True
        if self.crosses_vendors:
            parameters = schemas.enforceable(parameters, path, self.lacking, self.report)
        return parameters, True

    def schema(self, schema: Json | None, path: Path) -> Json | None:
        """A schema as the vendor's API takes it, whether or not it is strict."""
        return schema

    def lacking(self, schema: Json) -> list[str]:
        """The `unenforced` keywords of one schema, less those that the profile will remove."""
        found = self.unenforced(schema)
        return found and [key for key in found if key not in self.profile.rejected_keywords]

    def _stays_strict(self, tool: Tool, schema: Json | None) -> bool:
        """Whether a tool that is strict, by request or by default, can be so at the target."""
        path = (tool.path, tool.schema_key)
        if tool.strict:
            return self.can_enforce(schema or {}, path)
        parameters = schemas.as_parameters(schema)
        will_be_open = "additionalProperties" in self.profile.rejected_keywords
        if will_be_open or schemas.obstacles(
            parameters, path, self.lacking, self.report, closed=True
        ):
            self.report.note(tool.path, "schema_changed", "strict by default there, but not here")
            return False
        return True

    def can_enforce(self, schema: Json, path: Path) -> bool:
        """Whether the target can enforce a strict schema. Each obstacle is reported."""
        if not self.crosses_vendors:
            return True
        obstacles = schemas.obstacles(schema, path, self.lacking, self.report, closed=False)
        for obstacle in obstacles:
            self.report.note(obstacle, "schema_not_enforced", "outside the target's strict subset")
        return not obstacles

    def _wrapper(self, tool: Tool) -> Json:
        """The schema of the function that stands for a free-form tool: one string, `input`."""
        self.report.note(tool.path, "freeform_wrapped")
        description = "The tool's whole input, as plain text."
        if tool.grammar:
            self.report.note((tool.path, "format"), "grammar")
            description += " It must match this {} grammar:\n{}".format(*tool.grammar)
        return {
            "type": "object",
            "properties": {"input": {"type": "string", "description": description}},
            "required": ["input"],
            "additionalProperties": False,
        }

    def tool_choice(self) -> ToolChoice | None:
        """The choice under the upstream's names. None without tools: servers reject that."""
        choice = self.request.tool_choice
        if choice is None:
            return None
        if not self.request.tools:
            if choice.mode == "required":
                self.note("tool_choice", "constraint", "a call is required, but no tool is left")
            return None
        if not choice.names:
            return choice
        # A choice names no namespace, so a name means the plain tool, or else each namesake.
        namesakes: dict[str, list[str]] = {}
        for upstream_name, tool in self.names.tools.items():
            namesakes.setdefault(tool.name, []).append(upstream_name)
        names: list[str] = []
        for name in dict.fromkeys(choice.names):
            if name in namesakes and (None, name) not in self.names.upstream_names:
                names += namesakes[name]
            else:
                names.append(self.names.upstream_name(name))
        return ToolChoice(choice.mode, names)

    def effort(self, profile: Profile = VENDOR) -> str | None:
        """The request's effort, or the nearest one that the vendor's API or `profile` has."""
        if self.request.effort is None:
            return None
        effort, why = nearest_effort(self.request.effort, self.efforts, profile)
        if effort != self.request.effort:
            self.note("effort", "reasoning_setting", why)
        return effort

    def sampling(self) -> Json:
        """The sampling settings that the vendor's API has a field for, or this server adds."""
        accepted = (*self.sampling_fields, *(self.profile.sampling or ()))
        return self._accepted(self.request.sampling, accepted, "sampling")

    def hints(self, accepted: Collection[str]) -> Json:
        """The request's hints that are among `accepted`. The others are reported."""
        return self._accepted(self.request.hints, accepted, "hint_dropped")

    def _accepted(self, values: Json, accepted: Collection[str], code: LossCode) -> Json:
        kept: dict[str, Any] = {}
        for name, value in values.items():
            if name in accepted:
                kept[name] = value
            else:
                self.note(name, "constraint" if name == "moderation" else code)
        return kept

    def stop(self, most: int) -> list[str]:
        """The first `most` stop sequences. Any more are reported as unsupported."""
        if len(self.request.stop) > most:
            self.note("stop", "stop_sequences", f"the target takes {most or 'none'}")
        return list(self.request.stop[:most])


def as_user_text(instruction: str) -> str:
    """An instruction, marked as one, for a place where only the user may speak."""
    return f"<system>\n{instruction}\n</system>"


def nearest_effort(effort: str, usual: Sequence[str], profile: Profile) -> tuple[str | None, str]:
    """The effort to send, and what to report if that is another. `usual` are the API's levels."""
    levels = usual if profile.efforts is None else profile.efforts
    if effort in levels and profile.thinking != "none":
        return effort, ""
    # Asking for a little reasoning must not switch it off.
    levels = [level for level in levels if level != "none"]
    if profile.thinking == "none" or effort not in EFFORTS or not levels:
        return None, "the target takes no such effort"
    rank = EFFORTS.index(effort)
    nearest = min(levels, key=lambda level: abs(EFFORTS.index(level) - rank))
    return nearest, f"{effort} became {nearest}"


def _has_user_side(entry: HistoryEntry) -> bool:
    return type(entry) is Message or (type(entry) is Turn and bool(entry.results))
