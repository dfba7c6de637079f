"""Changing a request that a server has rejected, so that it can be sent there again.

Servers that imitate an API each reject some part of it, and usually say which:

    400 {"error": {"message": "Unsupported parameter: 'max_tokens' is not supported with this
         model. Use 'max_completion_tokens' instead."}}

`_servers/rejections.py` reads the cause from such words. Here each cause has a `Remedy`, which is
nearly always a change to the upstream's profile. The request is then converted afresh, so that the
change is reported as any other loss is.

A remedy that led to a whole answer becomes a lesson for later requests. Those are other clients'
too, and a server may echo what it was sent, so nothing is learned from words that a client could
have put there.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from deltawire._base.enums import Json
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._base.losses import Loss
from deltawire._core import dumps
from deltawire._exchange.answers import Rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.lessons import NO_CHANGES, Changes, Lessons, combined
from deltawire._exchange.plan import Plan
from deltawire._exchange.upstream import Upstream
from deltawire._model.requests.profile import EFFORTS
from deltawire._model.requests.rules import Correctable
from deltawire._protocols import PROTOCOLS
from deltawire._servers.rejections import Cause, Diagnosis, Window, diagnose

MAX_RESENDS = 4
_NO_FAULT_OF_THE_BODY = (ErrorKind.AUTH, ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED)
# A hosted tool's results can bring these about. The rest are found before any work begins.
_FOUND_MIDWAY = (Cause.WINDOW_REMAINDER, Cause.IMAGES)
# After these words a server quotes what the model wrote, which a client can dictate.
_QUOTES_OUTPUT = r"(to|not) parse|parsing|tool.?call(?! id)|generated"
_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
# No model's ceiling is lower, so a message that says so is not believed for other requests.
MIN_CEILING = 256
# Each fits under the output limit that a request without one is given.
_BUDGETS = dict(zip(EFFORTS[1:], (1024, 2048, 4096, 8192, 12288, 15360), strict=True))
_NO_THINKING: Changes = {"thinking": "none"}


class Remedy(NamedTuple):
    """Changes to a profile: `general` ones hold for the model, and `own` only for this request."""

    cause: Cause
    general: Changes = NO_CHANGES
    own: Changes = NO_CHANGES
    omitted: tuple[str, ...] = ()  # fields to take out of this request's body


_FIXED = {
    remedy.cause: remedy
    for remedy in (
        Remedy(Cause.DEVELOPER_ROLE, {"developer_role": False}),
        Remedy(Cause.SYSTEM_PLACE, {"mid_conversation_system": False}),
        Remedy(Cause.USER_AFTER_TOOL, {"user_after_tool": False}),
        Remedy(
            Cause.CALL_IDS,
            {"id_characters": "alphanumeric", "id_min_length": 9, "id_max_length": 9},
        ),
        Remedy(Cause.ADAPTIVE_THINKING, {"thinking": "budget", "thinking_budgets": _BUDGETS}),
        Remedy(Cause.THINKING_BUDGET, {"thinking": "adaptive"}),
        Remedy(Cause.THINKING_OFF, {"efforts": EFFORTS[1:]}),
        Remedy(Cause.THINKING, _NO_THINKING),
        Remedy(
            Cause.REASONING_MISSING,
            {"reasoning_replay": True, "reasoning_field": "reasoning_content"},
        ),
        Remedy(Cause.REASONING_FIELD, {"reasoning_field": "reasoning"}),
        # These take content out, which one client's request never decides for the others.
        Remedy(Cause.REASONING_REFUSED, own={"reasoning_replay": False}),
        Remedy(Cause.IMAGES, own={"images": False}),
    )
}


def remedies(
    diagnosis: Diagnosis, body: Json, correctable: Correctable, last: bool
) -> Iterator[Remedy]:
    """Yield what to try for a rejected body, the mildest first. `last` says no try follows."""
    if remedy := _remedy(diagnosis, body, correctable, last):
        yield remedy
        if remedy.cause is Cause.REASONING_FIELD:
            yield _FIXED[Cause.REASONING_REFUSED]


def _remedy(
    diagnosis: Diagnosis, body: Json, correctable: Correctable, last: bool
) -> Remedy | None:
    cause, found = diagnosis.cause, diagnosis.matches[0]
    if window := diagnosis.window:
        return _fit_window(window, correctable) if window.has_room else None
    if cause is Cause.OUTPUT_CEILING:
        ceiling = {"max_output_tokens": (most := int(found["most"]))}
        if not 0 < most < correctable.output_limit(body):
            return None
        return Remedy(cause, ceiling) if most >= MIN_CEILING else Remedy(cause, own=ceiling)
    if cause is Cause.EFFORT:
        levels = tuple(word for word in EFFORTS if word in re.split("[, ]+", found["levels"]))
        return Remedy(cause, {"efforts": levels}) if levels else Remedy(cause, own=_NO_THINKING)
    return _FIXED.get(cause) or _mend_fields(diagnosis, body, correctable, last)


def _fit_window(window: Window, correctable: Correctable) -> Remedy:
    """Return the remedy for a prompt that fits its window, but not with the output limit."""
    # Some servers want the sum to stay below the window.
    limit = window.size - window.prompt - 1
    if not window.is_exact:
        if not correctable.needs_limit:
            # The server then takes the remainder itself, which is less than was asked for.
            return Remedy(Cause.WINDOW_REMAINDER, omitted=correctable.limit_fields)
        limit = min(limit, window.asked) // 4
    return Remedy(Cause.WINDOW_REMAINDER, own={"max_output_tokens": max(limit, 1)})


def _mend_fields(
    diagnosis: Diagnosis, body: Json, correctable: Correctable, last: bool
) -> Remedy | None:
    """Return the remedy that renames the limit or drops the hints that the server named."""
    words = [word for found in diagnosis.matches for word in found["field"].split(", ")]
    limits = [
        other
        for name, other in correctable.other_limit_field.items()
        if name in words and name in body
    ]
    renamed = {"max_tokens_field": limits[0]} if limits else {}
    hints = [name for word in words for name in correctable.hints_called(word, body)]
    if not hints:
        return Remedy(Cause.LIMIT_FIELD, renamed) if renamed else None
    general = [name for name in hints if correctable.holds_for_all(name, body)]
    if last:
        # Most servers name one field at a time, and there is no try left to hear of the next.
        hints += correctable.bookkeeping_in(body)
    return Remedy(
        Cause.UNKNOWN_FIELD,
        {**renamed, "rejected_fields": general} if general else renamed,
        {"rejected_fields": hints},
    )


def precedes_work(diagnosis: Diagnosis, error: ErrorInfo) -> bool:
    """Return whether the request failed validation, so that no hosted tool can have run."""
    return error.status in (400, 422) and diagnosis.cause not in _FOUND_MIDWAY


class Corrector:
    """Makes the attempts at one upstream, with the lessons that are known and those it draws."""

    def __init__(
        self, plan: Plan, upstream: Upstream, headers: Mapping[str, str], lessons: Lessons
    ) -> None:
        self._plan, self._upstream, self._lessons = plan, upstream, lessons
        self._correctable = PROTOCOLS[upstream.protocol].requests().correctable
        self._features = plan.features(upstream, headers)
        # What a server takes also depends on the features that a client's headers switch on.
        switches = hash(tuple(self._features.values()))
        self._model = upstream.issuer, upstream.endpoint, upstream.model or plan.model, switches
        self._changes: Changes = {}
        self._omitted: tuple[str, ...] = ()
        self._unproven: list[tuple[str, Changes]] = []  # each with the words that called for it
        self.causes: list[Cause] = []

    def first_attempt(self, now: float) -> Attempt:
        """Return the request with the known lessons. Raises `Rejection` if it cannot go here."""
        known = self._lessons.recall(self._model, now)
        # What was learned from others must not get this request turned down on our side.
        if known and (attempt := self._attempt(known, ())):
            self._changes = known
            return attempt
        return self._plan.attempt(self._upstream, self._features)

    def read(self, error: ErrorInfo) -> Diagnosis | None:
        """Return the cause that an upstream's error names, if another try may follow."""
        if error.native is None or error.kind in _NO_FAULT_OF_THE_BODY:
            return None
        return diagnose(error.message) if len(self.causes) < MAX_RESENDS else None

    def next_attempt(self, rejected: Attempt, diagnosis: Diagnosis) -> Attempt | None:
        """Return the request under the first remedy that changes its body, if one does."""
        body, found = rejected.conversion.body, diagnosis.matches[0]
        # A change after which the server says the same again was no remedy.
        self._unproven = [entry for entry in self._unproven if entry[0] not in found.string]
        is_last = len(self.causes) == MAX_RESENDS - 1
        for remedy in remedies(diagnosis, body, self._correctable, is_last):
            changes = combined(combined(self._changes, remedy.general), remedy.own)
            attempt = self._attempt(changes, self._omitted + remedy.omitted)
            if attempt and attempt.conversion.body != body:
                self._changes = changes
                self._adopt(remedy, diagnosis, body)
                attempt.conversion.losses.extend(map(_as_loss, self.causes))
                return attempt
        return None

    def succeeded(self, now: float) -> None:
        """Keep the corrections as lessons, now that a whole answer has proved them."""
        for _, changes in self._unproven:
            self._lessons.remember(self._model, changes, now)

    def _attempt(self, changes: Changes, omitted: tuple[str, ...]) -> Attempt | None:
        try:
            return self._plan.attempt(self._upstream, self._features, changes, omitted)
        except Rejection:
            return None

    def _adopt(self, remedy: Remedy, diagnosis: Diagnosis, body: Json) -> None:
        self.causes.append(remedy.cause)
        self._omitted += remedy.omitted
        if (
            remedy.general
            and diagnosis.wording.is_general
            and self._is_servers_own(diagnosis, body)
        ):
            self._unproven.append((diagnosis.matches[0][0], remedy.general))

    def _is_servers_own(self, diagnosis: Diagnosis, body: Json) -> bool:
        """Return whether no client can have caused these words, by request, output or URL."""
        content, first = dumps(body), diagnosis.matches[0]
        quotes_output = re.search(_QUOTES_OUTPUT, first.string[: first.start()])
        if quotes_output or self._correctable.names_url(content):
            return False
        text = content.decode(errors="replace")
        # A server may echo a control character as itself, or as its escape.
        readings = _letters(text), _letters(re.sub(r"\\(?:u....|.)", "", text))
        said = [_letters(found[0]) for found in diagnosis.matches]
        return not any(words in reading for words in said for reading in readings)


def _letters(text: str) -> bytes:
    return text.lower().encode("ascii", "ignore").translate(None, _PUNCTUATION)


def _as_loss(cause: Cause) -> Loss:
    return Loss("$", "corrected", f"the upstream refused the request for the cause {cause}")
