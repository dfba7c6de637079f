"""The memory of the mends that worked, and how later requests narrow it.

An experiment that worked may have removed ten things, of which the server rejects one. So its mends
are kept as *doubts*, and each of the next requests first goes out without some of them:

    it is answered    those mends were needless, and are forgotten
    it is rejected    one of them is needed: the doubt is halved, and the request is sent again
    one mend is left  a milder one is tried in its place, such as a lower effort for none

Such a trial costs a quick rejection at worst. It is made in each of the requests that follow an
experiment, and after those only now and then.

Lessons are kept for each client, so that none can change what another's model is asked. Only a
mend that changes no meaning, and that is known to be needed, is shared.
"""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import NamedTuple

from deltawire._exchange.mends import Mend, Mends, Reach
from deltawire._exchange.rejected import MendStep

MAX_LESSONS = 4096
MAX_MENDS = 256
# Seconds. A server may be upgraded, or come to run another model under the same name.
LIFETIME = 3600.0
# How many requests in a row make trials, and how seldom one does afterwards.
EAGER_REQUESTS, LATER_INTERVAL = 8, 16
# The order in which doubts are settled, by the scope of their mends: the costliest first.
_URGENCY = {"limit": 0, "preferences": 1, "tools": 1, "media": 2, "conversation": 3}


class Doubt(NamedTuple):
    """Mends that may be needless. If there are `milder` ones, the first is to take their place."""

    mends: Mends
    milder: Mends = ()

    def applied_to(self, mends: Mends) -> Mends:
        """Return the mends of the request that puts this doubt to the trial."""
        return (*(each for each in mends if each not in self.mends), *self.milder[:1])

    def after_rejection(self) -> list["Doubt"]:
        """Return what is still in doubt, once the trial has been rejected."""
        if half := len(self.mends) // 2:
            return [Doubt(self.mends[:half]), Doubt(self.mends[half:])]
        milder = self.milder[1:] if self.milder else self.mends[0].milder
        return [Doubt(self.mends, milder)] if milder else []

    def urgency(self) -> int:
        """Return a number that is the lower, the more a request loses by these mends."""
        return min(_URGENCY[each.scope[0]] if each.scope else len(_URGENCY) for each in self.mends)


class Lesson(NamedTuple):
    """What is known of one model for one client."""

    mends: Mends = ()
    doubts: tuple[Doubt, ...] = ()
    age: int = 0  # the requests that have met its doubts
    expiry: float = 0.0

    @property
    def is_due(self) -> bool:
        """Whether the latest request is one that makes trials."""
        return self.age <= EAGER_REQUESTS or self.age % LATER_INTERVAL == 0

    def shared(self) -> list[Mend]:
        """Return the mends that may be applied for every client."""
        doubted = {each for doubt in self.doubts for each in doubt.mends}
        return [each for each in self.mends if each.reach is Reach.EVERYONE and each not in doubted]

    def after_trial(self, doubt: Doubt, is_answered: bool) -> "Lesson":
        """Return the lesson with a trial's outcome. Another request may have brought that first."""
        if doubt not in self.doubts:
            return self
        others = [other for other in self.doubts if other != doubt]
        if is_answered:
            return self._with(doubt.applied_to(self.mends), others)
        return self._with(self.mends, doubt.after_rejection() + others)

    def after_step(self, step: MendStep) -> "Lesson":
        """Return the lesson with the mends of a step that worked, and with its guesses in doubt."""
        new = [each for each in step.mends if each.reach is not Reach.NOBODY]
        doubts = [Doubt(group) for group in step.guesses]
        if doubts and step.ends_on_culprit:
            doubts[-1:] = doubts[-1].after_rejection()
        lesson = self._with((*self.mends, *new), [*self.doubts, *doubts])
        # A conversation's first requests share one run of trials, so that it soon comes to rest.
        return lesson._replace(age=0) if doubts and self.age >= EAGER_REQUESTS - 2 else lesson

    def _with(self, mends: Iterable[Mend], doubts: Iterable[Doubt]) -> "Lesson":
        kept = tuple(dict.fromkeys(mends))[-MAX_MENDS:]
        alive = [doubt for doubt in dict.fromkeys(doubts) if set(kept).issuperset(doubt.mends)]
        return self._replace(mends=kept, doubts=tuple(sorted(alive, key=Doubt.urgency)))


NO_LESSON = Lesson()


class Subject(NamedTuple):
    """Whom a lesson is about. The client is None in one that is shared."""

    issuer: str
    endpoint: str
    model: Hashable
    client: str | None


class Lessons:
    """What has been learned of each upstream's models.

    Threads can share it with no lock: each step is one operation on a dict, and a race can only
    lose a lesson, which the next rejection teaches again.
    """

    __slots__ = ("_known",)

    def __init__(self) -> None:
        self._known: dict[Subject, Lesson] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def of(self, upstreams: Container[tuple[str, str]]) -> "Lessons":
        """Return a copy that knows only these upstreams, each given as its issuer and endpoint."""
        copy, known = Lessons(), self._known.copy()
        copy._known = {subject: known[subject] for subject in known if subject[:2] in upstreams}
        return copy

    def recall(self, subject: Subject, now: float) -> Lesson:
        """Return the lesson about a subject, unless it has expired."""
        lesson = self._known.get(subject, NO_LESSON)
        return lesson if now < lesson.expiry else NO_LESSON

    def revise(self, subject: Subject, edit: Callable[[Lesson], Lesson], now: float) -> Lesson:
        """Edit the lesson about a subject, and return it. That does not prolong its life."""
        known, earlier = self._known, self.recall(subject, now)
        lesson = edit(earlier)._replace(expiry=earlier.expiry or now + LIFETIME)
        known.pop(subject, None)
        if lesson.mends:
            known[subject] = lesson
        # Clients choose the names of models, so there is no end to them.
        for oldest in list(known)[:-MAX_LESSONS] if len(known) > MAX_LESSONS else ():
            known.pop(oldest, None)
        return lesson
