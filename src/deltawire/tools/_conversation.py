"""`Conversation`, which keeps a tool loop's history in a store, for any upstream to continue.

A history is kept just as its latest upstream was sent it, so that this one gets back its signed
reasoning and keeps its prompt cache. Only for another upstream is it converted. One entry holds it:

    {"version": 1, "protocol": "messages", "issuer": "3f9a1c07be", "entries": [...]}

Instructions, tools and settings are not kept, since each run brings its own. A run is kept only
once the model has answered. One that stops leaves the conversation as it was, so it can be run
again under the same scope, and the ledger then replays its effects.
"""

from dataclasses import KW_ONLY, dataclass, field, replace

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import ConversationChanged, StoreError, misused
from deltawire._base.losses import Loss
from deltawire._base.settings import POSITIVE, TEXT, check, optional
from deltawire._core import dumps, loads
from deltawire._engine.conversion import convert_request, write_request
from deltawire._exchange.upstream import Upstream
from deltawire._model.requests.neutral import Message, Request
from deltawire._model.requests.plain_json import as_plain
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
    `ttl` is how many seconds the history lasts after its latest answer. None keeps it for good.

    The history goes between a request's opening instructions and its new messages. Instructions,
    tools and settings are not stored. For another upstream it is converted, and the earlier one's
    reasoning is dropped for good. What cannot cross, such as a vendor's file id, raises
    `Unsupported` before anything is sent, unless the `Upstream` allows it. A conversation cannot go
    with `chain=True`, or with a request that names a history on the server.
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


@dataclass(slots=True)
class ConversationRun:
    """One run's use of a conversation. Both methods block."""

    conversation: Conversation
    upstream: Upstream
    model: str | None  # the one that the request names
    _loaded: bytes | None = None

    def load(self, request: Json) -> tuple[Json, list[Loss]]:
        """Return the request with the history before its new entries, and what that lost."""
        self._loaded = self.conversation.store.get(NAMESPACE, self.conversation.key)
        if self._loaded is None:
            return request, []
        protocol, issuer, entries = _parsed(self._loaded)
        losses: list[Loss] = []
        if issuer != self.upstream.issuer:
            model = self.upstream.model or self.model
            entries, losses = _converted(entries, protocol, issuer, self.upstream, model)
        turns = turns_of(self.upstream.protocol)
        instructions, new = turns.split_history(request)
        return request | {turns.HISTORY_FIELD: [*instructions, *entries, *new]}, losses

    def save(self, request: Json) -> None:
        """Keep a request's history. Raises `ConversationChanged` if that would undo another run."""
        conversation, upstream = self.conversation, self.upstream
        store, key, ttl = conversation.store, conversation.key, conversation.ttl
        entries = as_plain(turns_of(upstream.protocol).split_history(request)[1])[0]
        labels = {"version": VERSION, "protocol": upstream.protocol, "issuer": upstream.issuer}
        content = dumps({**labels, "entries": entries})
        if self._loaded is None:
            is_saved = store.add(NAMESPACE, key, content, ttl)
        else:
            is_saved = store.swap(NAMESPACE, key, self._loaded, content, ttl)
        if not is_saved:
            raise ConversationChanged(
                "the conversation was continued, deleted or expired during this run, "
                "whose answer is therefore not kept"
            )


def check_unchained(protocol: ProtocolName, request: Json, chain: bool) -> None:
    """Raise ValueError if the server would keep a part of the history, out of the store's reach."""
    rules = PROTOCOLS[protocol].requests()
    handles = [rules.turns.STORED_HISTORY_FIELD, rules.chaining and rules.chaining.previous_field]
    if given := "chain=True" if chain else next((h for h in handles if h and request.get(h)), ""):
        raise ValueError(f"a Conversation keeps the whole history, so it cannot go with {given}")


def _parsed(stored: bytes) -> tuple[ProtocolName, str, list[Json]]:
    """Return the protocol, the issuer and the entries of a stored history."""
    try:
        record = loads(stored)
        if record["version"] == VERSION:
            return record["protocol"], record["issuer"], record["entries"]
    except (ValueError, LookupError, TypeError):
        pass
    raise StoreError("the stored conversation is damaged, or was written by a later version")


def _converted(
    entries: list[Json], protocol: ProtocolName, issuer: str, upstream: Upstream, model: str | None
) -> tuple[list[Json], list[Loss]]:
    """Return another upstream's history as this one is to get it, and what that loses."""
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
            origin=issuer,
        )
        return conversion.body[turns_of(upstream.protocol).HISTORY_FIELD], conversion.losses

    # A history that ends with the model's turn would be read as one for the model to finish. So a
    # question is added, and taken off again.
    asking = write_request(Request("model", [Message("user", "?")]), protocol).body
    question = turns_of(protocol).split_history(asking)[1]
    converted, losses = convert(entries + question)
    bare, of_settings = convert(question)
    if converted[-len(bare) :] == bare:
        del converted[-len(bare) :]
    else:
        # The model's last turn was empty, so the question has joined the entry before it.
        converted, losses = convert(entries)
    # Only the entries are taken, so a setting that the conversion supplied is no loss.
    return converted, [loss for loss in losses if loss not in of_settings]
