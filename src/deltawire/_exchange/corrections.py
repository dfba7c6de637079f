"""Changing a request that a server has rejected, so that it can be sent there again.

    rejected before any output
      -> a key, a quota, moderation, or a prompt that alone is too long?   findings.py: pass it on
      -> does the error name something that the request has?               matching.py
      -> otherwise send plainer requests                                   experiments.py
      -> still rejected: the client gets the first error

Either way gives steps, each of a few mends to the upstream's profile. A step after which the server
says something new is kept, and the new error is read in turn. One after which it says the same is
taken back. The steps that led to a whole answer become a lesson for later requests.
"""

from collections import deque
from collections.abc import Mapping

from deltawire._base.errors import ErrorInfo, ErrorKind, MalformedRequest
from deltawire._base.losses import Loss
from deltawire._exchange.answers import Rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.experiments import experiments, widened
from deltawire._exchange.findings import Remedy, examine
from deltawire._exchange.lessons import NO_LESSON, Doubt, Lesson, Lessons, Subject
from deltawire._exchange.mends import Mend, Mends
from deltawire._exchange.plan import Plan
from deltawire._exchange.rejected import MendStep
from deltawire._exchange.upstream import Upstream
from deltawire._exchange.value_limit import is_within
from deltawire._model.requests.rules import RequestRules
from deltawire._protocols import PROTOCOLS
from deltawire._servers.rejections import Cause

MAX_RESENDS = 6
# Trials and wrong guesses leave this many resends for the plainest requests.
RESERVE = 3
# A search converts the request dozens of times, and holds several copies of it at once.
MAX_CORRECTED_BYTES, MAX_CORRECTED_VALUES = 32 << 20, 100_000
MAX_CORRECTED_WIDE_BYTES = 16 << 20  # of text beyond ASCII, whose copies are four times as large


class Corrector:
    """Makes the attempts at one upstream, with the lessons that are known and those it draws."""

    # These stand on the class, so that a request which needs none of them pays for none.
    _known: Mends = ()  # the mends of lessons that the request goes out with
    _withheld: Mends = ()  # those that give up media, which the server is first offered again
    _recalled = _lesson = NO_LESSON  # as it was found, and with this request's trials
    _steps: tuple[MendStep, ...] = ()  # those taken. The last is unproven.
    _trial: Doubt | None = None  # what the latest attempt left out, to see whether it is needed
    _outcomes: tuple[Doubt, ...] = ()  # the trials that were rejected
    _safe: Attempt | None = None  # the attempt to send when the trials are over
    _search: "_StepQueue | None" = None
    _sent: frozenset[int] = frozenset()
    causes: tuple[Cause, ...] = ()  # one for each resend
    failure: Rejection | None = None  # the server's first error
    waiting: MendStep | None = None  # a step that gives up content, and may not be taken yet

    def __init__(
        self, plan: Plan, upstream: Upstream, headers: Mapping[str, str], lessons: Lessons
    ) -> None:
        self._plan, self._upstream, self._lessons = plan, upstream, lessons
        self._features = plan.features(upstream, headers)

    def first_attempt(self, now: float) -> Attempt:
        """Return the request with the known lessons. Raises `Rejection` if it cannot go here."""
        if self._lessons:
            self._recall(now)
        # What was learned earlier must not get this request turned down on our side.
        if self._known and (attempt := self._attempt(self._known)):
            return attempt if self._withheld else self._on_trial(attempt)
        self._known = ()
        return self._plan.attempt(self._upstream, self._features)

    def read(self, error: ErrorInfo, attempt: Attempt, may_have_acted: bool) -> Remedy | None:
        """Return what can be done about an upstream's error, or None if it is no rejection."""
        if self._is_too_large(attempt):
            return None
        if self._trial and self._rules().correctable.only_searches(attempt.conversion.body):
            may_have_acted = False  # A search changes nothing, and a trial's error is to be hidden.
        remedy = examine(error, attempt, self._plan, self._features, may_have_acted)
        if remedy is None or remedy.steps or remedy.is_rejection or self._trial:
            return remedy
        # An experiment may have brought the error about, whatever that says.
        is_guess = self._steps and self._steps[-1].cause is Cause.EXPERIMENT
        return remedy if is_guess and error.kind is not ErrorKind.CONTEXT_OVERFLOW else None

    def next_attempt(
        self, rejected: Attempt, failure: Rejection, remedy: Remedy, may_give_up: bool
    ) -> Attempt | None:
        """Return the attempt that follows a rejected one, or None if there is none for now."""
        self._sent |= {_identity(rejected)}
        if self._trial:
            return self._after_trial(self._trial)
        # The request has a fault of its own, so the rejection of its trials proved nothing.
        self._lesson, self._outcomes = self._recalled, ()
        self.failure = self.failure or failure
        if self._search and _is_no_progress(self._steps[-1], self._search.remedy, remedy):
            self._steps = self._steps[:-1]
        else:
            self._search = _StepQueue(remedy, self)
        return self.resume(may_give_up)

    def resume(self, may_give_up: bool) -> Attempt | None:
        """Return the request under the next step that changes it, or None if there is none.

        Unless it may give up content, a step that would do so is left `waiting`.
        """
        while self.resends_left and (step := self._next_step()):
            attempt = self._attempt(self._mends() + step.mends)
            if attempt is None or _identity(attempt) in self._sent:
                continue
            if step.gives_up_content and not may_give_up:
                self.waiting = step
                return None
            if step.mends is self._withheld:
                self._known, self._withheld, self._search = self._known + step.mends, (), None
            else:
                self._steps += (step,)
            # A request with rejected media never gets to make its trials at its first attempt.
            return self._resent(
                self._on_trial(attempt) if step.gives_up_content else attempt, step.cause
            )
        return None

    def succeeded(self, now: float) -> None:
        """Keep what this request has shown, now that a whole answer has proved it."""
        if self._steps or self._outcomes or self._trial:
            subject = self._subject()
            lesson = self._lessons.revise(subject, self._revised, now)
            if shared := tuple(lesson.shared()):
                step = MendStep(Cause.NARROWING, shared)
                everyone = subject._replace(client=None)
                self._lessons.revise(everyone, lambda known: known.after_step(step), now)
            self.release()

    def release(self) -> None:
        """Free the bodies that were kept for further attempts."""
        self._search = self._safe = self.failure = None

    @property
    def resends_left(self) -> int:
        """How often the request may yet be sent to this upstream."""
        return MAX_RESENDS - len(self.causes)

    @property
    def has_lost_media(self) -> bool:
        """Whether this server has rejected media before."""
        return any(each.gives_up_content for each in self._recalled.mends)

    def effective(self, given: Mends, candidates: Mends) -> Mends:
        """Return the candidates that change the request, after the mends in force and `given`."""
        mends = self._mends() + given
        latest = self._identity_with(mends)
        found: list[Mend] = []
        for candidate in candidates:
            identity = self._identity_with((*mends, *found, candidate))
            if latest is not None and identity not in (None, latest):
                latest = identity
                found.append(candidate)
        return tuple(found)

    # Lessons.

    def _subject(self) -> Subject:
        upstream = self._upstream
        # What a server takes also depends on the features that a client's headers switch on.
        model = upstream.model or self._plan.request.model, hash(tuple(self._features.values()))
        return Subject(upstream.issuer, upstream.endpoint, model, self._plan.request.owner)

    def _recall(self, now: float) -> None:
        """Take up the mends of the lessons that hold for this request."""
        subject, lessons = self._subject(), self._lessons
        lesson = lessons.recall(subject, now)
        if lesson.doubts:
            lesson = lessons.revise(subject, lambda known: known._replace(age=known.age + 1), now)
        self._recalled = self._lesson = lesson
        if mends := lessons.recall(subject._replace(client=None), now).mends + lesson.mends:
            traits = self._plan.traits()
            fitting = [each for each in dict.fromkeys(mends) if traits.has(each.scope)]
            self._known = tuple(each for each in fitting if not each.gives_up_content)
            self._withheld = tuple(each for each in fitting if each.gives_up_content)

    def _revised(self, lesson: Lesson) -> Lesson:
        for doubt in self._outcomes:
            lesson = lesson.after_trial(doubt, False)
        if self._trial:
            lesson = lesson.after_trial(self._trial, True)
        for step in self._steps:
            lesson = lesson.after_step(step)
        return lesson

    # Trials.

    def _on_trial(self, safe: Attempt) -> Attempt:
        """Return the request without some mends that are in doubt, or else the safe one."""
        self._trial = self._safe = None
        if not (self._lesson.doubts and self._lesson.is_due and self._has_room_for_trial(safe)):
            return safe
        mends = self._mends()
        for doubt in self._lesson.doubts:
            # A group may hold mends of several scopes, of which this request has only some.
            if set(mends).issuperset(doubt.mends):
                attempt = self._attempt(doubt.applied_to(mends))
                if attempt and _identity(attempt) != _identity(safe) and not self._may_act(attempt):
                    self._trial, self._safe = doubt, safe
                    return attempt
        return safe

    def _has_room_for_trial(self, safe: Attempt) -> bool:
        if self._may_act(safe) or self._is_too_large(safe):
            return False  # It could not be sent again if the trial failed.
        most = RESERVE
        if self._rules().correctable.media(safe.conversion.body):
            # Giving up media takes resends of its own, and more if the server has had some before.
            most -= 1 + self.has_lost_media
        return len(self._outcomes) < most and self.resends_left >= RESERVE

    def _is_too_large(self, attempt: Attempt) -> bool:
        """Whether a search would cost too much, for the client's request or for what was sent."""
        request = self._plan.request
        if request.size > MAX_CORRECTED_BYTES:
            return True
        own, sent = request.content, attempt.request.content or b""
        texts = [own] if sent is own else [own, sent]
        return not all(is_within(t, MAX_CORRECTED_VALUES, MAX_CORRECTED_WIDE_BYTES) for t in texts)

    def _may_act(self, attempt: Attempt) -> bool:
        """Whether an attempt offers a hosted tool that can do more than search."""
        rules, body = self._rules(), attempt.conversion.body
        return rules.offers_hosted_tool(body) and not rules.correctable.only_searches(body)

    def _rules(self) -> RequestRules:
        return PROTOCOLS[self._upstream.protocol].requests()

    def _after_trial(self, doubt: Doubt) -> Attempt:
        assert self._safe is not None
        self._outcomes += (doubt,)
        self._lesson = self._lesson.after_trial(doubt, False)
        return self._resent(self._on_trial(self._safe), Cause.NARROWING)

    # Steps.

    def _next_step(self) -> MendStep | None:
        if step := self.waiting:
            self.waiting = None
            return step
        assert self._search is not None
        if self._withheld and not self._search.has_offered_markers:
            self._search.has_offered_markers = True
            return MendStep(Cause.IMAGES, self._withheld)
        return self._search.next_step()

    def _mends(self) -> Mends:
        return (*self._known, *(each for step in self._steps for each in step.mends))

    def _attempt(self, mends: Mends) -> Attempt | None:
        try:
            return self._plan.attempt(self._upstream, self._features, mends)
        except (Rejection, MalformedRequest):
            return None

    def _identity_with(self, mends: Mends) -> int | None:
        """Return the identity of the attempt with these mends, whose body is freed at once."""
        attempt = self._attempt(mends)
        return _identity(attempt) if attempt else None

    def _resent(self, attempt: Attempt, cause: Cause) -> Attempt:
        self.causes += (cause,)
        attempt.conversion.losses = [*attempt.conversion.losses, *map(_as_loss, self.causes)]
        return attempt


class _StepQueue:
    """The steps that are left to try for one error: those that it calls for, then experiments."""

    def __init__(self, remedy: Remedy, corrector: Corrector) -> None:
        self.remedy, self._corrector = remedy, corrector
        self.has_offered_markers = False
        self._named = deque(step for step in remedy.steps if step.mends)
        self._experiments: deque[MendStep] | None = None
        self._resends_at_start = corrector.resends_left

    def next_step(self) -> MendStep | None:
        left, may_experiment = self._corrector.resends_left, self.remedy.may_experiment
        has_guessed_wrong = left < self._resends_at_start
        if self._named and not (may_experiment and has_guessed_wrong and left <= RESERVE):
            return self._refined(self._named.popleft(), left)
        if self._experiments is None:
            self._experiments = deque(self._plan_experiments(left) if may_experiment else ())
        return self._experiments.popleft() if self._experiments else None

    def _refined(self, step: MendStep, left: int) -> MendStep:
        """Return a step without the guesses that change nothing, and with more if time is short."""
        effective = self._corrector.effective
        if len(step.mends) > 1 and step.guesses and not step.gives_up_content:
            found = effective((), step.mends)
            step = step._replace(mends=found, guesses=(found,) if found else ())
        if left >= RESERVE or not self.remedy.may_experiment or not effective((), step.mends):
            return step
        # Most servers name one fault at a time, and too few resends are left to hear of them all.
        return widened(step, self.remedy.rejected, effective, is_last=left == 1)

    def _plan_experiments(self, resends: int) -> list[MendStep]:
        rejected, corrector = self.remedy.rejected, self._corrector
        if corrector.has_lost_media and (markers := rejected.without_media(rejected.media)):
            # A server that has rejected other media most likely rejects these too.
            first = MendStep(Cause.EXPERIMENT, markers, (markers,), ends_on_culprit=True)
            return [first, *experiments(rejected, corrector.effective, resends - 1)]
        return experiments(rejected, corrector.effective, resends)


def _is_no_progress(step: MendStep, before: Remedy, after: Remedy) -> bool:
    """Whether a step is to be taken back, given the errors before it and after it."""
    # A named step may mend one entry of several. An experiment treats all alike, and so the same
    # words at another index are about an entry that has only moved.
    has_moved = step.cause is Cause.EXPERIMENT and after.shape == before.shape
    return step.may_offend or has_moved or after.gist == before.gist


def _identity(attempt: Attempt) -> int:
    """Return a number that is equal for two attempts which send the same."""
    request = attempt.request
    headers = [request.headers.get(name) for name in _feature_headers(attempt)]
    return hash((attempt.conversion.content, request.url, *headers))


def _feature_headers(attempt: Attempt) -> tuple[str, ...]:
    return tuple(PROTOCOLS[attempt.upstream.protocol].endpoint.feature_headers)


def _as_loss(cause: Cause) -> Loss:
    return Loss("$", "corrected", f"the upstream refused the request for the cause {cause}")
