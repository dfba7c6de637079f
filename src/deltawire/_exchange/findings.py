"""Deciding whether an error is a rejection, and what may be done about it.

The status alone does not say. A chat template's rejection comes as a 500, a router's as a 404, and
a 400 may be a provider's moderation, which no change of form would or should get past.

    a rejection      the steps that its words call for, and then experiments
    an overflow      only a smaller output limit, since the prompt is the client's to shorten
    a hosted tool    only what the words call for, and only if they show a failed validation

Agents offer a web search in every request. It changes nothing, so beside one any 400 or 422 is a
rejection, unless its words are about the search's own work.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._base.escapes import replace_escapes
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.matching import Match
from deltawire._exchange.mends import Reach
from deltawire._exchange.plan import Plan
from deltawire._exchange.rejected import MendStep, Rejected
from deltawire._servers.errors import complaint_of, diagnose
from deltawire._servers.kinds import Diagnosis
from deltawire._servers.profiles import server_at
from deltawire._servers.rejections import Cause, Words

_NO_FAULT_OF_THE_BODY = (ErrorKind.AUTH, ErrorKind.RATE_LIMIT, ErrorKind.OVERLOADED)
_VALIDATION = (400, 422)
# A hosted tool's results can bring these about. The rest are found before any work begins.
_FOUND_MIDWAY = (Cause.WINDOW_REMAINDER, Cause.IMAGES, Cause.FILES, Cause.AUDIO)
# Servers report these as a crash of their own or as something not found.
_UNDER_ANY_STATUS = (Cause.ARGUMENTS, Cause.REASONING_REFUSED, Cause.TOOL_CHOICE, Cause.IMAGES)
_FOR_OVERFLOW = (Cause.WINDOW_REMAINDER, Cause.OUTPUT_LIMIT)
_VENDORS = ("openai", "anthropic")
# Reading more would hold up other clients, so such a request is taken to have dictated its error.
MAX_ESCAPES = 1 << 20
_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())


class Remedy(NamedTuple):
    """What can be done about one error."""

    rejected: Rejected
    gist: str  # equal for an error that is only repeated
    shape: str  # equal also if its indexes have shifted
    steps: list[MendStep]  # those that the error calls for
    is_rejection: bool  # The same request would certainly fail again.
    may_experiment: bool


def examine(
    error: ErrorInfo,
    attempt: Attempt,
    plan: Plan,
    features: Mapping[str, str],
    may_have_acted: bool,
) -> Remedy | None:
    """Return what can be done about an attempt's error, or None if it must not be sent again."""
    if error.native is None or error.kind in _NO_FAULT_OF_THE_BODY:
        return None
    complaint = complaint_of(error, attempt.request.content)
    diagnosis = diagnose(error, complaint)
    words = Words(complaint.text, complaint.paths, complaint.codes)
    if diagnosis.is_moderation() or words.follows_output():
        return None
    rejected = Rejected(attempt, features, plan.traits())
    match = Match(words, rejected)
    steps, is_rejection = _steps_for(error, words, match)
    if may_have_acted and not _precedes_work(error, words, rejected):
        return None
    if may_have_acted and not rejected.correctable.only_searches(rejected.body):
        if not _failed_validation(match, diagnosis):
            return None
        steps, is_rejection = _found_before_work(steps), False
    if steps and _may_be_dictated(complaint.texts, attempt, rejected):
        steps = [*map(_for_one_request, steps)]
    gists = words.gist(), words.gist_without_positions()
    may_experiment = is_rejection and not (match.blames_demand or _is_vendors_own(attempt, plan))
    return Remedy(rejected, *gists, steps, is_rejection, may_experiment)


def _precedes_work(error: ErrorInfo, words: Words, rejected: Rejected) -> bool:
    """Whether nothing in an error suggests that a hosted tool has run."""
    if error.status not in _VALIDATION:
        return False
    if rejected.correctable.only_searches(rejected.body):
        return not words.may_follow_search()
    return not words.may_follow_work(rejected.correctable.tool_words(rejected.body))


def _failed_validation(match: Match, diagnosis: Diagnosis) -> bool:
    """Whether the server turned the request away before any hosted tool could run."""
    return match.points_into_request or diagnosis.states_rule()


def _found_before_work(steps: list[MendStep]) -> list[MendStep]:
    return [step for step in steps if step.cause not in _FOUND_MIDWAY]


def _is_vendors_own(attempt: Attempt, plan: Plan) -> bool:
    """Whether the client wrote the request for this very API, whose errors it understands."""
    upstream = attempt.upstream
    host = urlsplit(upstream.endpoint).hostname or ""
    return plan.request.protocol == upstream.protocol and server_at(host) in _VENDORS


def _steps_for(error: ErrorInfo, words: Words, match: Match) -> tuple[list[MendStep], bool]:
    """Return the steps that an error calls for, and whether it is certain to be a rejection."""
    if error.kind is ErrorKind.CONTEXT_OVERFLOW:
        return [
            step for step in match.for_limit() if step.mends and step.cause in _FOR_OVERFLOW
        ], False
    steps = [step for step in match.steps() if step.mends]
    is_lasting = error.kind is ErrorKind.SERVER and (not error.retryable or words.blames_request())
    if is_lasting or error.kind is ErrorKind.INVALID_REQUEST:
        return steps, is_lasting or error.status in (*_VALIDATION, 200, 500, None)
    return [step for step in steps if step.cause in _UNDER_ANY_STATUS], False


def _may_be_dictated(texts: list[str], attempt: Attempt, rejected: Rejected) -> bool:
    """Whether the request may have put the error's words in the server's mouth, or a URL in it.

    Clients without keys cannot be told apart, so nothing is learned from such words.
    """
    content = attempt.request.content or b""
    if rejected.correctable.names_url(content) or content.count(b"\\") > MAX_ESCAPES:
        return True
    # A server may echo a control character as itself, or as its escape.
    readings = _letters(content), _letters(replace_escapes(rb"\\(?:u....|.)", b"", content))
    said = [_letters(text.encode(errors="ignore")) for text in texts]
    endings = [letters[-24:] for letters in said if len(letters) >= 24]
    return any(ending in reading for ending in endings for reading in readings)


def _for_one_request(step: MendStep) -> MendStep:
    return step._replace(
        mends=tuple(replace(each, reach=Reach.NOBODY) for each in step.mends), guesses=()
    )


def _letters(text: bytes) -> bytes:
    # A request stays bytes, since as a string it could take four times the room.
    return text.translate(None, _PUNCTUATION + bytes(range(128, 256))).lower()
