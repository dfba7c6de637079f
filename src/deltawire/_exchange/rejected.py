"""A request that was rejected, and the mends that depend on what it holds.

A lesson must be no wider than its evidence. That a server rejected a limit of 128,000 says nothing
of a limit of 100, nor does one stale signature say anything of another conversation. So such a mend
gets a scope, which is a trait of the client's request, and later holds only where that recurs.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from deltawire._base.enums import Json
from deltawire._engine.reuse.request import LongRequest
from deltawire._exchange import mends
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.mends import Mend, Mends, Trait, mend
from deltawire._model.requests.rules import Field, Medium, RequestRules, Weight
from deltawire._protocols import PROTOCOLS
from deltawire._servers.rejections import Cause

# A limit above this may be over a ceiling, and then any higher one is too.
SMALL_LIMIT = 1024
# The ceilings that models commonly have. The last is tried first, and the others when narrowing.
USUAL_CEILINGS = (64000, 32000, 16384, 8192, 4096)


class MendStep(NamedTuple):
    """The mends that one resend adds."""

    cause: Cause
    mends: Mends
    # The groups of them that may prove needless, of which the last may be known not to be so.
    guesses: tuple[Mends, ...] = ()
    ends_on_culprit: bool = False
    may_offend: bool = False  # It adds something, so a new error may be about the step itself.

    @property
    def gives_up_content(self) -> bool:
        """Whether the model would see a marker in place of some media."""
        return any(each.gives_up_content for each in self.mends)


class Traits:
    """What the scopes of mends ask about a client's request. Each is worked out when needed."""

    def __init__(self, body: Json, rules: RequestRules, long: LongRequest | None = None) -> None:
        """With `long`, `body` is only its outline."""
        self._body, self._rules, self._long = body, rules, long

    @cached_property
    def limit(self) -> Trait:
        """The scope of the requests with this output limit, or with a higher one if it is high."""
        return "limit", self._rules.correctable.output_limit(self._body)

    @cached_property
    def preferences(self) -> Trait:
        """The scope of the requests with the same sampling, effort and the like."""
        return "preferences", hash(repr(self._rules.correctable.preferences(self._body)))

    @cached_property
    def tools(self) -> Trait:
        """The scope of the requests that, like this one, offer tools or offer none."""
        return "tools", bool(self._body.get(self._rules.turns.TOOLS_FIELD))

    @cached_property
    def conversation(self) -> Trait:
        """The scope of this conversation's requests."""
        body = self._long.recognizable() if self._long else self._body
        return "conversation", hash(tuple(self._rules.conversation_marks(body)))

    @cached_property
    def _media(self) -> set[str]:
        body = self._long.whole() if self._long else self._body
        return {_label(medium) for medium in self._rules.correctable.media(body)}

    def has(self, scope: Trait | None) -> bool:
        """Whether the request lies in a scope."""
        if scope is None:
            return True
        trait, value = scope
        if trait == "media":
            return value in self._media
        if trait == "limit" and value > SMALL_LIMIT:
            return bool(self.limit[1] >= value)
        return bool(getattr(self, trait) == scope)


class Rejected:
    """A request as its upstream got it. `features` are the client's headers that went along."""

    def __init__(self, attempt: Attempt, features: Mapping[str, str], traits: Traits) -> None:
        self.body, self.upstream, self.traits = attempt.conversion.body, attempt.upstream, traits
        self.correctable = PROTOCOLS[attempt.upstream.protocol].requests().correctable
        self.limit = self.correctable.output_limit(self.body)
        # Whether an earlier correction has found that the server wants its reasoning back.
        replay = attempt.conversion._profile.reasoning_replay
        self.must_replay = bool(replay and not attempt.upstream.profile.reasoning_replay)
        listed = ",".join(attempt.request.headers.get(name, "") for name in features)
        fixed = PROTOCOLS[attempt.upstream.protocol].endpoint.fixed_headers
        own = {v.strip() for n in features if n not in fixed for v in features[n].split(",")}
        self.features = [value for value in map(str.strip, listed.split(",")) if value in own]

    @cached_property
    def fields(self) -> list[Field]:
        """The body's fields."""
        return self.correctable.fields(self.body)

    @cached_property
    def media(self) -> list[Medium]:
        """The body's media, oldest first."""
        return self.correctable.media(self.body)

    def weighing(self, *weights: Weight) -> list[Field]:
        """Return the fields of these weights."""
        return [field for field in self.fields if field.weight in weights]

    def without(self, field: Field) -> Mend:
        """Return the mend that removes a field, from each entry of a list if it is in one."""
        path = ".".join(field.path)
        if len(field.path) > 2:
            return mend(rejected_paths=(path,))
        removal = mend(rejected_paths=(path,)) if "*" in path else mend(rejected_fields=(path,))
        is_by_value = field.weight not in (Weight.BOOKKEEPING, Weight.EXTENSION)
        return removal.within(self.traits.preferences) if is_by_value else removal

    def without_features(self, values: Collection[str]) -> Mends:
        """Return a mend for each of these values of the client's headers."""
        return tuple(mend(rejected_features=(value,)) for value in values)

    def without_media(self, media: Collection[Medium]) -> Mends:
        """Return the mends that put markers in place of these media, the newest first."""
        found = [
            mend(**_media_changes(medium)).within(("media", _label(medium))) for medium in media
        ]
        return tuple(dict.fromkeys(reversed(found)))

    def plain_tools(self) -> Mend:
        """Return the mend that makes functions and text of the rarer tools and items."""
        offered = self.correctable.hosted_tools(self.body)
        kept = [kind for kind in offered if kind not in self.correctable.web_searches(self.body)]
        return mend(extended_items=False, hosted_tools=("web_search", *kept))

    def without_searches(self, kinds: Collection[str]) -> Mends:
        """Return the mend that drops these web searches, if a conversion would drop them too."""
        profile = self.upstream.profile
        unsent: dict[str, Any] = {"web_search": False} if profile.web_search else {}
        may_go = kinds and profile.drop_web_search
        return (mend(rejected_tools=tuple(kinds), **unsent),) if may_go else ()

    def renamed_limit(self) -> Mends:
        """Return the mend that gives the limit its other name, if it has one."""
        others = self.correctable.other_limit_field
        return tuple(mend(max_tokens_field=others[name]) for name in others if name in self.body)[
            :1
        ]

    def without_limit(self) -> Mends:
        """Return the mend that leaves the limit to the server, or else lowers it a long way."""
        if not self.limit:
            return ()
        if not self.correctable.needs_limit:
            milder = (*self.renamed_limit(), mends.STREAMED)
            harsh = mend(*milder, rejected_fields=self.correctable.limit_fields)
        elif lower := [mend(max_output_tokens=n) for n in USUAL_CEILINGS if n < self.limit]:
            harsh = mend(mends.STREAMED, *lower[:-1], **lower[-1].changes)
        else:
            return ()
        return (harsh.within(self.traits.limit),)


def _label(medium: Medium) -> str:
    return medium.fingerprint if medium.kind == "image" else medium.kind


def _media_changes(medium: Medium) -> dict[str, Any]:
    """An image is known by itself, since a server that rejects one may well take the next."""
    if medium.kind == "image":
        return {"rejected_images": (medium.fingerprint,)}
    return {"files" if medium.kind == "file" else "audio": False}
