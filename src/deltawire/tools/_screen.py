"""What the caller of a tool loop is shown of one response, and of the calls that it makes.

In a `Transport`, the client that sees a call is the one that runs it, so filters leave its
arguments alone. A loop runs the calls itself, and its caller only watches. With filters there are
therefore two views of a turn:

                            text       a call's arguments    a tool's value
    the tool, the model     masked     as written            as returned
    the caller              masked     masked                masked

An item that the caller is to run is masked like a call, and only `LoopStopped.result` has it as it
was written. A tool's value is masked because it often repeats the arguments, as does the message of
a failure.

The caller may pass all this on to a browser. So, filters or not, it is shown no copy that a server
makes of the request's instructions and tools.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from deltawire._base.enums import Json, Limits, ProtocolName
from deltawire._core import Event, StreamEnded
from deltawire._engine.decoder import Decoder
from deltawire._engine.filters.base import Filter
from deltawire._exchange.steps import Output
from deltawire._model.requests.neutral import Media
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire.tools._outcome import Failure, Outcome
from deltawire.tools._turns import failed
from deltawire.tools._values import decode, encode

if TYPE_CHECKING:
    from deltawire._engine.filters.display import DisplayDecoder

_UNREAD = "A filter could not read this outcome, so it is not shown."


class Screen:
    """The caller's view of one exchange."""

    def __init__(
        self, protocol: ProtocolName, filters: Sequence[Filter], fields: bool, limits: Limits | None
    ) -> None:
        self._echoed = PROTOCOLS[protocol].requests().echoed_prompt
        self._filters, self._fields, self._limits = filters, fields, limits
        self._display: DisplayDecoder | None = None  # that of the latest attempt

    def attach(self, decoder: Decoder) -> "Decoder | DisplayDecoder":
        """Return the decoder whose events the caller gets, given the plain one of an attempt."""
        if not self._filters:
            if self._fields:
                decoder._show_fields(self._limits)
            return decoder
        from deltawire._engine.filters.display import DisplayDecoder

        self._display = DisplayDecoder(decoder, self._filters, self._limits, self._fields)
        return self._display

    def events(self, output: Output) -> list[Event]:
        """Return the events in a piece of the exchange's output."""
        if not (output and isinstance(output, list)):
            return []
        if type(ending := output[-1]) is StreamEnded and ending.native:
            return [*output[:-1], replace(ending, native=self._without_prompt(ending.native))]
        return output

    def result(self, result: Result) -> Result:
        """Return the exchange's result as it is shown."""
        result = replace(result, native=self._without_prompt(result.native))
        return self._display.shown_result(result) if self._display else result

    def outcome(self, outcome: Outcome) -> Outcome:
        """Return the outcome of one of the result's calls as it is shown."""
        if self._display is None:
            return outcome
        call, mask = self._display.shown_call(outcome.call), self._display.shown_value
        try:
            shown = replace(outcome, call=call, message=mask(outcome.message))
            encoded = outcome._json or encode(outcome.value)
            if (masked := mask(decode(encoded, partial(_masked_media, mask)))) != decode(encoded):
                shown.value, shown._json = masked, encode(masked)
        except Exception as error:
            # The call is over and the model is told of it, so this costs only the display.
            shown = failed(call, outcome.error or Failure.RESULT_WITHHELD, _UNREAD, error)
            shown.key, shown.replayed = outcome.key, outcome.replayed
        return shown

    def _without_prompt(self, native: Json) -> Json:
        return {name: value for name, value in native.items() if name not in self._echoed}


def _masked_media(mask: Callable[[Any], Any], **fields: Any) -> Media:
    """Return media with their file name and link masked. No filter can read their bytes."""
    media = Media(**fields)
    url = media.url if media.inline() and media.data is None else mask(media.url)
    return replace(media, url=url, filename=mask(media.filename))
