"""`Conversation`, which keeps a tool loop's history in a store, for any upstream to continue.

A history is kept just as its latest upstream was sent it, so that this one gets back its signed
reasoning and keeps its prompt cache. Only for another upstream is it converted. One entry holds it:

    {"version": 1, "protocol": "messages", "issuer": "3f9a1c07be", "entries": [...],
     "scopes": ["9c1185a5c5e9fc54", ...], "latest": {"digest": "e1d3a7b0c2f49a66", ...}}

Instructions, tools and settings are not kept, since each run brings its own.

A model that does not know of a side effect will repeat it, in a later message and so under a scope
of which the ledger knows nothing. A run is therefore saved not only with its answer:

    saved                      a new message finds            a repeat of the run goes on from
    before a turn's effects    the calls, as in doubt         before that turn
    after them                 the calls and their results    those results
    with the answer            all of the run                 before the answer, which it replaces

Each save fails if another run has saved meanwhile. So of two runs that began with one history, only
one gets as far as an effect. A run that stops before any effect leaves no trace.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from hashlib import blake2s
from itertools import islice, takewhile
from typing import NamedTuple

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import ConversationChanged, MalformedRequest, StoreError, misused
from deltawire._base.losses import Loss
from deltawire._base.settings import POSITIVE, TEXT, at_least, check, optional
from deltawire._core import dumps, loads
from deltawire._engine.conversion import convert_request, write_request
from deltawire._exchange.upstream import Upstream
from deltawire._model.requests.neutral import Item, Message, Request, as_parts
from deltawire._model.requests.plain_json import as_plain
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.profile import Profile
from deltawire._protocols import PROTOCOLS
from deltawire.stores import Store
from deltawire.tools._turns import turns_of

NAMESPACE = "conversations"
VERSION = 1


@dataclass(frozen=True, slots=True)
class Conversation:
    """The history that a store keeps under `key`, which each run that is given this continues.

    Whoever can name the key can read the history through the model, so make the user a part of it.
    `ttl` is how many seconds the history lasts after it was last saved. None keeps it for good.

    The history goes between a request's opening instructions and its new messages. Instructions,
    tools and settings are not stored. For another upstream it is converted, and the earlier one's
    reasoning is dropped for good. What cannot cross, such as a vendor's file id, raises
    `Unsupported` before anything is sent, unless the `Upstream` allows it. A conversation cannot go
    with `chain=True`, or with a request that names a history on the server.

    Each message needs a scope of its own. It is saved with its answer, and around each turn that
    has side effects, so the model knows of those even if the run stops. Repeating the latest run
    goes on from its last results, and replaces its answer. `ConversationChanged` is raised for an
    earlier message's scope, or if another run has saved meanwhile.
    """

    store: Store = field(repr=False)
    key: str
    _: KW_ONLY
    ttl: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.store, Store):
            raise misused("store", "a Store, such as open_store(path) gives", self.store)
        check(TEXT, key=self.key)
        check(optional(POSITIVE), ttl=self.ttl)

    def delete(self) -> bool:
        """Erase the history, and return whether there was one. This blocks, as a store does."""
        return self.store.delete(NAMESPACE, self.key)

    def shorten(self, keep: int) -> bool:
        """Erase what came before the user's last `keep` messages, and return whether anything did.

        Nothing else shortens a history, so one that outgrows the model's window stops each run with
        the error kind `context_overflow`. This blocks, as a store does.
        """
        check(at_least(1), keep=keep)
        if (loaded := self.store.get(NAMESPACE, self.key)) is None:
            return False
        stored = _parsed(loaded)
        latest_first = reversed(list(enumerate(stored.resumed)))
        starts = (at for at, entry in latest_first if _is_users_message(entry, stored.protocol))
        if start := next(islice(starts, keep - 1, None), 0):
            rest = stored._replace(entries=stored.entries[start:], resumed=stored.resumed[start:])
            _write(self, loaded, rest)
        return bool(start)


class _Stored(NamedTuple):
    """A stored history, and what is needed to repeat its latest run."""

    protocol: ProtocolName
    issuer: str
    entries: list[Json]
    scopes: list[str]  # a digest for each run
    message: str  # the digest of the latest run's new entries
    resumed: list[Json]  # the history from which a repeat of that run goes on
    has_called: bool  # whether that run had made a call by then


@dataclass(slots=True)
class ConversationRun:
    """One run's use of a conversation. Both methods block."""

    conversation: Conversation
    upstream: Upstream
    model: str | None  # the one that the request names
    has_called: bool = False  # whether the run that this one repeats had made a call
    _loaded: bytes | None = None
    _scopes: list[str] = field(default_factory=list)
    _message: str = ""

    def load(self, request: Json, scope: str) -> tuple[Json, list[Loss]]:
        """Return the request with the history before its new entries, and what that lost.

        If this repeats the latest run, the history holds those entries already.
        """
        turns, scope = turns_of(self.upstream.protocol), _digest(scope)
        instructions, new = turns.split_history(request)
        self._scopes, self._message = [scope], _message_digest(new, self.upstream.protocol)
        self._loaded = self.conversation.store.get(NAMESPACE, self.conversation.key)
        if self._loaded is None:
            return request, []
        stored = _parsed(self._loaded)
        if is_repeat := stored.scopes[-1:] == [scope] and stored.message == self._message:
            entries, new = stored.resumed, []
            self._scopes, self.has_called = stored.scopes, stored.has_called
        elif scope in stored.scopes:
            # The ledger would answer this message's calls with the results of the other's.
            raise ConversationChanged(
                "this scope belongs to an earlier message of the conversation: only the latest "
                "can be repeated, and a new message needs a scope of its own"
            )
        else:
            entries, self._scopes = stored.entries, [*stored.scopes, scope]
        losses: list[Loss] = []
        if stored.issuer != self.upstream.issuer:
            model = self.upstream.model or self.model
            entries, losses = _converted(entries, stored, self.upstream, model, is_repeat)
        return request | {turns.HISTORY_FIELD: [*instructions, *entries, *new]}, losses

    def save(self, request: Json, resumed: Json, has_called: bool) -> None:
        """Keep a request's history. Raises `ConversationChanged` if that would undo another run.

        A repeat of this run will go on from the history of `resumed`.
        """
        protocol, issuer = self.upstream.protocol, self.upstream.issuer
        entries, earlier = (turns_of(protocol).split_history(r)[1] for r in (request, resumed))
        run = self._message, earlier, has_called or self.has_called
        stored = _Stored(protocol, issuer, entries, self._scopes, *run)
        self._loaded = _write(self.conversation, self._loaded, stored)


def check_unchained(protocol: ProtocolName, request: Json, chain: bool) -> None:
    """Raise ValueError if the server would keep a part of the history, out of the store's reach."""
    rules = PROTOCOLS[protocol].requests()
    handles = [rules.turns.STORED_HISTORY_FIELD, rules.chaining and rules.chaining.previous_field]
    if given := "chain=True" if chain else next((h for h in handles if h and request.get(h)), ""):
        raise ValueError(f"a Conversation keeps the whole history, so it cannot go with {given}")


def _digest(value: object) -> str:
    return blake2s(dumps(value), digest_size=8).hexdigest()


def _items(entries: list[Json], protocol: ProtocolName) -> Sequence[Item]:
    """Return entries as neutral items. There are none if only the upstream knows their form."""
    rules = PROTOCOLS[protocol].requests()
    try:
        return rules.reader(LossReport()).read({rules.turns.HISTORY_FIELD: entries}).items
    except MalformedRequest:
        return ()


def _is_users_message(entry: Json, protocol: ProtocolName) -> bool:
    """Return whether a history could begin with this entry, which holds no result of a call."""
    items = _items([entry], protocol)
    return bool(items) and all(isinstance(i, Message) and i.role == "user" for i in items)


def _message_digest(entries: list[Json], protocol: ProtocolName) -> str:
    """Return a digest of what a run's new entries say, which is the same in every protocol."""
    items = _items(plain := as_plain(entries)[0], protocol)
    parts = [part for item in items if isinstance(item, Message) for part in as_parts(item.content)]
    return _digest([p if isinstance(p, str) else p.as_url() or p.file_id for p in parts] or plain)


def _write(conversation: Conversation, loaded: bytes | None, stored: _Stored) -> bytes:
    """Store a history in place of `loaded`, and return its bytes. Raises `ConversationChanged`."""
    # The two histories differ only at their ends, so the entries that they share are written once.
    pairs = zip(stored.entries, stored.resumed, strict=False)
    shared = sum(takewhile(bool, (a is b or a == b for a, b in pairs)))
    latest = {"digest": stored.message, "has_called": stored.has_called, "shared": shared}
    record = {
        "version": VERSION,
        "protocol": stored.protocol,
        "issuer": stored.issuer,
        "entries": stored.entries,
        "scopes": stored.scopes,
        "latest": {**latest, "rest": stored.resumed[shared:]},
    }
    content = dumps(as_plain(record)[0])
    store, key, ttl = conversation.store, conversation.key, conversation.ttl
    if loaded is None:
        is_saved = store.add(NAMESPACE, key, content, ttl)
    else:
        is_saved = store.swap(NAMESPACE, key, loaded, content, ttl)
    if not is_saved:
        raise ConversationChanged(
            "the conversation was continued, shortened, deleted or expired meanwhile, "
            "so this change to it is not kept"
        )
    return content


def _parsed(stored: bytes) -> _Stored:
    """Return what a store's entry holds, or raise `StoreError`."""
    try:
        record = loads(stored)
        if record["version"] == VERSION:
            entries, latest = record["entries"], record["latest"]
            resumed = entries[: latest["shared"]] + latest["rest"]
            run = latest["digest"], resumed, latest["has_called"]
            return _Stored(record["protocol"], record["issuer"], entries, record["scopes"], *run)
    except (ValueError, LookupError, TypeError):
        pass
    raise StoreError("the stored conversation is damaged, or was written by a later version")


def _converted(
    entries: list[Json], stored: _Stored, upstream: Upstream, model: str | None, is_repeat: bool
) -> tuple[list[Json], list[Loss]]:
    """Return another upstream's history as this one is to get it, and what that loses."""
    protocol = stored.protocol
    # A stated profile is applied as each request is sent, and so need not mar what is kept. Nor
    # is a cache breakpoint added, since it would stay in its place for good.
    profile = replace(Profile() if upstream.has_profile else upstream.profile, auto_cache="none")

    def convert(history: list[Json]) -> tuple[list[Json], list[Loss]]:
        conversion = convert_request(
            {turns_of(protocol).HISTORY_FIELD: history},
            protocol,
            upstream.protocol,
            model=model,
            profile=None if protocol == upstream.protocol else profile,
            allow=upstream.allow,
            issuer=upstream.issuer,
            origin=stored.issuer,
        )
        return conversion.body[turns_of(upstream.protocol).HISTORY_FIELD], conversion.losses

    # A history that ends with the model's turn would be read as one for the model to finish. So a
    # question is added, and taken off again.
    asking = write_request(Request("model", [Message("user", "?")]), protocol).body
    question = turns_of(protocol).split_history(asking)[1]
    bare, of_settings = convert(question)
    # The history of a repeat is sent with nothing after it, so it needs no question.
    converted, losses = ([], []) if is_repeat else convert(entries + question)
    if converted[-len(bare) :] == bare:
        del converted[-len(bare) :]
    else:
        # Or the model's last turn was empty or never came, and the question joined another entry.
        converted, losses = convert(entries)
    # Only the entries are taken, so a setting that the conversion supplied is no loss.
    return converted, [loss for loss in losses if loss not in of_settings]
