"""The interface that a filter implements, and the filter that judges calls."""

from collections.abc import Callable, Iterable, Mapping
from inspect import iscoroutinefunction

from deltawire._base.enums import PartKind
from deltawire._core import StreamEnded, ToolCall

FILTER_FAILED = "filter_failed"  # the code of the error that ends a stream whose filter raised
CALL_MASKED = "a filter changed the arguments that are shown"  # the detail of that loss


class Rewriter:
    """Rewrites one text as its pieces arrive. It serves no other, so it may keep state."""

    __slots__ = ()

    def feed(self, text: str, /) -> str:
        """Take the next piece, and return what the client may now be shown."""
        return text

    def close(self) -> str:
        """The text is whole: return what was held back. A text that is cut is never closed."""
        return ""

    def _feed_parts(self, pieces: list[str], is_last: bool) -> list[str]:
        """Like `feed` and `close`, for a text that runs through several parts.

        A part ends between each two pieces, in the argument and in the result. So `["ab", "c"]`
        says that "ab" ends one part and "c" begins the next. While text is held, the end of its
        part is held too, but all have come out after the call with `is_last`.
        """
        shown = [piece and self.feed(piece) for piece in pieces]
        if is_last:
            shown[-1] += self.close()
        return shown

    def _replaced(self) -> Mapping[str, str]:
        """What has been taken out, each with its replacement, as far as that is known."""
        return {}


class Chain(Rewriter):
    """Several rewriters of one text, each of which reads what the one before it shows."""

    __slots__ = ("_rewriters",)

    def __init__(self, rewriters: list[Rewriter]) -> None:
        self._rewriters = rewriters

    def feed(self, text: str, /) -> str:
        for rewriter in self._rewriters:
            text = text and rewriter.feed(text)
        return text

    def _feed_parts(self, pieces: list[str], is_last: bool) -> list[str]:
        for rewriter in self._rewriters:
            pieces = rewriter._feed_parts(pieces, is_last)
        return pieces

    def _replaced(self) -> Mapping[str, str]:
        return {old: new for entry in self._rewriters for old, new in entry._replaced().items()}


class Filter:
    """The base of filters, which change or withhold what a reply shows. Override any method.

    One object serves many streams at once, also across threads.
    """

    def start(self) -> "Filter":
        """The filter for one reply. Return a new object to keep state between the other methods."""
        return self

    def rewriter(self, kind: PartKind) -> Rewriter | None:
        """A new rewriter for one text of this kind, or None to leave it alone.

        Each string and key of native data, and of a call's fields, is a text of its own.
        """
        return None

    def allows(self, call: ToolCall) -> bool:
        """Whether the client may see a whole call. Overriding this makes every call wait."""
        return True

    def on_end(self, ending: StreamEnded) -> None:
        """See the ending before the client does. Raising still fails the stream.

        An upstream's error status is an ending too. This is not called once a filter has failed.
        """

    def _leaves_alone(self, text: str) -> bool:
        """Whether a whole text is known to pass unchanged, which spares it a rewriter."""
        return False


class BuiltInFilter(Filter):
    """A filter that equals any other with its settings, so that a config equals its copy."""

    def _settings(self) -> object:
        """Return all that it was made from, or None for a subclass, which may keep more."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or (settings := self._settings()) is None:
            return NotImplemented
        return settings == other._settings()

    def __hash__(self) -> int:
        return hash(type(self))  # A caller's function need not be hashable.


class CheckCalls(BuiltInFilter):
    """Holds calls until their turn ends, and lets them pass only if `function` allows each.

    A call has the name that the client declared, and each Chat choice is a turn of its own. A
    Responses item for the client to run, such as `shell_call`, is judged too: its `name` is the
    item's type, and its `arguments` are the item. An `mcp_approval_request` is judged as the call
    that it names, with the server's label as its `namespace`. A tool that the provider has already
    run is not judged.

    A cut or invalid call is reported as dropped, without its id, name or arguments. In
    `result.parts`, an empty text keeps the place of a withheld call, so that events' indexes hold.
    """

    def __init__(self, function: Callable[[ToolCall], object]) -> None:
        if not callable(function) or iscoroutinefunction(function):
            raise TypeError("CheckCalls takes a plain function of a call, and cannot await one")
        self._function: Callable[[ToolCall], bool] = function  # type: ignore[assignment]

    def allows(self, call: ToolCall) -> bool:
        return self._function(call)

    def _settings(self) -> object:
        return self._function if type(self) is CheckCalls else None


class Contained(tuple[Filter, ...]):
    """A server's filters. It has no caller to raise to, so their exceptions are logged."""


def checked(filters: Iterable[Filter]) -> tuple[Filter, ...]:
    """The filters as a tuple, or a TypeError that says what is wrong with them."""
    if not isinstance(filters, Iterable):
        raise TypeError(f"filters must be a list of filters, not {type(filters).__name__}")
    entries = tuple(filters)
    for entry in entries:
        if not isinstance(entry, Filter):
            raise TypeError(f"each filter must be a deltawire.Filter, not {type(entry).__name__}")
    return entries
