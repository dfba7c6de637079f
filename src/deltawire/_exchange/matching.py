"""Holding an error against the request that it answers, to find the mends that it calls for.

    Unknown parameter: 'input[1].status'.          the request has that field: remove it
    `max_tokens` must be at most 8192              the request asks for more: lower it
    Unexpected value(s) `b-2026` for the header    the request sent that value: leave it out

A word counts only if the request has the thing that it names, so no server's sentence need be
known. An error may name several things, and then there are several steps, the likeliest first. The
corrector passes over any step that would leave the request as it is.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from deltawire._exchange import mends as m
from deltawire._exchange.mends import Mend, Mends, Reach, mend
from deltawire._exchange.rejected import MendStep, Rejected
from deltawire._model.requests.profile import EFFORTS, MIN_DESCRIPTION_LENGTH
from deltawire._model.requests.rules import Field, Medium, Weight
from deltawire._servers.rejections import (
    FIRST_TOPICS,
    LATER_TOPICS,
    Cause,
    Mention,
    Window,
    Words,
    read_window,
)

# No model's ceiling is lower, so an error that says so is not believed for other requests.
MIN_CEILING = 256
USUAL_FLOOR = 16  # No server is known to refuse a limit of so many tokens.
_MEDIA_KINDS = {Cause.IMAGES: "image", Cause.FILES: "file", Cause.AUDIO: "audio"}
_PLAIN_ROLES = (
    *(m.EXPLICIT_FORMS, m.SYSTEM_ROLE, m.ONE_INSTRUCTION),
    *(m.JOINED_NEIGHBOURS, m.OPENING_USER),
)
_KEPT = (Weight.DEMAND, Weight.STRUCTURE)

# What to try for each topic, in order. A tuple is tried as one step.
_BY_TOPIC: dict[Cause, tuple[Mend | Mends, ...]] = {
    Cause.STREAM: (m.STREAMED,),
    Cause.FORCED_CALL: m.FORCED_CALL_SWITCHES,
    Cause.CALL_SIGNATURE: (m.SIGNED_CALLS,),
    Cause.REASONING_MISSING: (m.REPLAYED_REASONING, m.EMPTY_THINKING),
    Cause.REASONING_FIELD: (m.OTHER_REASONING_FIELD, m.NO_REASONING_TEXT),
    Cause.REASONING_REFUSED: (m.NO_REASONING_TEXT, m.LIVE_REASONING, m.NO_REASONING),
    Cause.THINKING_OFF: (m.THINKING_ON,),
    Cause.THINKING_BUDGET: (m.ADAPTIVE_THINKING,),
    Cause.ADAPTIVE_THINKING: (m.THINKING_BUDGET,),
    Cause.DUPLICATE: (m.NO_DUPLICATES,),
    Cause.INSTRUCTIONS: (m.NO_INSTRUCTIONS,),
    Cause.FIRST_TURN: (m.OPENING_USER,),
    Cause.UNDEFINED_CALL: ((m.TOLD_CALLS, m.JOINED_NEIGHBOURS),),
    Cause.STORE: (m.NOT_STORED,),
    Cause.ENCODING: (m.WHOLE_CHARACTERS,),
    Cause.PAIRING: ((m.PAIRED_CALLS, m.JOINED_NEIGHBOURS, m.OPENING_USER),),
    Cause.TOOL_NAME: (m.PLAIN_NAMES,),
    Cause.CALL_IDS: (m.PLAIN_IDS,),
    Cause.ARGUMENTS: ((m.EXPLICIT_FORMS, m.VALID_ARGUMENTS),),
    Cause.CACHE: (m.NO_BREAKPOINTS,),
    Cause.DEVELOPER_ROLE: (m.SYSTEM_ROLE,),
    Cause.USER_AFTER_TOOL: (m.BRIDGED_RESULTS,),
    Cause.SYSTEM_PLACE: (m.ONE_INSTRUCTION,),
    Cause.SYSTEM_ROLE: ((m.NO_SYSTEM_ROLE, m.JOINED_NEIGHBOURS),),
    Cause.PREFILL: (m.JOINED_NEIGHBOURS, m.MARKED_PREFILL),
    Cause.LAST_TURN: (m.NO_PREFILL,),
    Cause.ROLES: (
        _PLAIN_ROLES,
        (*_PLAIN_ROLES, m.BRIDGED_RESULTS),
        (m.NO_SYSTEM_ROLE, *_PLAIN_ROLES, m.BRIDGED_RESULTS),
    ),
    Cause.SCHEMA: (
        (m.INLINED_SCHEMAS, m.EXPLICIT_SCHEMAS),
        (m.EXPLICIT_SCHEMAS, m.BASIC_SCHEMAS, m.DESCRIBED_SCHEMAS),
    ),
    Cause.JSON_MODE: (m.JSON_BY_SCHEMA, m.JSON_IN_PROMPT),
    Cause.TOOL_CHOICE: (m.PLAIN_CHOICE,),
    Cause.EMPTY_VALUE: (m.NO_EMPTY_VALUES,),
    Cause.CONTENT_FORM: (
        (m.EXPLICIT_FORMS, m.MOVED_MEDIA, m.PLAIN_TEXT),
        m.EMPTY_SILENCE,
        m.NULL_SILENCE,
        m.NO_EMPTY_VALUES,
    ),
    Cause.IMAGES: (m.MOVED_MEDIA,),
    Cause.THINKING: (m.USUAL_EFFORTS, m.NO_THINKING),
}


class Match:
    """One error's words, read against one request."""

    def __init__(self, words: Words, rejected: Rejected) -> None:
        self._words, self._rejected = words, rejected
        self._names = words.names()
        paths = [name.steps for name in self._names if len(name.steps) > 1]
        kinds_at, body = rejected.correctable.kinds_at, rejected.body
        self._kinds = [kind for steps in paths for kind in kinds_at(body, steps)]
        self._named = [(name, field) for name in self._names for field in self._fields(name)]

    @property
    def points_into_request(self) -> bool:
        """Whether the error names a place or a header value that the request has."""
        is_named = any(name.is_exact for name, _ in self._named)
        return is_named or any(map(self._words.mentions, self._rejected.features))

    @property
    def blames_demand(self) -> bool:
        """Whether the server lacks a part of the task itself, so that no mend can help."""
        named = [(name, field) for name, field in self._named if name.is_exact]
        is_demand = (f.weight is Weight.DEMAND and len(n.steps) <= 2 for n, f in named)
        is_lacked = named and all(is_demand) and self._words.says_unknown() and not self._kinds
        return bool(is_lacked) or self._blames_bound()

    def steps(self) -> Iterator[MendStep]:
        """Yield the steps that the error calls for, the likeliest first."""
        yield from self._for_features()
        yield from self._for_topics(FIRST_TOPICS)
        yield from self._for_missing()
        yield from self._for_description()
        yield from self.for_limit()
        yield from self._for_effort()
        yield from self._for_fields(is_exact=True)
        yield from self._for_medium()
        yield from self._for_fields(is_exact=False)
        yield from self._for_topics(LATER_TOPICS)

    # Names.

    def _fields(self, name: Mention) -> list[Field]:
        """Return the fields that a name stands for. A path may go on into a field's value."""
        steps = [_squeezed(step) for step in name.steps]
        for end in range(len(steps), 0, -1):
            found = [f for f in self._rejected.fields if _is_at(f, steps[:end], name.is_exact)]
            if not found and end == len(steps) > 2 and self._words.says_unknown():
                # A proxy relays the path in its own server's protocol, whose ends are the same.
                found = [f for f in self._rejected.fields if _has_ends(f, steps)]
            if found:
                return [field for field in found if len(field.path) == 1] or found
        return []

    def _for_fields(self, is_exact: bool) -> Iterator[MendStep]:
        """Yield the removal of the fields that are named, one preference at a time."""
        named = {f.path: f for n, f in self._named if n.is_exact == is_exact and self._may_go(n, f)}
        removals = {self._rejected.without(field): field.weight for field in named.values()}
        light = [r for r in removals if removals[r] in (Weight.BOOKKEEPING, Weight.EXTENSION)]
        together = [*removals] if self._words.lists_several() else light
        if together:
            yield MendStep(Cause.UNKNOWN_FIELD, tuple(together))
        yield from (
            MendStep(Cause.UNKNOWN_FIELD, (each,)) for each in removals if each not in together
        )

    def _may_go(self, name: Mention, field: Field) -> bool:
        if field.weight in (Weight.EXTENSION, Weight.CAUTION):
            return self._words.says_unknown() or (name.is_exact and len(field.path) > 1)
        return field.weight not in _KEPT

    def _for_missing(self) -> Iterator[MendStep]:
        """Yield a neutral value for each optional field that the error demands."""
        words, suppliable = self._words, self._rejected.correctable.suppliable
        named = {name.steps[-1] for name in self._names} if words.says_missing() else ()
        asked = [field for field in suppliable if field.lower() in named]
        found = [f for f in asked if not (value := suppliable[f]) or words.mentions(value)]
        if found:
            # A value that must be named costs something, and some servers ask it only with tools.
            scopes = {f: self._rejected.traits.tools for f in found if suppliable[f]}
            mends = [mend(required_fields=(f,)).within(scopes.get(f)) for f in found]
            yield _guess(Cause.MISSING_FIELD, tuple(mends))

    def _for_features(self) -> Iterator[MendStep]:
        sent = self._rejected.features
        if named := [value for value in sent if self._words.mentions(value)]:
            yield MendStep(Cause.FEATURE, self._rejected.without_features(named))
        elif sent and self._words.is_about_features():
            yield _guess(Cause.FEATURE, self._rejected.without_features(sent))

    def _for_medium(self) -> Iterator[MendStep]:
        """Yield true labels, and then a marker for the one image that a path points at."""
        paths = [f".{'.'.join(name.steps)}." for name in self._names]
        images = [medium for medium in self._rejected.media if medium.kind == "image"]
        if images and Cause.IMAGES in self._words.topics(LATER_TOPICS, self._kinds):
            yield MendStep(Cause.IMAGES, (m.TRUE_LABELS,))
        if found := [i for i in images if any(f".{'.'.join(i.path)}." in path for path in paths)]:
            yield MendStep(Cause.IMAGES, self._rejected.without_media(found))

    # Numbers and lists.

    def for_limit(self) -> Iterator[MendStep]:
        """Yield the steps that change the output limit, if the error is about that."""
        words, rejected = self._words, self._rejected
        if window := read_window(words.text):
            yield from [_fit_window(window, rejected)] if window.has_room else ()
        elif rejected.limit and (words.is_about_limit() or rejected.limit in words.numbers()):
            yield from self._for_bound()
            # A server may ignore the other name, which would then remove every limit unseen.
            if words.says_unknown():
                yield MendStep(Cause.LIMIT_FIELD, rejected.renamed_limit())
            yield _guess(Cause.OUTPUT_LIMIT, rejected.without_limit())

    def _for_bound(self) -> Iterator[MendStep]:
        """Yield the step that moves the limit to the bound which the error gives."""
        limit, numbers = self._rejected.limit, self._words.numbers()
        higher = [number for number in numbers if limit < number < MIN_CEILING]
        if higher and self._words.sets_floor():
            yield MendStep(Cause.OUTPUT_LIMIT, (mend(min_output_tokens=min(higher)),))
        elif limit < USUAL_FLOOR and self._words.sets_floor():
            # SGLang words its floor for what is left once it has kept some tokens back.
            yield MendStep(Cause.OUTPUT_LIMIT, (mend(min_output_tokens=USUAL_FLOOR),))
        elif self._words.is_about_limit() and (ceiling := _ceiling(numbers, limit)):
            reach = Reach.CLIENT if ceiling >= MIN_CEILING else Reach.NOBODY
            yield MendStep(Cause.OUTPUT_CEILING, (mend(max_output_tokens=ceiling, reach=reach),))

    def _for_description(self) -> Iterator[MendStep]:
        """Yield the step that keeps tools' descriptions to the length which the error gives."""
        if self._words.is_about_long_description():
            stated = [
                number for number in self._words.numbers() if number >= MIN_DESCRIPTION_LENGTH
            ]
            # The error may also give the length that was sent, which is the greater.
            found = [mend(max_description_length=min(stated))] if stated else []
            yield from (MendStep(Cause.DESCRIPTION, (e,)) for e in (*found, m.SHORT_DESCRIPTIONS))

    def _for_effort(self) -> Iterator[MendStep]:
        """Yield the steps that keep to the efforts which the error lists."""
        sent = [field.value for field in self._rejected.weighing(Weight.EFFORT)]
        listed = [effort for effort in EFFORTS if self._words.mentions(effort)]
        levels = tuple(effort for effort in listed if effort not in sent)
        if not (sent and (self._words.is_about_thinking() or len(levels) < len(listed))):
            return
        if levels:
            # OpenAI's Chat takes fewer efforts beside tools than without them.
            kept = mend(efforts=levels).within(self._rejected.traits.tools)
            yield MendStep(Cause.EFFORT, (kept,))
            if levels == ("none",):
                # That left the effort out, since a server such as Groq then still reasons.
                suppliable = self._rejected.correctable.suppliable
                off = mend(required_fields=tuple(f for f in suppliable if suppliable[f] in levels))
                yield MendStep(Cause.EFFORT, (kept, off.within(kept.scope)))
        elif listed:
            yield MendStep(
                Cause.EFFORT, (m.USUAL_EFFORTS.within(self._rejected.traits.preferences),)
            )

    # Topics.

    def _for_topics(self, table: dict[Cause, tuple[str, ...]]) -> Iterator[MendStep]:
        for topic in self._words.topics(table, self._kinds):
            for entry in (*_BY_TOPIC.get(topic, ()), *self._own_mends(topic)):
                group = (entry,) if isinstance(entry, Mend) else entry
                yield _guess(topic, tuple(map(self._scoped, group)))

    def _scoped(self, found: Mend) -> Mend:
        traits = self._rejected.traits
        if found in (m.LIVE_REASONING, m.NO_REASONING):
            return replace(found, scope=traits.conversation, milder=())
        if found in (m.USUAL_EFFORTS, m.NO_THINKING):
            return replace(found, scope=traits.preferences, milder=())
        return found

    def _blames_bound(self) -> bool:
        """Whether the server knows a hosted tool's setting and dislikes the client's value."""
        named = (field for name, field in self._named if name.is_exact and len(field.path) > 2)
        return any(f.weight is Weight.DEMAND for f in named) and not self._words.says_unknown()

    def _surplus(self, media: list[Medium]) -> list[list[Medium]]:
        """Return the oldest media, if a number in the error may be how many the server takes."""
        counts = [number for number in self._words.numbers() if 0 < number < len(media)]
        return [media[: -min(counts)]] if counts else []

    def _own_mends(self, topic: Cause) -> Iterable[Mends]:
        """Return the mends for a topic that depend on the request or on its upstream."""
        rejected, upstream = self._rejected, self._rejected.upstream
        if kind := _MEDIA_KINDS.get(topic):
            media = [each for each in rejected.media if each.kind == kind]
            return [*map(rejected.without_media, (*self._surplus(media), media))]
        if topic is Cause.SCHEMA:
            # A server checks a strict tool's schema far more closely. The schema itself stays.
            strict = [f for f in rejected.fields if f.path[-1] == "strict" and f.value is True]
            return [tuple(map(rejected.without, strict))]
        if topic is Cause.SAFETY_SETTING:
            return [tuple(rejected.without(f) for f in rejected.fields if f.path[-1][0] == "*")]
        if topic is Cause.OUTPUT_FORMAT and "schema_not_enforced" in upstream.allow:
            return [(m.SCHEMA_IN_PROMPT,)]
        return self._for_tool_types() if topic is Cause.TOOL_TYPE else []

    def _for_tool_types(self) -> list[Mends]:
        """Return plain tools, and then no search. Agents offer one in every request."""
        rejected, plain = self._rejected, self._rejected.plain_tools()
        offered = [] if self._blames_bound() else rejected.correctable.web_searches(rejected.body)
        named = [kind for kind in offered if kind in self._kinds or self._words.mentions(kind)]
        return [
            (plain,),
            rejected.without_searches(named),
            (plain, *rejected.without_searches(offered)),
        ]


def _guess(cause: Cause, found: Mends) -> MendStep:
    """Return a step that later requests will narrow, if there is anything to narrow."""
    has_choice = len(found) > 1 or any(each.milder for each in found)
    return MendStep(cause, found, (found,) if has_choice else (), ends_on_culprit=True)


def _squeezed(key: str) -> str:
    """Return a key as it is compared. Some servers name `top_p` as `topP`."""
    return key.lower().replace("_", "")


def _is_at(field: Field, steps: list[str], is_exact: bool) -> bool:
    """Whether a path ends at this field. A validator may add steps, or leave out the first ones."""
    keys = [_squeezed(key) for key in field.path if not key.startswith("*")]
    if keys[-1] != steps[-1]:
        return False
    if len(steps) == 1:
        # In prose, a word such as "user" or "status" seldom means the field of that name.
        return is_exact or (len(field.path) <= 2 and field.weight is not Weight.BOOKKEEPING)
    is_in_list = any(step.isdecimal() for step in steps)
    remaining = iter(steps)
    return all(key in remaining for key in keys) and is_in_list == (len(keys) < len(field.path))


def _has_ends(field: Field, steps: list[str]) -> bool:
    ends = _squeezed(field.path[0]), _squeezed(field.path[-1])
    return ends == (steps[0], steps[-1]) and field.weight not in _KEPT


def _ceiling(numbers: list[int], limit: int) -> int:
    """Return the number under the limit that is likeliest to be its ceiling, or 0.

    Ceilings are round, unlike the codes that errors also hold. One too many marks an open range.
    """
    lower = [n - (n % 1024 == 1) for n in numbers if n < limit]
    return max(lower, key=lambda n: (n > 1, n % 256 == 0 or n % 1000 == 0, n), default=0)


def _fit_window(window: Window, rejected: Rejected) -> MendStep:
    """Return the step for a prompt that fits its window, but not with the output limit."""
    # Some servers want the sum to stay below the window.
    limit, correctable = window.size - window.prompt - 1, rejected.correctable
    if not (window.is_exact or correctable.needs_limit):
        # The server then takes the remainder itself, which is less than was asked for.
        found = mend(rejected_fields=correctable.limit_fields, reach=Reach.NOBODY)
    else:
        limit = limit if window.is_exact else min(limit, window.asked) // 4
        found = mend(max_output_tokens=max(limit, 1), reach=Reach.NOBODY)
    return MendStep(Cause.WINDOW_REMAINDER, (found,))
