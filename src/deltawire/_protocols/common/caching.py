"""Carrying cache breakpoints from a client's request to the body that is written for it.

A breakpoint marks the end of a prefix that the server should cache. The vendors spell it so:

    {"type": "text", "text": "...", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    {"type": "text", "text": "...", "prompt_cache_breakpoint": {"mode": "explicit"}}

The neutral request has no field for one. A reader reports each as lost, and records it under the
path of what it marks. A writer *claims* it for the block that it makes of that same thing. `write`
then marks the claimed blocks and withdraws their losses, so one that nothing claims stays reported.
"""

from collections.abc import Collection
from typing import ClassVar

from deltawire._base.enums import Json
from deltawire._model.requests.neutral import Call, Message, Path, Request
from deltawire._model.requests.policy import CACHE_FIELDS, Breakpoint, LossReport
from deltawire._model.requests.profile import Profile
from deltawire._model.requests.state import Recipient
from deltawire._model.requests.writer import RequestWriter

MAX_BREAKPOINTS = 4  # both vendors' limit
# Each field's lifetimes. The shorter is its default.
_LIFETIMES = {"cache_control": ("5m", "1h"), "prompt_cache_breakpoint": ("30m", "12h")}
_WRAPPERS = ("function", "custom", "file")


class Breakpoints:
    """The breakpoints that the client `asked` for, and the `claims` of written blocks on them."""

    def __init__(
        self, field: str, report: LossReport, sources: dict[int, tuple[Json, Path]]
    ) -> None:
        """`sources` is the writer's, and gains each claimed block, which a rule may yet remove."""
        self.asked = report.breakpoints
        self.claims: list[tuple[Json, Breakpoint]] = []
        self._field, self._report, self._sources = field, report, sources

    def find(self, path: Path) -> "Path | None":
        """The key in `asked` for what stood at `path`. Chat marks the wrapper of a tool or file."""
        if not path:
            return None
        if path not in self.asked and isinstance(path, tuple) and path[-1] in _WRAPPERS:
            path = path[0]
        return path if path in self.asked else None

    def claim(self, block: Json, path: Path) -> None:
        """Mark `block` if what stood at `path` was marked. Blocks come in the prompt's order."""
        if (key := self.find(path)) is not None:
            self.claims.append((block, self.asked.pop(key)))
            self._sources.setdefault(id(block), (block, key))

    def automatic(self, is_expected: bool) -> Breakpoint | None:
        """The breakpoint for the prompt's end, if the client set one or counts on one."""
        if self._field != "cache_control":
            return None
        if stated := self.asked.pop((), None):
            return stated
        # A client that writes `cache_control` places every breakpoint itself.
        placed = self.claims and any(mark.field == self._field for _, mark in self.claims)
        return Breakpoint(self._field, {}, None) if is_expected and not placed else None

    def write(self) -> None:
        """Mark the claimed blocks. Of too many, the latest are kept, since they cover the most."""
        short, long = _LIFETIMES.get(self._field, ("", ""))
        may_be_long = True
        for block, mark in self.claims[-MAX_BREAKPOINTS:]:
            ttl = mark.value.get("ttl")
            if self._field == "cache_control":
                # Anthropic refuses a long lifetime after a short one.
                may_be_long = may_be_long and ttl not in (None, short)
                lifetime = long if may_be_long else short
                block[self._field] = {"type": "ephemeral"} | ({"ttl": long} if may_be_long else {})
            else:
                lifetime = long if ttl == long else short
                stated = {"ttl": lifetime} if ttl == lifetime else {}
                block[self._field] = {"mode": "explicit"} | stated
            if mark.loss:
                changed = ttl not in (None, lifetime)
                self._report.amend(
                    mark.loss, f"its lifetime is now {lifetime}" if changed else None
                )


class CachingWriter(RequestWriter):
    """The base of a writer whose protocol has cache breakpoints. Gemini caches without them."""

    # The vendor's values for the profile keys of the same names.
    cache_field: ClassVar[str]
    auto_cache: ClassVar[str] = "none"

    def __init__(
        self, request: Request, recipient: Recipient, profile: Profile, report: LossReport
    ) -> None:
        super().__init__(request, recipient, profile, report)
        field = profile.cache_field or self.cache_field
        self.breakpoints = Breakpoints(field, report, self.sources)

    @classmethod
    def carried_breakpoints(cls, profile: Profile) -> Collection[str]:
        """The fields of a client's cache breakpoints that the server has a form for."""
        field = profile.cache_field or cls.cache_field
        if field == "none" or field in profile.rejected_fields:
            return ()
        # Most OpenAI models refuse a breakpoint, and all cache without one. So they get one only
        # from a client that wrote it in their form, or under a profile that asks for it.
        return CACHE_FIELDS if profile.cache_field or field == "cache_control" else (field,)

    def set_breakpoints(self, body: Json) -> None:
        """Write the client's cache breakpoints, and one at the end of a conversation."""
        request, claims = self.request, self.breakpoints.claims
        place = self.profile.auto_cache or self.auto_cache
        # Writing to the cache costs extra, which a one-off request would never earn back.
        is_expected = request.expects_cache and place != "none" and _is_conversation(request)
        is_wanted = is_expected or claims or self.breakpoints.asked
        if not (is_wanted and self.carried_breakpoints(self.profile)):
            return
        if mark := self.breakpoints.automatic(is_expected):
            last = self.last_block(body) if claims or place == "block" else body
            if last is not None and not (claims and claims[-1][0] is last):
                claims.append((last, mark))
        if claims:
            self.breakpoints.write()

    def last_block(self, body: Json) -> Json | None:
        """The last block of the prompt that can bear a breakpoint."""
        return None


def _is_conversation(request: Request) -> bool:
    for item in request.items:  # A generator costs more than the few items before a reply.
        if type(item) is Call or (type(item) is Message and item.role == "assistant"):
            return True
    return "prompt_cache_key" in request.hints
