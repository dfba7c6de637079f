r"""Walking an error's whole body for all that the server says in it.

The cause may stand anywhere: in `param`, in a list of details, in a validation report, or in the
error of another server, which a proxy has written into a string as JSON or as Python prints it.

    {"error": {"message": "Provider returned error", "metadata": {"raw": "{\"msg\": \"...\"}"}}}
    {"error": {"message": "1 error: [{'loc': ('body', 'user'), 'msg': '...', 'input': '...'}]"}}

So every object is entered, except those that repeat the request or the reply. A string counts only
under a name that is known to hold the server's own words. Vendors vary those names (`msg`,
`status_msg`, `errorMessage`), so they are known by their endings.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from deltawire._core import loads
from deltawire._servers.quotations import GAP, Quotations, raw_text_start

# An error that is larger than this is read only in part.
MAX_DEPTH = 12
MAX_VALUES = 1000
MAX_TEXT_LENGTH = 16_384
MAX_TEXTS = 32
MAX_CHARACTERS = 3 * MAX_TEXT_LENGTH  # of all texts, with each level of nesting counted anew
MAX_OBJECTS_IN_TEXT = 4

_TEXT_NAMES = ("message", "msg", "error", "errors", "detail", "details", "description", "raw")
_CODE_NAMES = ("code", "type", "status", "reason", "cause", "quotaid")
_PATH_NAMES = ("param", "parameter", "field", "path", "pointer")
_PLACE_NAMES = ("loc", "path", "field")
_WAIT_NAMES = ("retrydelay", "retryafter", "retryafterseconds")
_SENTENCE_NAMES = ("param", "reason", "cause", "title", "code")  # a code or a path, or else a text
_REPEATS = {
    *("input", "inputs", "request", "requestbody", "payload", "prompt", "value", "received"),
    *("messages", "contents", "content", "tools", "arguments", "choices", "candidates", "output"),
    *("headers", "links"),
}
_OBJECT_START = r"""(?:\[\s*)?\{\s*["']"""
_TOKEN = r"""(?s)(["'])((?:\\.|(?!\1)[^\\])*)(?:\1|\\?$)(\s*:)?|[][{}()]|[\w.+-]+"""


@dataclass(slots=True)
class Complaint:
    """All that an error says, outermost first. None of it is fit for a log."""

    texts: list[str] = field(default_factory=list)  # each on one line, without its quotations
    paths: list[str] = field(default_factory=list)  # the places that fields such as `param` name
    codes: list[str] = field(default_factory=list)  # every type, code, status and reason
    verbatim: list[str] = field(default_factory=list)  # the texts with their quotations
    wait: float | None = None  # the seconds after which the body says to try again

    @property
    def text(self) -> str:
        """The texts, one on each line."""
        return "\n".join(self.texts)


def read_complaint(body: Any, request: bytes | None = None) -> Complaint:
    """Return what an error's parsed body says. `request` is the body that the error answers."""
    walk = _Walk(Quotations(request))
    walk.visit(body, "message", "", 0)
    return walk.found


def parse_body(text: str) -> Any:
    """Return the JSON in a body or its first frame, or else its text or the title of its page."""
    text = text.strip()
    frame = re.match(r"(?:event:.*\n)?data:(.*)", text)
    with suppress(ValueError):
        return loads(frame[1] if frame else text)
    if not text.startswith("<") or re.match(r"<\d+>", text):  # DashScope opens with "<400>".
        return text
    title = re.search(r"<title>([^<]{1,200})", text, re.IGNORECASE)
    return "the upstream sent a web page" + (f": {title[1]}" if title else "")


class _Walk:
    """One pass over an error's body, which fills `found`."""

    def __init__(self, quotations: Quotations) -> None:
        self.found = Complaint()
        self._quotations = quotations
        self._values_left, self._characters_left = MAX_VALUES, MAX_CHARACTERS

    def visit(self, value: Any, name: str, place: str, depth: int) -> None:
        """Read a value that stands under `name`, in an object that is about `place`."""
        self._values_left -= 1
        if depth > MAX_DEPTH or self._values_left < 0 or name in _REPEATS:
            return
        if isinstance(value, dict):
            self._visit_object(value, depth)
        elif isinstance(value, list):
            for entry in value[:MAX_VALUES]:
                self.visit(entry, name, place, depth + 1)
        elif name in _WAIT_NAMES:
            if seconds := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)s?", str(value)):
                self.found.wait = float(seconds[1])
        elif type(value) is int and name.endswith(_CODE_NAMES):
            _add(self.found.codes, str(value))
        elif isinstance(value, str) and value:
            self._visit_string(value[:MAX_TEXT_LENGTH], name, place, depth)

    def _visit_object(self, fields: dict[Any, Any], depth: int) -> None:
        if "role" in fields:
            return  # This is a message of the conversation.
        named = {_letters(name): value for name, value in fields.items() if value is not None}
        places = [_path(named[name]) for name in _PLACE_NAMES if name in named]
        place = next(filter(None, places), "")
        _add(self.found.paths, place)
        # The message leads, wherever it stands among the fields.
        for name in sorted(named, key=lambda name: not name.endswith(("message", "msg"))):
            if not (name in _PLACE_NAMES and isinstance(named[name], list)):
                self.visit(named[name], name, place, depth + 1)

    def _visit_string(self, text: str, name: str, place: str, depth: int) -> None:
        if name.endswith(_TEXT_NAMES) or (name in _SENTENCE_NAMES and " " in text.strip()):
            self._visit_text(text, place, depth)
        elif name in _PATH_NAMES:
            _add(self.found.paths, _path(text))
        elif name.endswith(_CODE_NAMES) and name != "@type":
            _add(self.found.codes, text[:128])

    def _visit_text(self, text: str, place: str, depth: int) -> None:
        """Read a sentence, and the errors that are written into it."""
        found, prefix = self.found, f"{place}: " if place else ""
        if len(found.verbatim) >= MAX_TEXTS or self._characters_left <= 0:
            return
        self._characters_left -= len(text)
        own, nested = self._split(text)
        index, shown = len(found.texts), len(found.verbatim)
        for value in nested:
            self.visit(value, "message", "", depth + 1)
        if own.strip() or len(found.verbatim) == shown:
            found.verbatim[shown:] = [prefix + text]
        if own.strip() and (line := prefix + self._quotations.remove(own)) not in found.texts:
            found.texts.insert(index, line)

    def _split(self, text: str) -> tuple[str, list[Any]]:
        """Return a text without the objects in it, and those of them that are no quotation."""
        own, position = "", 0
        nested: list[Any] = []
        end = raw_text_start(text) or len(text)
        while len(nested) < MAX_OBJECTS_IN_TEXT and (
            opening := re.compile(_OBJECT_START).search(text, position, end)
        ):
            own += text[position : opening.start()]
            value, position = _read_loosely(text, opening.start())
            is_quoted = opening.start() and self._quotations.holds(text[opening.start() : position])
            nested.append(None if is_quoted else value)
            if position > end:  # Those words stood inside the object.
                end = position + (raw_text_start(text[position:]) or len(text))
        return own + text[position:], nested


def _letters(name: object) -> str:
    """Return a field's name in a form that is the same however its words are joined."""
    return str(name).lower().replace("_", "").replace("-", "")


def _add(values: list[str], value: str) -> None:
    if value and value not in values:
        values.append(value)


def _path(value: Any) -> str:
    """Return a place, given as a string or as a list of steps, or "" if the value is neither."""
    if isinstance(value, list):
        steps = [str(step)[:128] for step in value[:32] if type(step) in (str, int)]
        # The request chooses the names of its fields, and could make a sentence of one.
        return ".".join(GAP if " " in step else step for step in steps)
    return value[:512] if isinstance(value, str) and " " not in value else ""


def _read_loosely(text: str, start: int) -> tuple[Any, int]:
    """Return the object or list at `start`, and where it ends.

    No parser takes all that is met here: JSON, Python's notation with calls such as
    `ValueError('...')` in it, and either of them cut short.
    """
    outermost: list[Any] = []
    stack: list[Any] = [outermost]
    name = ""
    for token in re.compile(_TOKEN).finditer(text, start):
        if token[3]:
            name = token[2]
        elif token[0] in ("}", "]", ")"):
            stack.pop()
            if len(stack) == 1:
                return outermost[0], token.end()
        else:
            value = _value(token)
            if isinstance(stack[-1], list):
                stack[-1].append(value)
            elif name:
                stack[-1][name] = value
            name = ""
            if isinstance(value, dict | list):
                stack.append(value)
    return outermost[0], len(text)


def _value(token: re.Match[str]) -> Any:
    """Return a token's string or whole number, the empty container that it opens, or None."""
    if token[1]:
        with suppress(ValueError):
            return loads(f'"{token[2]}"')
        return re.sub(r"\\(.)", lambda escape: " " if escape[1] in "nrt" else escape[1], token[2])
    if token[0] in ("{", "[", "("):
        return {} if token[0] == "{" else []
    return int(token[0]) if re.fullmatch(r"[0-9]{1,18}", token[0]) else None
