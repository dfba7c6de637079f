"""`deltawire inspect --follow`: a stream's text and fields, shown as they arrive."""

from json import dumps

from deltawire._core import (
    ArgumentsDelta,
    Delta,
    Event,
    FieldCompleted,
    FieldDelta,
    FieldsDropped,
    PartStarted,
    ToolCallCompleted,
    ToolCallDropped,
    ToolCallStarted,
)
from deltawire.cli._io import printable

# Every line of a model's text is indented, so that none can pass for a row of ours.
_MARGIN = "\n    "


class LiveView:
    """Turns events into terminal text. A heading is written whenever the subject changes."""

    def __init__(self) -> None:
        self._names: dict[int | None, str] = {}
        self._json_calls: set[int | None] = set()  # shown by field; any other part as its text
        self._subject: object = None  # the part and path whose text the cursor is in

    def show(self, event: Event) -> str:
        """What to write for this event."""
        match event:
            case PartStarted(index, kind):
                self._names[index] = f"[{index}] {kind}"
            case ToolCallStarted(index, _, name):
                self._names[index] = f"[{index}] {printable(name)}"
                if not event.free_form:
                    self._json_calls.add(index)
            case ArgumentsDelta(index) if index in self._json_calls:
                pass
            case Delta(index, text):
                return self._text(index, (), text)
            case FieldDelta(path, text, index) if index in self._json_calls:
                return self._text(index, path, text)
            case FieldCompleted(path, value, index) if index in self._json_calls:
                # The rest has been shown already, as deltas or member by member.
                if path and not (value and isinstance(value, str | list | dict)):
                    return self._row(f"{self._heading(index, path)} = {dumps(value)}")
                return self.end_line()
            case FieldsDropped(index) if index in self._json_calls:
                return self._row(f"{self._names[index]}: disregard its fields")
            case ToolCallCompleted(index, call) | ToolCallDropped(index, call):
                ending = f"DROPPED ({call.reason})" if call.reason else "completed"
                return self._row(f"[{index}] {printable(call.name)} {ending}")
        return ""

    def end_line(self) -> str:
        """What ends the text that the cursor is in, if any."""
        subject, self._subject = self._subject, None
        return "\n" if subject else ""

    def _row(self, line: str) -> str:
        return f"{self.end_line()}{line}\n"

    def _heading(self, index: int | None, path: tuple[str | int, ...]) -> str:
        return f"{self._names[index]} {printable('.'.join(map(str, path)))}".rstrip()

    def _text(self, index: int | None, path: tuple[str | int, ...], text: str) -> str:
        start = ""
        if self._subject != (index, path):
            start = self.end_line() + self._heading(index, path) + _MARGIN
            self._subject = (index, path)
        return start + _MARGIN.join(map(printable, text.replace("\t", "    ").split("\n")))
