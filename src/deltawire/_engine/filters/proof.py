"""When the last words of a part are known to be whole.

Servers end a part in the usual way even if a token limit has cut it, and its last word may then be
most of a secret, which no pattern matches. So the end of a part proves nothing. The proof is a
later part that the model has written something into, or a stop that is known to mean a whole turn.
"""

from typing import Any

from deltawire._base.enums import PartKind, State, StopReason
from deltawire._core import Delta, Event, PartEnded, PartStarted, StreamEnded, ToolCallStarted
from deltawire._engine.filters.report import FilterReport
from deltawire._model.replies.decoder import WHOLE_STOPS

# A pause falls between two steps of a turn. A result that a caller has built may name no stop.
_UNCUT = frozenset({*WHOLE_STOPS, StopReason.PAUSE, None})


def is_cut(ending: StreamEnded, choice: int) -> bool:
    """Whether an ending leaves it open that the last words of a choice are whole."""
    stop = (ending.further_stops or {}).get(choice, (ending.stop_reason,))[0]
    return ending.state is not State.COMPLETED or stop not in _UNCUT


class Proofs:
    """Delays the events that would release a part's last words, until the proof or the ending.

    Those are the end of a native part, and all events of a later part while it is still empty.
    """

    def __init__(self, report: FilterReport) -> None:
        self._report = report
        self._unproved: dict[int, int] = {}  # by choice, the index of the last part that has ended
        self._delayed: dict[int, list[Event]] = {}  # by choice
        self._empty: dict[int, int] = {}  # by index, the choice of each delayed part

    def admit(self, event: Any) -> list[Event]:
        """Take a decoder's event, and return the events that may now be followed."""
        kind = type(event)
        if kind is StreamEnded:
            return [*(e for events in self._delayed.values() for e in events), event]
        if kind is PartStarted or kind is ToolCallStarted:
            return self._start(event)
        if kind is PartEnded:
            choice = event.part.choice
            self._unproved[choice] = max(event.index, self._unproved.get(choice, 0))
            if event.part.kind is PartKind.NATIVE:
                return self._delay(choice, event)
        if not self._empty or (index := getattr(event, "index", -1)) not in self._empty:
            return [event]
        if isinstance(event, Delta):
            return self._prove(self._empty[index], event)
        return self._delay(self._empty[index], event)

    def _start(self, start: PartStarted | ToolCallStarted) -> list[Event]:
        """Take the start of a part. A call or native output is proof, but an empty text is not."""
        if self._unproved.get(start.choice, start.index) >= start.index:
            return [start]
        if isinstance(start, ToolCallStarted):
            return self._prove(start.choice, start)
        if start.kind is not PartKind.NATIVE:
            self._empty[start.index] = start.choice
            return self._delay(start.choice, start)
        if self._report.structure.has_native_output:
            return self._prove(start.choice, start)
        return [start]

    def _delay(self, choice: int, event: Event) -> list[Event]:
        self._delayed.setdefault(choice, []).append(event)
        return []

    def _prove(self, choice: int, proof: Event) -> list[Event]:
        """Return a choice's delayed events, followed by the event that has released them."""
        self._unproved.pop(choice, None)
        self._empty = {index: other for index, other in self._empty.items() if other != choice}
        return [*self._delayed.pop(choice, ()), proof]
