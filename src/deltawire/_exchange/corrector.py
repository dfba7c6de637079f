"""One request's tries at one upstream, each corrected for what the last was refused for."""

import re
from collections.abc import Mapping

from deltawire._core import dumps
from deltawire._exchange.answers import Rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.lessons import Changes, Lessons, combined
from deltawire._exchange.plan import Plan
from deltawire._exchange.remedies import Remedy, remedies
from deltawire._exchange.upstream import Upstream
from deltawire._model.errors import ErrorInfo, ErrorKind
from deltawire._model.losses import Loss
from deltawire._model.refusals import Cause, Refusal, read_refusal
from deltawire._model.requests.neutral import Json
from deltawire._protocols.common.correctable import names_url

MAX_RESENDS = 4
_NO_FAULT_OF_THE_BODY = (ErrorKind.AUTH, ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED)
# A hosted tool's results can bring these about. The rest are found before any work begins.
_FOUND_MIDWAY = (Cause.WINDOW_REMAINDER, Cause.IMAGES)
# After these words a server quotes what the model wrote, which a client can dictate.
_QUOTES_OUTPUT = r"(to|not) parse|parsing|tool.?call(?! id)|generated"


def precedes_work(refusal: Refusal, error: ErrorInfo) -> bool:
    """Whether a refusal shows that the request failed validation, so that no hosted tool ran."""
    return error.status in (400, 422) and refusal.cause not in _FOUND_MIDWAY


class Corrector:
    """Makes the attempts at one upstream, with the lessons that are known and those it draws."""

    def __init__(
        self, plan: Plan, upstream: Upstream, headers: Mapping[str, str], lessons: Lessons
    ) -> None:
        self._plan, self._upstream, self._lessons = plan, upstream, lessons
        self._features = plan.features(upstream, headers)
        # What a server takes also depends on the features that a client's headers switch on.
        switches = hash(tuple(self._features.values()))
        self._model = upstream.issuer, upstream.endpoint, upstream.model or plan.model, switches
        self._changes: Changes = {}
        self._omitted: tuple[str, ...] = ()
        self._unproven: list[tuple[str, Changes]] = []  # each with the words that called for it
        self.causes: list[Cause] = []

    def first_attempt(self, now: float) -> Attempt:
        """Raises `Rejection` if the request cannot go to this upstream."""
        known = self._lessons.recall(self._model, now)
        # What was learned from others must not get this request refused on our side.
        if known and (attempt := self._attempt(known, ())):
            self._changes = known
            return attempt
        return self._plan.attempt(self._upstream, self._features)

    def read(self, error: ErrorInfo) -> Refusal | None:
        """The refusal in an upstream's error, if another try may follow."""
        if error.native is None or error.kind in _NO_FAULT_OF_THE_BODY:
            return None
        return read_refusal(error.message) if len(self.causes) < MAX_RESENDS else None

    def next_attempt(self, refused: Attempt, refusal: Refusal) -> Attempt | None:
        """The request again, unless no remedy changes its body."""
        body, found = refused.conversion.body, refusal.matches[0]
        # A change after which the server says the same again was no remedy.
        self._unproven = [entry for entry in self._unproven if entry[0] not in found.string]
        is_last = len(self.causes) == MAX_RESENDS - 1
        for remedy in remedies(refusal, body, self._upstream.protocol, is_last):
            changes = combined(combined(self._changes, remedy.general), remedy.own)
            attempt = self._attempt(changes, self._omitted + remedy.omitted)
            if attempt and attempt.conversion.body != body:
                self._changes = changes
                self._adopt(remedy, refusal, body)
                attempt.conversion.losses.extend(map(_as_loss, self.causes))
                return attempt
        return None

    def succeeded(self, now: float) -> None:
        """The latest attempt was answered in full, which proves its corrections."""
        for _, changes in self._unproven:
            self._lessons.remember(self._model, changes, now)

    def _attempt(self, changes: Changes, omitted: tuple[str, ...]) -> Attempt | None:
        try:
            return self._plan.attempt(self._upstream, self._features, changes, omitted)
        except Rejection:
            return None

    def _adopt(self, remedy: Remedy, refusal: Refusal, body: Json) -> None:
        self.causes.append(remedy.cause)
        self._omitted += remedy.omitted
        if remedy.general and refusal.wording.is_general and self._is_servers_own(refusal, body):
            self._unproven.append((refusal.matches[0][0], remedy.general))

    def _is_servers_own(self, refusal: Refusal, body: Json) -> bool:
        """Whether the words cannot be a client's: in its request, its model's output or a URL."""
        content, first = dumps(body), refusal.matches[0]
        if names_url(content) or re.search(_QUOTES_OUTPUT, first.string[: first.start()]):
            return False
        text = content.decode(errors="replace")
        # A server may echo a control character as itself, or as its escape.
        readings = _letters(text), _letters(re.sub(r"\\(?:u....|.)", "", text))
        said = [_letters(found[0]) for found in refusal.matches]
        return not any(words in reading for words in said for reading in readings)


def _letters(text: str) -> bytes:
    return text.lower().encode("ascii", "ignore").translate(None, _PUNCTUATION)


def _as_loss(cause: Cause) -> Loss:
    return Loss("$", "corrected", f"the upstream refused the request for the cause {cause}")


_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
