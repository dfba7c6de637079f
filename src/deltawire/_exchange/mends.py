"""Mends: the edits of a profile that may get a rejected request through.

A correction never edits a body. It adds mends to the upstream's profile and converts the request
afresh, so each change is made by a profile rule and reported as that rule's loss.

This file has the mends that are the same for every request. `rejected.py` makes those that depend
on what a request holds, such as the removal of one of its fields.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from deltawire._model.requests.profile import EFFORTS, VENDOR, Profile
from deltawire._servers.profiles import SERVERS

MAX_PROFILES = 256

Trait = tuple[str, Any]  # a trait that a request must have, as `Traits.has` reads it


class Reach(Enum):
    """Whose later requests a mend is applied to, once it has worked."""

    NOBODY = auto()  # It fits only the one request.
    CLIENT = auto()
    EVERYONE = auto()  # It changes nothing that a model is asked, and costs nothing.


@dataclass(frozen=True, slots=True)
class Mend:
    """Values for some keys of a profile, and the requests for which they hold."""

    name: str  # the changes in writing, since a table of them has no hash
    changes: Mapping[str, Any] = field(compare=False)
    scope: Trait | None = None
    reach: Reach = Reach.CLIENT
    milder: tuple["Mend", ...] = field(default=(), compare=False)  # to try in its place, in order

    @property
    def gives_up_content(self) -> bool:
        """Whether the model sees a marker in place of some media."""
        return self.scope is not None and self.scope[0] == "media"

    def within(self, scope: Trait | None) -> "Mend":
        """Return this mend for the requests of a scope alone."""
        return replace(self, scope=scope, milder=tuple(m.within(scope) for m in self.milder))


Mends = tuple[Mend, ...]


def mend(*milder: Mend, reach: Reach = Reach.CLIENT, **changes: Any) -> Mend:
    """Return the mend that sets these keys of a profile."""
    return Mend(repr(changes), changes, None, reach, milder)


_mended: dict[tuple[int, Mends], tuple[Profile | None, Profile]] = {}


def mended(profile: Profile | None, mends: Mends) -> Profile:
    """Return the profile with the mends made, in their order.

    The same arguments give the same object, since rules and conversions are cached by profile.
    """
    if (known := _mended.get((id(profile), mends))) is None:
        base, changes = profile or VENDOR, dict[str, Any]()
        for each in mends:
            for key, value in each.changes.items():
                changes[key] = _combined(key, changes.get(key, getattr(base, key)), value)
        if len(_mended) >= MAX_PROFILES:
            _mended.clear()
        # The entry keeps the profile alive, so that no other gets its id.
        _mended[id(profile), mends] = known = profile, replace(base, **changes)
    return known[1]


def _combined(key: str, earlier: Any, later: Any) -> Any:
    """Return a key's new value. A ceiling only falls, and what is rejected adds up."""
    if not earlier:
        return later
    if key in ("max_output_tokens", "max_description_length"):
        return min(earlier, later)
    if key.startswith(("rejected_", "required_")):
        return tuple(dict.fromkeys((*earlier, *later)))
    return {**later, **earlier} if isinstance(later, dict) else later


# The same request in a plainer form.

SYSTEM_ROLE = mend(developer_role=False, reach=Reach.EVERYONE)
ONE_INSTRUCTION = mend(mid_conversation_system=False)
JOINED_NEIGHBOURS = mend(repeated_roles=False, several_prefills=False)
BRIDGED_RESULTS = mend(user_after_tool=False)
# Mistral's ids are the narrowest that are known, so every server takes them.
PLAIN_IDS = mend(
    id_characters="alphanumeric", id_min_length=9, id_max_length=9, reach=Reach.EVERYONE
)
EXPLICIT_FORMS = mend(loose_forms=False)
NO_ATTRIBUTION = mend(drop_attribution=True)
PLAIN_TEXT = mend(text_parts=False)
MOVED_MEDIA = mend(result_media=False)
NO_EMPTY_VALUES = mend(empty_values=False)
VALID_ARGUMENTS = mend(broken_arguments=False)
NO_BREAKPOINTS = mend(cache_field="none", auto_cache="none")
INLINED_SCHEMAS = mend(schema_references=False)
EXPLICIT_SCHEMAS = mend(loose_schemas=False, boolean_schemas=False)
PLAIN_RESULTS = mend(error_flags=False, text_after_results=False)
PAIRED_CALLS = mend(unpaired_calls=False)
JSON_BY_SCHEMA = mend(json_object=False)
PLAIN_NAMES = mend(any_tool_names=False)
WHOLE_CHARACTERS = mend(lone_surrogates=False)
OPENING_USER = mend(opening_assistant=False)
NO_DUPLICATES = mend(duplicates=False)
TRUE_LABELS = mend(wrong_labels=False)
DESCRIBED_TOOLS = mend(required_fields=("description",))
PLAIN_CHOICE = mend(tool_choice="required")

# The other form of a thing that has two. A server that takes the first may reject these.

STREAMED = mend(stream_only=True)
REPLAYED_REASONING = mend(
    reasoning_replay=True, reasoning_field="reasoning_content", kept_reasoning="all"
)
OTHER_REASONING_FIELD = mend(reasoning_field="reasoning")
SIGNED_CALLS = mend(
    unsigned_call_fields=SERVERS["gemini"].table()["protocols"]["chat"]["unsigned_call_fields"]
)
EMPTY_THINKING = mend(required_fields=("thinking",))
EMPTY_INSTRUCTIONS = mend(required_fields=("instructions",))
NO_INSTRUCTIONS = mend(instructions_field=False)
MARKED_PREFILL = mend(prefill_field="prefix")
EMPTY_SILENCE, NULL_SILENCE = mend(silent_content="empty"), mend(silent_content="null")
NOT_STORED = mend(rejected_fields=("store",), extra_fields={"store": False})
# A server that thinks by default ignores the switch of another, so the first mend has two.
FORCED_CALL_SWITCHES = tuple(
    mend(forced_call_switches=switches)
    for switches in (("thinking", "enable_thinking"), ("thinking",), ("effort",))
)

# Less of what the client preferred.

# Each budget fits under the output limit that a request without one is given.
_BUDGETS = dict(zip(EFFORTS[1:], (1024, 2048, 4096, 8192, 12288, 15360), strict=True))
THINKING_BUDGET = mend(thinking="budget", thinking_budgets=_BUDGETS)
ADAPTIVE_THINKING = mend(thinking="adaptive")
THINKING_ON = mend(efforts=EFFORTS[1:])
USUAL_EFFORTS = mend(efforts=("low", "medium", "high"))
NO_THINKING = mend(USUAL_EFFORTS, THINKING_BUDGET, ADAPTIVE_THINKING, thinking="none")
NO_PREFILL = mend(MARKED_PREFILL, prefill=False)
NO_SYSTEM_ROLE = mend(system_role=False)
NO_REASONING_TEXT = mend(reasoning_replay=False, thinking_parts=False)
LIVE_REASONING = mend(kept_reasoning="live")
NO_REASONING = mend(LIVE_REASONING, kept_reasoning="none")
# The keywords that give a schema its shape. The model reads the others in a description.
SHAPE_KEYWORDS = ("type", "description", "properties", "required", "items", "enum", "anyOf")
DESCRIBED_SCHEMAS = mend(schema_references=False, tool_keywords=SHAPE_KEYWORDS)
BASIC_SCHEMAS = mend(rich_schemas=False)
SHORT_DESCRIPTIONS = mend(max_description_length=1024)  # Azure's limit, and once OpenAI's
TOLD_CALLS = mend(undefined_calls=False)
JSON_IN_PROMPT = mend(json_mode=False)
SCHEMA_IN_PROMPT = mend(json_schema=False)
