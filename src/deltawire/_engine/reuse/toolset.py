"""Reusing the conversion of a request's tools, which an agent repeats with each turn.

Their definitions take tens of kilobytes, and cost more to convert than a turn's new entries. While
their bytes stay the same, the request is converted with only a few of them, the *sample*, and the
remembered output takes the sample's place:

    "tools": [read, write, grep, glob, {"type": "custom", ...}]
    "tools": [read, {"type": "custom", ...}]

The sample has one tool of each form, and every tool that is renamed or bears a cache breakpoint. A
call needs only the name of any other tool, and `SPARED_TOOLS` tells the writer those. If the
sample's output or its losses differ from the remembered ones, the request has done something to its
tools, and is converted with all of them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from deltawire._base.enums import Json
from deltawire._base.losses import Loss
from deltawire._core import dumps, entry_starts
from deltawire._engine.conversion import Conversion
from deltawire._engine.reuse.checks import Convert, Converted
from deltawire._model.requests.names import SPARED_TOOLS, Names, RepeatedTools
from deltawire._model.requests.policy import CACHE_FIELDS, spell
from deltawire._model.requests.settling import OUTSIDE, entry_of, in_history_order
from deltawire._protocols import PROTOCOLS

MIN_TOOLS = 6
# The tools are kept as text, parsed, converted, written and echoed. That takes a multiple of their
# text, and more for each list or object, which two bytes of text can ask for.
_SIZE_FACTOR, _CONTAINER_BYTES = 6, 128


class _SampleTraces(NamedTuple):
    """All by which a conversion with the sample could show that the tools have changed."""

    choice: object
    written: object
    defined: dict[tuple[str | None, str], str]  # the sample's names, and their new ones
    wraps_freeform: bool
    calls_unknown_tool: bool
    losses: list[Loss]


@dataclass(slots=True, repr=False)
class Toolset:
    """A conversation's tools, and what became of them."""

    field: str
    opening: bytes  # their JSON as the client wrote it, from the first tool up to the last
    last: bytes  # the last tool, as `dumps` writes it
    tools: list[Any]
    sample: list[Any]
    written_field: str
    written: list[Any]
    json: orjson.Fragment
    names: Names
    losses: list[Loss]  # all those that point outside the history
    history: str
    choice_field: str
    size: int  # about how many bytes all this keeps alive
    sample_outcome: _SampleTraces | None = None
    # Where `opening` was last found, from the start of its request and from the end.
    place: tuple[int, int] = (0, 0)

    def convert(self, convert: Convert, body: Json) -> Conversion:
        """Return what `convert` makes of a body, sparing its tools if they are these."""
        if body.get(self.field) is self.tools:
            conversion = self._sampled(convert, body)
            outside, inside = _split(conversion.losses, self.history)
            if self._outcome(body, conversion, outside, inside) == self.sample_outcome:
                return self._completed(body, conversion, inside)
            return self.marked(convert(body))
        return convert(body)

    def marked(self, conversion: Conversion) -> Conversion:
        """Return a conversion that was made with all these tools, noting that they are shared."""
        conversion._names.repeated_tools = self.names.repeated_tools
        return conversion

    def prove(self, now: Converted, convert: Convert) -> bool:
        """Convert a request with the sample, and return whether that gives what all tools gave."""
        sampled, names = self._sampled(convert, now.body), self.names
        outside, inside = _split(sampled.losses, self.history)
        self.sample_outcome = outcome = self._outcome(now.body, sampled, outside, inside)
        completed = self._completed(now.body, sampled, inside)
        return (
            outcome.written is not None
            and not outcome.calls_unknown_tool
            and outcome.wraps_freeform == names.wraps_freeform
            and outcome.defined.items() <= names.upstream_names.items()
            and (completed.body, completed.losses) == (now.conversion.body, now.losses)
        )

    def for_writing(self, body: Json) -> Json:
        """Return an output with its tools as ready JSON, if they are these."""
        is_known = body.get(self.written_field) is self.written
        return body | {self.written_field: self.json} if is_known else body

    def _sampled(self, convert: Convert, body: Json) -> Conversion:
        """Return what `convert` makes of a body with the sample in place of its tools."""
        token = SPARED_TOOLS.set(self.names.unchanged)
        try:
            return convert(body | {self.field: self.sample})
        finally:
            SPARED_TOOLS.reset(token)

    def _outcome(
        self, body: Json, sampled: Conversion, outside: list[Loss], inside: list[Loss]
    ) -> _SampleTraces:
        names = sampled._names
        return _SampleTraces(
            body.get(self.choice_field),
            sampled.body.get(self.written_field),
            names.upstream_names,
            names.wraps_freeform,
            bool(names.first_calls),
            outside + (inside and [loss for loss in inside if loss.code == "tool_list_changed"]),
        )

    def _completed(self, body: Json, sampled: Conversion, inside: list[Loss]) -> Conversion:
        """Turn the conversion with the sample, and its history's losses, into that with all."""
        ids = sampled._names
        sampled.body[self.written_field], sampled._client_body = self.written, body
        sampled._names = self.names.with_ids(ids.upstream_ids, ids.client_ids)
        sampled.losses = self.losses + (inside and in_history_order(inside, self.history))
        return sampled


def learn_toolset(now: Converted, text: bytes, convert: Convert) -> Toolset | None:
    """Return the tools of a request whose `text` has them, or None if they cannot be spared."""
    conversion, names, history = now.conversion, now.conversion._names, now.source.history_field
    source = PROTOCOLS[conversion.source].requests().turns
    written_field = PROTOCOLS[conversion.target].requests().turns.TOOLS_FIELD
    tools, written = now.body.get(source.TOOLS_FIELD), conversion.body.get(written_field)
    starts = entry_starts(text, source.TOOLS_FIELD.encode())
    outside, inside = _split(now.losses, history)
    if not (isinstance(tools, list) and isinstance(written, list)) or len(starts) < MIN_TOOLS:
        return None
    # A history that names or changes a tool itself depends on which the others are.
    if names.first_calls or any(loss.code == "tool_list_changed" for loss in inside):
        return None
    toolset = Toolset(
        source.TOOLS_FIELD,
        text[starts[0] : starts[-1]],
        bytes(memoryview(dumps(tools[-1]))),
        tools,
        _sample(tools, source.TOOLS_FIELD, names),
        written_field,
        written,
        orjson.Fragment(bytes(memoryview(orjson.dumps(written)))),
        names.with_ids(set(), {}),
        outside,
        history,
        source.CHOICE_FIELD,
        _size(tools),
    )
    toolset.names.repeated_tools = RepeatedTools(tools)
    return toolset if toolset.prove(now, convert) else None


def _size(tools: list[Any]) -> int:
    text = dumps(tools)
    return _SIZE_FACTOR * len(text) + _CONTAINER_BYTES * (text.count(b"{") + text.count(b"["))


def _sample(tools: list[Any], field: str, names: Names) -> list[Any]:
    """Return the first tool of each form, and each that a call or a breakpoint could depend on."""
    special = {
        spell(tool.path).partition("]")[0]
        for name, tool in names.tools.items()
        if name not in names.unchanged or tool.freeform or tool.call_item
    }
    marks, forms, sample = [name.encode() for name in CACHE_FIELDS], set(), []
    for index, tool in enumerate(tools):
        form, json = (*tool, tool.get("type")), dumps(tool)
        if form not in forms or f".{field}[{index}" in special or any(m in json for m in marks):
            sample.append(tool)
        forms.add(form)
    return sample


def _split(losses: list[Loss], history: str) -> tuple[list[Loss], list[Loss]]:
    """Return the losses that point outside the history, and the others."""
    outside: list[Loss] = []
    inside: list[Loss] = []
    for loss in losses:
        (outside if entry_of(history, loss) == OUTSIDE else inside).append(loss)
    return outside, inside
