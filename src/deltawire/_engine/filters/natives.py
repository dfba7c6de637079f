"""What is shown of native parts, such as a hosted tool's call, and of a response's own fields.

A native part has no one text, and can spell a secret in pieces that no pattern matches:

    {"type": "response.mcp_call_arguments.delta", "delta": "ada@exa"}
    {"type": "response.mcp_call_arguments.delta", "delta": "mple.com"}

So all its events wait for its end. If the filters would change nothing, neither in a piece nor in
the pieces joined, the events pass as they came. Otherwise the part is rebuilt from its filtered
whole, and the pieces are left out.
"""

from collections.abc import Callable, Iterable
from typing import Any

from deltawire._base.enums import Json, PartKind
from deltawire._core import Event, NativeDelta, NativeEvent, Part, PartEnded, PartStarted, dumps
from deltawire._engine.filters.report import FilterReport
from deltawire._engine.filters.scrubber import Scrubber
from deltawire._model.replies.decoder import as_object, parsed
from deltawire._model.replies.structure import UNKNOWN
from deltawire._protocols import PROTOCOLS


def scrubbed_part(report: FilterReport, events: list[Any], is_cut: bool) -> list[Event]:
    """Take all the events of a native part, and return those that may be shown."""
    if not report.rewriting or is_run_by_client(report, events[-1].part):
        return events
    if (masked := masked_part(report, events, is_cut)) is not events:
        report.lose(events[0].index, "text_filtered", "a filter changed text in a native part")
    return masked


def is_run_by_client(report: FilterReport, part: Part) -> bool:
    """Whether a part is an item that a client runs as it stands, and that masking would change."""
    return part.kind is PartKind.NATIVE and report.structure.is_run_by_client(
        as_object(part.native)
    )


def has_offsets(report: FilterReport, part: Part) -> bool:
    """Whether a native part points into the answer, which the filters may yet change."""
    native = as_object(part.native)
    return bool(report.rewriting) and report.structure.without_offsets(native) != native


def without_offsets(report: FilterReport, events: list[Any]) -> list[Any]:
    """Take all the events of a native part, and return them without its offsets in the answer."""
    start, part = events[0], events[-1].part
    native = report.structure.without_offsets(part.native)
    report.lose(start.index, "citations", "they point into filtered text")
    return _rebuilt(start, part, native, native, part.text, [])


def masked_part(report: FilterReport, events: list[Any], is_cut: bool) -> list[Any]:
    """Return a native part's events as the filters leave them: the same list, if unchanged."""
    start, part, structure = events[0], events[-1].part, report.structure
    scrubber = report.scrubber()
    scrubber.reads_numbers, scrubber.is_cut = True, is_cut
    given = [event for event in events if type(event) is NativeEvent]
    fragments = [e.data for e in given if structure.is_fragment(as_object(e.data))]
    whole = [e for e in given if not structure.is_fragment(as_object(e.data))]
    opening, native = (scrubber.scrub(n, structure.of_part(n)) for n in (start.native, part.native))
    data = [scrubber.scrub(event.data, structure.event) for event in whole]
    text = _scrubbed_input(scrubber, part.text)
    is_same = [opening, native, text] == [start.native, part.native, part.text]
    is_same &= data == [event.data for event in whole]
    if is_same and _are_clean(scrubber, report, fragments):
        return events
    kept = [NativeEvent(e.index, e.type, fields) for e, fields in zip(whole, data, strict=True)]
    return _rebuilt(start, part, opening, native, text, kept)


def _rebuilt(
    start: PartStarted, part: Part, opening: Any, native: Any, text: str, kept: list[NativeEvent]
) -> list[Event]:
    """The events of a native part, made from its scrubbed forms."""
    index, choice = start.index, start.choice
    # A part that is a field of the message is named after that field's key.
    is_renamed = part.raw_kind in as_object(part.native).keys() - as_object(native).keys()
    raw_kind = "..." if is_renamed else part.raw_kind
    shown = Part(part.kind, text, index=index, choice=choice, native=native, raw_kind=raw_kind)
    deltas = [NativeDelta(index, text, choice)] if text else []
    begun = PartStarted(index, start.kind, choice, raw_kind, opening)
    return [begun, *deltas, *kept, PartEnded(index, shown)]


def _scrubbed_input(scrubber: Scrubber, text: str) -> str:
    """A hosted tool's streamed input, which stays JSON and agrees with the part's parsed copy."""
    if (value := parsed(text)) is None:
        return str(scrubber.scrub(text))
    # The text is read too, since parsing hides the first value of a key that comes twice.
    shown = scrubber.scrub(value)
    return text if shown == value and scrubber.scrub(text) == text else dumps(shown).decode()


def _are_clean(scrubber: Scrubber, report: FilterReport, fragments: list[Any]) -> bool:
    """Whether the filters would change no fragment, and none of the texts that they make up."""
    joined = _joined(fragments)
    return bool(
        scrubber.scrub(fragments, report.structure.event) == fragments
        and scrubber.scrub(joined, report.structure.event) == joined
    )


def _joined(values: Iterable[Any]) -> Any:
    """JSON values as one list, in which the strings that stand at the same path are joined."""
    texts: list[str] = []
    members: dict[str, list[Any]] = {}
    for value in values:
        if isinstance(value, str):
            texts.append(value)
        for key, child in as_object(value).items():
            members.setdefault(key, []).extend(child if isinstance(child, list) else [child])
    return ["".join(texts), {key: _joined(children) for key, children in members.items()}]


def scrubbed_fields(
    report: FilterReport,
    native: Json | None,
    is_cut: bool,
    names_withheld: Callable[[object], bool],
) -> Json:
    """A response's own fields, filtered, and without those that name a withheld call."""
    if not (native and report.source):
        return report.scrub(native) or {}
    structure, scrubber = report.structure, report.scrubber()
    groups = PROTOCOLS[report.source].encoder().format.native.groups
    kept: Json = {}
    for name, value in native.items():
        own = structure.field_name(name)
        places = {name: structure.response[own]} if own in structure.response else UNKNOWN
        # An unknown field may be a copy of the output, and is then cut where that is.
        scrubber.is_cut = is_cut and not places
        # A key that was joined into a path is no longer the text that it was.
        is_unread = own in structure.token_fields or (own != name and report.scrub(own) != own)
        is_withheld = is_unread or names_withheld(value)
        shown = {} if is_withheld else scrubber.scrub({name: value}, places)
        if name in groups and not _is_clean_group(scrubber, report, as_object(value)):
            shown = {}
        kept |= shown
        if shown != {name: value}:
            detail = "it holds or may repeat what was filtered"
            report.lose(report.shown_path(name[:64]), "native_field", detail)
    return kept


def _is_clean_group(scrubber: Scrubber, report: FilterReport, group: Json) -> bool:
    """Whether a group of the deltas' unknown fields can be shown.

    Such fields may hold the text token by token, so they are also read joined.
    """
    if report.has_changed or any(report.shown_path(path) != path for path in group):
        return False
    joined = _joined([group])
    return bool(scrubber.scrub(joined) == joined)
