"""What is remembered of one conversation, and the interface of the place that keeps it.

What a `Settled` says never changes, so threads share it with no lock. A turn that settles more
makes a new one, which shares the old one's pieces.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from deltawire._base.losses import Loss
from deltawire._model.requests.settling import WHOLE_HISTORY, Settling, entry_of
from deltawire._model.requests.state import HeldState

if TYPE_CHECKING:
    from deltawire._engine.reuse.toolset import Toolset

# A shorter run of entries costs less to convert again for a few turns than to prove settled.
MIN_RUN_BYTES = 1 << 14
# What Python takes for one id or loss, with its place in a table.
_RECORD_BYTES = 160

_T = TypeVar("_T")


class Receipt(NamedTuple):
    """Shows that a store has a piece, under a name and until a time."""

    store: object
    name: str
    until: float
    witness: str  # a key that was written before it, and would be the first to be evicted


@dataclass(slots=True, eq=False)
class Piece:
    """The entries that settled in one turn. Its offsets count from the history's `[`."""

    start: int
    end: int
    # Their output and the comma after it. It is not kept if the client's own bytes are sent.
    written: bytes | memoryview | None = None
    stored: Receipt | None = None


class Gap(NamedTuple):
    """Adjacent pieces, which are left out of a request as one."""

    at: int  # how many of the entries that are kept come before it
    entries: int  # how many it holds
    written_at: int  # as `at`, but in the output
    anchor: bytes  # the output's entry at that place, which shows that the place has not moved
    pieces: tuple[Piece, ...]
    losses: tuple[Loss, ...]


class Evidence(NamedTuple):
    """What a request's conversion gave, against which a run of its entries can be proved."""

    content: bytes
    start: int  # the offset of its history
    output: bytes | None  # None if it was the client's own request, unchanged
    losses: tuple[Loss, ...]  # the whole request's
    own_losses: list[Loss]  # with the indexes of the request without its earlier gaps
    upstream_ids: set[str]
    client_ids: Mapping[str, str]
    written_ids: set[object]  # all those of the output, if any was renamed
    first_calls: list[Callable[[], str]]  # as `Names` has them
    entries: int
    unchanged_entries: int  # how many of the first ones the output has as they were


@dataclass(slots=True, eq=False)
class Settled:
    """The part of a conversation that need not be converted again, and when that holds."""

    # The history's bytes up to one cycle past the last gap. That cycle is converted each time, so
    # that nothing new ever stands next to a gap.
    prefix: memoryview = field(repr=False)
    key: Hashable = field(repr=False)
    source: Settling
    setting: object  # all the arguments of the conversion
    fixed_fields: bytes = field(repr=False)
    tool_names: object  # as `Converted` gives them
    gaps: tuple[Gap, ...] = field(default=(), repr=False)
    general_losses: tuple[Loss, ...] = ()  # those of the gaps that point at no single entry
    # The ids that no later entry may use, and what the gaps add to a conversion's `Names`. Each
    # is a few sets, as `with_more` makes them.
    sealed_ids: tuple[frozenset[object], ...] = ()
    upstream_ids: tuple[frozenset[str], ...] = ()
    client_ids: Mapping[str, str] = field(default_factory=dict)
    held: HeldState | None = None  # None unless each turn so far has asked for it
    is_unchanged: bool = True  # whether the gaps' output equals their input
    is_written: bool = True  # whether every piece has its output
    # A conversation that has been seen once has only this and no gaps. Its prefix is then a guess.
    evidence: Evidence | None = field(default=None, repr=False)
    toolset: "Toolset | None" = None
    toolset_tries: int = 3  # how many more times to try to learn the tools
    can_grow: bool = True
    has_renamed: bool = False  # whether `sealed_ids` has any that only the output has
    reads_media: bool = False  # as `Converted` has it
    # As `Converted` gave them when the last run settled. The rest of that request may have hidden
    # an effect of a gap: JSON mode adds a reminder only if no message at all has the word "JSON".
    surroundings: object = field(default=None, repr=False)
    written_bytes: int = 0

    def copy(self) -> "Settled":
        """Return a copy to be changed before it is kept. `replace` takes five times as long."""
        return Settled(*_fields_of(self))

    @property
    def size(self) -> int:
        """About how many bytes this keeps alive. Its prefix is a view of one whole request."""
        records = sum(map(len, (*self.sealed_ids, *self.upstream_ids, self.general_losses)))
        kept = memoryview(self.prefix.obj).nbytes + self.written_bytes + len(self.fixed_fields)
        kept += self.toolset.size if self.toolset else 0
        for gap in self.gaps:
            kept += len(gap.anchor)
            records += len(gap.losses) + len(gap.pieces)
        if evidence := self.evidence:
            kept += len(evidence.output or b"")
            records += len(evidence.losses) + len(evidence.upstream_ids)
        return kept + records * _RECORD_BYTES

    @property
    def left_out(self) -> int:
        """How many entries the gaps hold."""
        return sum(map(_entries_of, self.gaps))

    def losses_with(self, losses: list[Loss], history: str) -> list[Loss]:
        """Return the whole request's losses, given those of the rest `in_history_order`."""
        if not self.gaps:
            return losses
        entries = [entry_of(history, loss) for loss in losses]
        start, done = bisect_left(entries, WHOLE_HISTORY), bisect_left(entries, 0)
        merged = losses[:start] + sorted([*losses[start:done], *self.general_losses], key=str)
        left_out = 0
        for gap in self.gaps:
            start, done = done, bisect_left(entries, gap.at)
            merged += shifted(losses[start:done], history, left_out)
            merged += gap.losses
            left_out += gap.entries
        return merged + shifted(losses[done:], history, left_out)


_fields_of = attrgetter(*[each.name for each in fields(Settled)])
_entries_of = attrgetter("entries")


def with_more(sets: tuple[frozenset[_T], ...], new: Iterable[_T]) -> tuple[frozenset[_T], ...]:
    """Return sets that together hold some more members, without copying them all each time.

    Each is kept at least four times as large as the next, so there are only a few.
    """
    last = frozenset(new)
    while sets and len(sets[-1]) < 4 * len(last):
        sets, last = sets[:-1], sets[-1] | last
    return (*sets, last) if last else sets


def shifted(losses: list[Loss], history: str, by: int) -> list[Loss]:
    """Return losses that point into entries of the history, with each index raised."""
    if not (by and losses):
        return losses
    return [
        Loss(
            f"{history}[{entry_of(history, loss) + by}]{loss.path.partition(']')[2]}",
            loss.code,
            loss.detail,
        )
        for loss in losses
    ]


def key_of(content: bytes, start: int, length: int) -> Hashable:
    """Return the key of so many bytes from an offset on, or None if they are too few.

    A key is a sample of the highest power of two that fits. A conversation is kept under the key of
    its prefix, which any request that continues it has too, for its length or a halving of that.
    """
    if length < MIN_RUN_BYTES:
        return None
    length = 1 << length.bit_length() - 1
    end = start + length
    # Its end tells most, since anything of another length before it would shift it.
    spread = content[start : end : length // 8 + 1]
    return length, content[start : start + 256], spread, content[end - 128 : end]


class Shelf(Protocol):
    """One party's conversations. The cache that implements it has the lock and the clock."""

    def candidates(self, key: Hashable) -> list[Settled]:
        """Return the conversations under a key, with the likeliest first."""

    def keep(self, settled: Settled | None, replaced: Settled | None) -> None:
        """Add a conversation or renew its life, and remove another."""

    def admits(self, sighting: Hashable) -> bool:
        """Note a conversation that missed, and return whether to try to settle it."""

    def note_outcome(self, sighting: Hashable, has_paid: bool) -> None:
        """Note that a conversation hit, or that the work spent on it was in vain."""
