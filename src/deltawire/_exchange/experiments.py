"""The plainer requests to try when an error names nothing, such as `400 Bad request`.

There are some fifty mends and only a few resends, so mends are tried in tiers:

    plain         the same meaning: no bookkeeping, plain ids and schemas, roles that alternate
    preferences   no sampling, effort, earlier reasoning, betas or extensions
    limit         no output limit, no web search beside other tools, and JSON mode in the prompt
    prompt        no system message, and text for the calls of tools that are not offered
    media         markers in place of media

Each tier only takes away, so a resend has all the tiers before its own. The other form of a thing
is different: replayed reasoning is demanded by one server and rejected by the next. So those forms
are added to one resend, and left out of the following one again. So is `prompt`, which few need.

A resend that works has nearly always removed too much. `lessons.py` puts that back.
"""

from collections.abc import Callable
from dataclasses import replace

from deltawire._exchange import mends as m
from deltawire._exchange.mends import Mend, Mends
from deltawire._exchange.rejected import MendStep, Rejected
from deltawire._model.requests.rules import Weight
from deltawire._servers.rejections import Cause

# Given mends that are in force and some more, returns those of the latter that change the request.
Effective = Callable[[Mends, Mends], Mends]

_SAME_MEANING = (
    m.EXPLICIT_FORMS,  # Some of the others can change only a part that has its type.
    *(m.NO_BREAKPOINTS, m.ONE_INSTRUCTION, m.SYSTEM_ROLE, m.NO_DUPLICATES, m.PLAIN_IDS),
    *(m.MOVED_MEDIA, m.TRUE_LABELS, m.INLINED_SCHEMAS, m.EXPLICIT_SCHEMAS, m.PLAIN_RESULTS),
    *(m.PLAIN_CHOICE, m.VALID_ARGUMENTS, m.PAIRED_CALLS, m.NO_EMPTY_VALUES, m.PLAIN_NAMES),
    *(m.WHOLE_CHARACTERS, m.NO_ATTRIBUTION),
)
# A mend is tried only if it changes what those before it have left, and they leave work for these.
_TIDYING = (m.OPENING_USER, m.JOINED_NEIGHBOURS, m.BRIDGED_RESULTS, m.PLAIN_TEXT)
# The servers that demand one of these ignore the others.
_ADDED = (m.REPLAYED_REASONING, m.SIGNED_CALLS, m.EMPTY_SILENCE, m.STREAMED, m.EMPTY_INSTRUCTIONS)
_OTHER_FORMS = ("other", "added", "strict")

# The resends in their order, each with its rank for when too few are left for all. The plainest
# rank first, since an answer matters more than how little was changed to get it.
_LADDER = (
    ("plain", 6),
    ("plain other", 9),
    ("plain added", 8),
    ("plain preferences", 7),
    ("plain preferences limit", 3),
    ("plain preferences limit added", 5),
    ("plain preferences limit strict", 4),
    ("plain preferences limit prompt", 10),
    ("plain preferences limit media", 0),
    ("plain preferences limit media added", 2),
    ("plain preferences limit media strict", 1),
)


def widened(step: MendStep, rejected: Rejected, effective: Effective, is_last: bool) -> MendStep:
    """Return a step together with the plain tier, and for the last resend with the next two."""
    tiers = _tiers(rejected, effective)
    names = ("plain", "preferences", "limit") if is_last else ("plain",)
    groups = [tuple(each for each in tiers[name] if each not in step.mends) for name in names]
    # The step's own mends come last, so that they hold where both set a key.
    mends = (*(each for group in groups for each in group), *step.mends)
    guesses = (*filter(None, groups), *step.guesses)
    return step._replace(mends=mends, guesses=guesses, ends_on_culprit=False)


def experiments(rejected: Rejected, effective: Effective, resends: int) -> list[MendStep]:
    """Return the experiments that change this request, for at most that many resends."""
    tiers = _tiers(rejected, effective)
    ranks: dict[tuple[str, ...], int] = {}
    for names, rank in _LADDER:
        if rung := tuple(name for name in names.split() if tiers[name]):
            ranks[rung] = min(rank, ranks.get(rung, rank))
    best = sorted(ranks, key=ranks.__getitem__)[:resends]
    return [
        MendStep(
            Cause.EXPERIMENT,
            tuple(each for name in rung for each in tiers[name]),
            tuple(tiers[name] for name in rung),
            ends_on_culprit=len(rung) == 1 or rung[:-1] in best,
            may_offend=rung[-1] in _OTHER_FORMS,
        )
        for rung in ranks
        if rung in best
    ]


def _tiers(rejected: Rejected, effective: Effective) -> dict[str, Mends]:
    """Return each tier's mends, without those that would change nothing."""
    traits = rejected.traits
    bookkeeping = map(rejected.without, rejected.weighing(Weight.BOOKKEEPING))
    plain = (*bookkeeping, *effective((), (*_SAME_MEANING, rejected.plain_tools(), *_TIDYING)))
    weaker: Mends = (m.BASIC_SCHEMAS, m.DESCRIBED_SCHEMAS, m.SHORT_DESCRIPTIONS)
    if "schema_not_enforced" in rejected.upstream.allow:
        weaker += (m.SCHEMA_IN_PROMPT,)
    harsh: Mends = (m.NO_THINKING.within(traits.preferences), m.NO_PREFILL)
    if not rejected.must_replay:
        harsh += (m.NO_REASONING.within(traits.conversation),)
    searches = rejected.without_searches(rejected.correctable.web_searches(rejected.body))
    other = (
        *(each.within(traits.limit) for each in rejected.renamed_limit()),
        *(m.STREAMED, m.FORCED_CALL_SWITCHES[-1], m.LIVE_REASONING.within(traits.conversation)),
        *(m.JSON_BY_SCHEMA, m.DESCRIBED_TOOLS),
    )
    # Reasoning that goes with the preferences may be just what the server demands back.
    added = effective(plain + harsh, _ADDED)
    switch = effective(plain, m.FORCED_CALL_SWITCHES[:1])
    markers = rejected.without_media(rejected.media)
    fields = rejected.weighing(Weight.PREFERENCE, Weight.EXTENSION)
    return {
        "plain": plain,
        "other": effective(plain, other),
        "added": added + switch,
        # A server that rejects each unknown field must be given nothing but what it demands.
        "strict": effective(plain, (m.MARKED_PREFILL,)) or (added if switch else ()),
        "preferences": (
            *map(rejected.without, fields),
            *(_with_real_choices(each, effective) for each in effective(plain, harsh + weaker)),
            *rejected.without_features(rejected.features),
        ),
        "limit": (
            *(_with_real_choices(each, effective) for each in rejected.without_limit()),
            *effective(plain, (*searches, m.JSON_IN_PROMPT)),
        ),
        "prompt": effective(plain, (m.NO_SYSTEM_ROLE, m.TOLD_CALLS, *_TIDYING)),
        # Content that held media can become one text only now.
        "media": markers and (*markers, *effective(plain + markers, (m.PLAIN_TEXT,))),
    }


def _with_real_choices(harsh: Mend, effective: Effective) -> Mend:
    """Return a mend without the milder ones that would leave the request as it was rejected."""
    return replace(harsh, milder=tuple(each for each in harsh.milder if effective((), (each,))))
