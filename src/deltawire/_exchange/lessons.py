"""Changes to a profile that rejections have called for, and the memory of those that worked."""

from collections.abc import Container, Hashable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from deltawire._model.requests.profile import Profile

MAX_MODELS = 1024
# Seconds. A server may be upgraded, or come to run another model under the same name.
LIFETIME = 3600.0

Changes = Mapping[str, Any]  # values for keys of `Profile`
NO_CHANGES: Changes = MappingProxyType({})
_NO_PROFILE = Profile()


def combined(earlier: Changes, later: Changes) -> Changes:
    """Return both sets of changes as one. A ceiling only falls, and rejected fields add up."""
    both = {**earlier, **later}
    if ceiling := earlier.get("max_output_tokens"):
        both["max_output_tokens"] = min(ceiling, both["max_output_tokens"])
    if rejected := earlier.get("rejected_fields"):
        both["rejected_fields"] = tuple(dict.fromkeys((*rejected, *both["rejected_fields"])))
    if budgets := earlier.get("thinking_budgets"):
        both["thinking_budgets"] = {**both["thinking_budgets"], **budgets}
    return both


def corrected(profile: Profile | None, changes: Changes) -> Profile:
    """Return a copy of the profile with the changes made."""
    profile = profile or _NO_PROFILE
    return replace(profile, **combined({key: getattr(profile, key) for key in changes}, changes))


class Lessons:
    """What has been learned of each upstream's models.

    Threads can share it with no lock: each step is one operation on a dict, and a race can only
    lose a lesson, which the next rejection teaches again.
    """

    __slots__ = ("_known",)

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Changes, float]] = {}

    def of(self, upstreams: Container[tuple[str, str]]) -> "Lessons":
        """Return a copy that knows only these upstreams, each given as its issuer and endpoint."""
        copy = Lessons()
        known: dict[Any, tuple[Changes, float]] = self._known.copy()
        copy._known = {model: known[model] for model in known if model[:2] in upstreams}
        return copy

    def recall(self, model: Hashable, now: float) -> Changes:
        """Return the changes that are known for a model, unless they have expired."""
        changes, expiry = self._known.get(model, ({}, now))
        return changes if now < expiry else {}

    def remember(self, model: Hashable, changes: Changes, now: float) -> None:
        """Add to a model's changes. That does not prolong the life of its earlier ones."""
        known = self._known
        earlier, expiry = known.pop(model, ({}, now))
        if now >= expiry:
            earlier, expiry = {}, now + LIFETIME
        known[model] = combined(earlier, changes), expiry
        # Clients choose the names, so there is no end to them.
        for oldest in list(known)[:-MAX_MODELS]:
            known.pop(oldest, None)
