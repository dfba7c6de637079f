"""What servers send that adds nothing to a reply: heartbeats, resent arguments and replayed calls.

The core imports these helpers. They are in Python because an ordinary delta or call never needs
them. `calls.pxi` shows what the repeats look like, and has the rules for them.
"""

from typing import TYPE_CHECKING, Any

from deltawire._base.enums import State
from deltawire._base.exact_json import exact_dumps, exact_loads

if TYPE_CHECKING:
    from deltawire._core import ToolCall


HEARTBEATS = frozenset({"ping", "keepalive", "keep_alive", "keep-alive", "heartbeat"})
HEARTBEAT_FIELDS = frozenset({"type", "sequence_number", "obfuscation", "timestamp"})


def is_heartbeat(payload: dict[str, Any], event: str) -> bool:
    """Whether a frame is named as a heartbeat and has no field that a decoder could act on."""
    kind = payload.get("type", event)
    return not payload or (
        type(kind) is str and kind in HEARTBEATS and payload.keys() <= HEARTBEAT_FIELDS
    )


# A call is compared byte by byte with at most this many others, which keeps the cost linear.
MAX_COMPARED_CALLS = 8


class GrowingPrefixes:
    """Fragments that each begin with the one before, from a server that may resend all so far.

    Plain concatenation wins when it is valid, which only the call's end can show. So these wait
    here, and join the text after all if a fragment breaks the pattern.
    """

    __slots__ = ("latest", "sizes", "total")

    def __init__(self) -> None:
        self.latest = b""
        self.sizes: list[int] = []
        self.total = 0

    def add(self, fragment: bytes) -> None:
        self.latest = fragment
        self.sizes.append(len(fragment))
        self.total += len(fragment)

    def concatenated(self) -> bytes:
        """Every fragment in turn, as if none were a resend."""
        return b"".join([self.latest[:size] for size in self.sizes])

    def lead_to(self, whole: bytes, before: bytes) -> bool:
        """Whether `whole` continues either reading of the fragments that followed `before`."""
        if whole.startswith(self.latest):
            return True
        fits = len(before) + self.total <= len(whole)
        return fits and whole.startswith(before + self.concatenated())


def only_repeats(text: bytes, first_size: int) -> bool:
    """Whether all that follows a text's first value, of `first_size` bytes, is copies of it."""
    return not text[first_size:].replace(text[:first_size].strip(), b"").strip()


class SharedId:
    """The calls that came with one id. Some servers replay a call; others give all the same id."""

    __slots__ = ("calls", "completed", "recorded")

    def __init__(self, first: "ToolCall") -> None:
        self.calls = [first]
        self.completed: set[tuple[str, str | None, str]] = set()
        self.recorded: set[int] = set()

    def add(self, call: "ToolCall") -> "list[ToolCall]":
        """Return the earlier calls. More than `MAX_COMPARED_CALLS` stands for any number."""
        earlier = self.calls.copy()
        if len(earlier) <= MAX_COMPARED_CALLS:
            self.calls.append(call)
        return earlier

    def is_replay(self, call: "ToolCall") -> bool:
        """Whether a call that is about to complete repeats another's name and arguments."""
        for other in self.calls:
            if other is call:
                break
            if other.state is State.COMPLETED:
                if other.index not in self.recorded:
                    self._record(other)
            elif _label(other) == _label(call) and other.text == call.text:
                return True
        return not self._record(call)

    def _record(self, call: "ToolCall") -> bool:
        """Note a completed call, and say whether it is the first of its kind."""
        value = call.text if call.free_form else exact_loads(call.text)
        known = len(self.completed)
        self.completed.add((call.name, call.namespace, exact_dumps(value, canonical=True)))
        self.recorded.add(call.index)
        return len(self.completed) > known


def _label(call: "ToolCall") -> tuple[str, str | None, int]:
    return call.name, call.namespace, call.size
