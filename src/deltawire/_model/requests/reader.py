"""The base of each protocol's reader, which turns a client's body into the neutral request.

A reader accounts for every field. It reads the field, or reports it as a loss, or raises
`MalformedRequest` if its type is wrong. Each of those names a path in the client's body:

    {"messages": [{"role": "user", "content": 7}]}
    -> messages[0].content: a string or an array was expected

So nearly every method takes the path of the object that it reads. A path is a nest of tuples, which
is cheap to build and is spelt out only for a loss or an error.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import count, repeat
from typing import Any, ClassVar, TypeVar, final

from deltawire._base.enums import Json
from deltawire._base.losses import LossCode
from deltawire._model.envelopes import Envelope, is_sealed
from deltawire._model.protocol import PROTOCOLS
from deltawire._model.requests.media import marker
from deltawire._model.requests.neutral import (
    Content,
    Instruction,
    Media,
    Path,
    Reasoning,
    Request,
    Scope,
)
from deltawire._model.requests.policy import LossReport, quoted, type_name
from deltawire._model.requests.state import open_envelope

T = TypeVar("T")
_PLAIN_OBJECT = frozenset([dict])


@final
class MarkedText(str):
    """A text that ends at a breakpoint. Plain texts have no path, which keeps them cheap."""

    path: Path


class RequestReader:
    """Each protocol's reader extends this with a `read` that fills `request`.

    A long history is mostly text, calls and results, and a method call costs more than reading
    one of their fields. So readers test those in line, and come here for the rest and for errors.
    """

    protocol: str
    vendor: str
    # The top-level fields that hold a sampling setting under its neutral name, each with its type.
    # `float` stands for any number.
    sampling_fields: ClassVar[Mapping[str, type]] = {}
    search_types: ClassVar[tuple[str, ...]] = ()  # how the `type` of a hosted web search begins

    def __init__(self, report: LossReport) -> None:
        self.report = report
        self.request = Request(vendor=self.vendor)
        self.items = self.request.items

    def read(self, body: Json) -> Request:
        """Read a whole body, and return the neutral request."""
        raise NotImplementedError

    def indispensable_tools(self) -> set[str]:
        """After `read`: the paths of the dropped tools that no `allow` can do without."""
        return set()

    def need(self, source: Json, key: str, kind: type[T], path: Path) -> T:
        """`source[key]`, which must be of this type."""
        value = source.get(key)
        if isinstance(value, kind):
            return value
        raise self.report.malformed((path, key), type_name(kind), value)

    def need_strings(self, source: Json, path: Path, *keys: str) -> None:
        """Raise `MalformedRequest` unless each of these keys holds a string."""
        for key in keys:
            self.need(source, key, str, path)

    def only_strings(self, values: list[Any], path: Path) -> list[str]:
        """The array at `path`, which must hold nothing but strings."""
        for index, value in enumerate(values):
            if not isinstance(value, str):
                raise self.report.malformed((path, index), "a string", value)
        return values

    def maybe(self, source: Json, key: str, kind: type[T], path: Path) -> T | None:
        """`source[key]`, which must be of this type or None. A boolean is no integer here."""
        value = source.get(key)
        if value is None or (isinstance(value, kind) and (kind is bool or type(value) is not bool)):
            return value
        raise self.report.malformed((path, key), type_name(kind), value)

    def one_of(self, source: Json, key: str, choices: tuple[str, ...], path: Path) -> str:
        """`source[key]`, which must be one of these strings."""
        value = source.get(key)
        if isinstance(value, str) and value in choices:
            return value
        raise self.report.malformed((path, key), f"one of {', '.join(choices)}", value)

    def objects(
        self, values: Any, path: Path, expected: str = "an array"
    ) -> Iterator[tuple[Json, Path]]:
        """Each object of an array, with its path."""
        if not isinstance(values, list):
            raise self.report.malformed(path, expected, values)
        if not _PLAIN_OBJECT.issuperset(map(type, values)):
            for index, value in enumerate(values):
                if not isinstance(value, dict):
                    raise self.report.malformed((path, index), "an object", value)
        return zip(values, zip(repeat(path), count()))  # noqa: B905 (a keyword slows the call)

    def content(self, value: Any, path: Path) -> Content:
        """A message's content, which is a string or an array of parts."""
        return value if isinstance(value, str) else self.parts(value, path)

    def parts(self, value: Any, path: Path) -> list[str | Media]:
        """The texts and media in an array of content parts."""
        parts: list[str | Media] = []
        for source, at in self.objects(value, path, "a string or an array"):
            self.add_part(source, at, parts)
        return parts

    def add_part(self, source: Json, path: Path, parts: list[str | Media]) -> None:
        """Read one part into `parts`. A text that ends at a cache breakpoint remembers its path."""
        self.part(source, path, parts)
        marked = self.report.breakpoints
        if marked and path in marked and parts and type(parts[-1]) is str:
            parts[-1] = text = MarkedText(parts[-1])
            text.path = path

    def part(self, source: Json, path: Path, parts: list[str | Media]) -> None:
        """Add what one content part holds to `parts`."""
        raise NotImplementedError

    def instruction(self, content: Content, role: str, scope: Scope, path: Path) -> None:
        """Add a system or developer message. Media in it is unsupported, and leaves a marker."""
        if not isinstance(content, str):
            for part in content:
                if isinstance(part, Media):
                    self.report.note(part.path, "media", "an instruction holds only text")
            content = [part if isinstance(part, str) else marker(part) for part in content]
        if content:
            self.items.append(Instruction(content, role, scope, path))
        elif content == "" and scope != Scope.GLOBAL:
            self.report.note(path, "empty_content")

    def reasoning(self, text: str, carrier: object, native: Json, path: Path) -> None:
        """Add reasoning whose `carrier` field holds an envelope, native state or nothing."""
        envelope = None
        if isinstance(carrier, str) and is_sealed(carrier):
            envelope = open_envelope(carrier, path, self.report)
        elif carrier:
            envelope = Envelope(self.protocol, self.protocol, native)
        if text or envelope:
            self.items.append(Reasoning(text, envelope, path))

    def foreign(self, source: Json, path: Path, code: LossCode = "native_item") -> None:
        """Report as unsupported a tool, item or block whose type no other protocol has."""
        self.report.note(path, code, f"the type {quoted(self.need(source, 'type', str, path))}")

    def hosted_tool(self, source: Json, path: Path) -> None:
        """Report as unsupported the offer of a tool that the provider defines."""
        self.foreign(source, path, "hosted_tool")
        if source["type"].startswith(self.search_types):
            self.report.web_searches.append(self.report.losses[-1])

    def setting(self, name: str, source: Json, key: str, kind: type, path: Path = ()) -> None:
        """Read the optional field `source[key]` into the request's setting `name`."""
        value = source.get(key)
        if value is not None:
            checked = value if type(value) is kind else self.maybe(source, key, kind, path)
            self.set(name, checked, (path, key))

    def set(self, name: str, value: object, path: Path) -> None:
        """Set one of the request's settings, and record where the client had it."""
        setattr(self.request, name, value)
        self.request.paths[name] = path

    def overrule(self, name: str, value: object, path: Path, code: LossCode) -> None:
        """Set what a request can say in two places, and report the other if they disagree."""
        if getattr(self.request, name) not in (None, value):
            self.report.note(self.request.path_of(name), code, "another field overrides it")
        self.set(name, value, path)

    def hint(self, name: str, source: Json, key: str, path: Path = ()) -> None:
        """Keep `source[key]`, if it holds anything, as the request's hint `name`."""
        if source.get(key) not in (None, {}):
            self.request.hints[name] = source[key]
            self.request.paths[name] = (path, key)

    def stop(self, body: Json, key: str) -> None:
        """Read the stop sequences, which are one string or an array of them."""
        if (value := body.get(key)) is None:
            return
        sequences = [value] if isinstance(value, str) else self.maybe(body, key, list, ()) or []
        self.set("stop", self.only_strings(sequences, key), key)

    def top_level(
        self,
        body: Json,
        known: Collection[str],
        hints: Collection[str],
        unsupported: Mapping[str, LossCode],
    ) -> None:
        """Read the fields that all protocols share, and report those that no reader uses."""
        endpoint = PROTOCOLS[self.protocol].endpoint
        # Where the URL holds these two, a field of the same name means nothing, and is reported.
        asking = () if endpoint.ask_in_url else (endpoint.model_field, endpoint.stream_field)
        if asking:
            self.setting("model", body, endpoint.model_field, str)
            self.setting("stream", body, endpoint.stream_field, bool)
        rest = {}
        for key, value in body.items():
            if key in known or key in asking or value is None:
                continue
            if key in self.sampling_fields:
                if (kind := self.sampling_fields[key]) is not float:
                    self.need(body, key, kind, ())
                elif isinstance(value, bool) or not isinstance(value, int | float):
                    raise self.report.malformed(key, "a number", value)
                self.request.sampling[key] = value
            elif key not in unsupported:
                rest[key] = value
            elif value not in (False, [], ""):
                self.report.note(key, unsupported[key])
        if rest:
            self.report.unread(rest, (), (), hints)
