"""The way for a stream that a spare will replace if its first output is late."""

from deltawire._base.enums import PartKind
from deltawire._base.errors import ErrorInfo
from deltawire._base.losses import Loss
from deltawire._engine.translator import Translator
from deltawire._exchange.deadlines import Deadlines
from deltawire._model.result import Result


class Withholding:
    """Keeps a relay's opening events from the client until real output follows them.

    They name the response and its model, so after them no other upstream could take over.
    """

    def __init__(self, relay: Translator, deadlines: Deadlines, is_filtered: bool) -> None:
        self._relay, self._deadlines, self._is_filtered = relay, deadlines, is_filtered
        self._held = bytearray()
        self.feed, self.heartbeat = self._hold, relay.heartbeat

    @property
    def result(self) -> Result:
        return self._relay.result

    @property
    def ended(self) -> bool:
        return self._relay.ended

    @property
    def error(self) -> ErrorInfo | None:
        return self._relay.error

    @property
    def losses(self) -> list[Loss]:
        return self._relay.losses

    def close(self, error: BaseException | None = None) -> bytes:
        return self._release(self._relay.close(error))

    def fail(self, error: ErrorInfo) -> bytes:
        return self._release(self._relay.fail(error))

    def _hold(self, chunk: bytes, /) -> bytes:
        self._held += self._relay.feed(chunk)
        return self._release(b"") if self.ended or self._has_output() else b""

    def _has_output(self) -> bool:
        # Reasoning counts as soon as it begins, since many models do not show it. What a filter
        # is still holding looks like an empty text.
        return any(
            part.text or part.kind is not PartKind.TEXT or self._is_filtered
            for part in self.result.parts
        )

    def _release(self, last: bytes) -> bytes:
        self._deadlines.expect_output(None)
        self.feed, held, self._held = self._relay.feed, self._held, bytearray()
        return bytes(held) + last
