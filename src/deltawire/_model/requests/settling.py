"""What a protocol and a profile must declare, so that a conversion can be reused.

A *cycle* is a turn of the model and all that follows it until the next. `_engine/reuse` leaves old
cycles out of a long request, and puts their remembered output back. That is sound only for cycles
that neither affect the rest of the request nor depend on it. The declarations here list what is
known to be so. Whatever is not listed is converted afresh each time.
"""

from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any, NamedTuple

from deltawire._base.losses import Loss
from deltawire._model.requests.fitter import Draft, rules_for
from deltawire._model.requests.history import CallIds
from deltawire._model.requests.profile import KEYS, VENDOR, Profile

# No shorter history is reused. The losses of a longer one are listed in a fixed order.
MIN_ENTRIES = 16

# The profile keys that no reader or writer applies by looking beyond a cycle and its neighbours.
LOCAL_KEYS = frozenset(
    """
    audio auto_cache boolean_schemas broken_arguments cache_field default_max_tokens developer_role
    drop_attribution drop_web_search efforts empty_values error_flags extended_items extra_fields
    file_part files forced_call_switches format_with_tools freeform_tools hosted_tools id_characters
    id_max_length id_min_length ignored_fields image_urls images json_mode json_schema loose_schemas
    max_output_tokens max_tokens_field max_tools mid_conversation_system min_output_tokens
    ordered_results prefill_field protocols reasoning_field reasoning_replay rejected_features
    rejected_fields rejected_keywords rejected_tools renamed_fields repeated_roles result_media
    sampling schema_references several_prefills silent_content states_stop_reason stored_responses
    stream_only strict_tools text_after_results text_parts think_tags thinking thinking_budgets
    thinking_field thinking_parts tool_choice tool_choice_none tool_keywords unsigned_call_fields
    user_after_tool web_search failure_signs states_limit avoided_protocols trims_prompt
    prefill stated_defaults system_role json_object
    rejected_images rejected_paths loose_forms rich_schemas
    """.split()  # noqa: SIM905 (a list of so many strings would fill a page)
)
# Like any key that is not listed above, these turn reuse off.
# They go by other turns, by the tools or by media's bytes, or are reported once for all entries.
FAR_KEYS = frozenset(
    [
        *("kept_reasoning", "unpaired_calls", "any_tool_names", "lone_surrogates", "duplicates"),
        *("opening_assistant", "undefined_calls", "wrong_labels", "max_description_length"),
        *("required_fields", "instructions_field"),
    ]
)
_other_values = attrgetter(*KEYS.keys() - LOCAL_KEYS)


class Settling(NamedTuple):
    """How a protocol's history falls into cycles, and which of them are self-contained."""

    history_field: str
    # The top-level fields that may change between turns without changing any old cycle's output.
    free_fields: Collection[str]
    # A letter for each entry: `m` for the model's words or calls, `t` for its reasoning alone, `u`
    # for the user's words, `r` for results and `i` for an instruction. It is a capital, or `X`,
    # unless the entry is known to be self-contained. One that bears a cache breakpoint, defines a
    # tool or names a server's state is not. For a malformed history, this may raise.
    kinds: Callable[[list[Any]], str]
    ids: Callable[[list[Any]], CallIds]
    # The names of the profile rules that look no further than a cycle and its neighbours.
    local_rules: frozenset[str]
    # Given the bytes around the start of a string: whether it is media that is only ever copied.
    opens_media: Callable[[bytes], object] = lambda around: False

    def allows(self, profile: Profile, places: type[Draft]) -> bool:
        """Return whether every key that a profile sets, and every rule that it runs, is local."""
        # A body that stays in its protocol gets every rule that a converted one does.
        names = {apply.__name__ for apply in rules_for(profile, places, None)}
        return _other_values(profile) == _other_values(VENDOR) and names <= self.local_rules


OUTSIDE, WHOLE_HISTORY = -2, -1


def entry_of(field: str, loss: Loss) -> int:
    """Return the index of the entry that a loss points into, or `OUTSIDE` or `WHOLE_HISTORY`."""
    name, _, rest = loss.path.partition("[")
    if name != field:
        return OUTSIDE
    digits = rest.partition("]")[0]
    return int(digits) if digits.isdecimal() else WHOLE_HISTORY


def in_history_order(losses: list[Loss], field: str) -> list[Loss]:
    """Return the losses of the settings, then those of the history as a whole, then each entry's.

    The order in which they were met depends on how many passes a conversion makes. This one lets
    the losses of a run of entries be taken out and put back.
    """
    if len(losses) < 2:
        return losses.copy()

    def place(loss: Loss) -> tuple[int, str]:
        entry = entry_of(field, loss)
        return entry, str(loss) if entry == WHOLE_HISTORY else ""

    return sorted(losses, key=place)
