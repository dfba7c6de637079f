"""Requests other than for a reply: counting, embedding, compacting, and those on a stored response.

Each takes a reply's course through an `Exchange`. Only its plan differs: it goes to an upstream
that has the operation, in the client's own protocol, and its answer is never translated.

A count of tokens is the exception, since agents need one whatever the upstream speaks. It goes to
any counter that the upstream has, converted if need be. It is never estimated.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import blake2b
from typing import ClassVar, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from deltawire._base.enums import Json, Limits, ProtocolName, State
from deltawire._base.errors import ErrorInfo
from deltawire._core import Usage, as_count, as_object, dumps, loads
from deltawire._engine.conversion import fit_request
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.attempt import Attempt
from deltawire._exchange.client_request import ClientRequest
from deltawire._exchange.continuation import Continuation
from deltawire._exchange.deadlines import Deadlines
from deltawire._exchange.mends import Mends
from deltawire._exchange.ownership import OwnedIds, is_minted, tag_id, untag_id
from deltawire._exchange.plan import Plan
from deltawire._exchange.record import Record
from deltawire._exchange.relays.base import Relay
from deltawire._exchange.relays.passthrough import Passthrough
from deltawire._exchange.relays.skimming import outlined
from deltawire._exchange.routing import Route, Routing
from deltawire._exchange.upstream import HttpRequest, Upstream
from deltawire._model.envelopes import seal
from deltawire._model.protocol import Ask, Counter, Operation, model_in_path
from deltawire._model.requests.plain_json import as_plain
from deltawire._model.requests.policy import quoted
from deltawire._model.result import Result
from deltawire._protocols import PROTOCOLS
from deltawire._servers.errors import is_error, read_error

# An id becomes one step of the upstream's path, so it can hold no separator and be no `..`.
_is_path_step = re.compile(r"\w[\w.:=+~-]{0,2047}", re.ASCII).fullmatch
_LACKS_PATH = (404, 405, 501)


class AskedOperation(NamedTuple):
    """The operation that a request's method and URL ask for, and the values in that URL."""

    protocol: ProtocolName
    operation: Operation
    response_id: str = ""
    query: str = ""
    model: str | None = None  # if the path names one

    def without_foreign_query(self) -> "AskedOperation":
        """Return a copy with only the operation's own parameters. Others may hold an SDK's key."""
        own = self.operation.parameters
        pairs = [pair for pair in parse_qsl(self.query, True) if pair[0].removesuffix("[]") in own]
        return self._replace(query=urlencode(pairs))

    @property
    def deletes_minted(self) -> bool:
        """Whether it asks to delete a response that only the gateway's store can have."""
        return self.operation.deleted is not None and is_minted(self.response_id)

    def plan(self, routing: Routing, content: bytes, owner: str) -> Plan:
        """Return the plan for this request. Raises `Rejection` or `MalformedRequest`."""
        counter = PROTOCOLS[self.protocol].endpoint.counter
        if counter and counter.path == self.operation.path:
            return CountPlan(routing, self, content, owner)
        return (StoredPlan if self.response_id else BodyPlan)(routing, self, content, owner)


def find_operation(method: str, path: str, raw: bytes) -> AskedOperation | None:
    """Return the operation that a request asks for, if any protocol has it.

    `path` is decoded, and begins at the API's root. `raw` is the URL as it was sent.
    """
    raw_path, _, query = raw.partition(b"?")
    if b"%2f" in raw_path.lower():
        return None  # Decoding has made a separator of something that was none.
    for protocol in PROTOCOLS.values():
        for operation in protocol.endpoint.operations:
            pattern = re.escape(operation.path).replace(r"\{id\}", "(?P<response_id>[^/]+)")
            pattern = pattern.replace(r"\{model\}", "(?P<model>.+)")
            if operation.method == method and (found := re.fullmatch(pattern, path)):
                return AskedOperation(
                    protocol.name, operation, query=query.decode("latin-1"), **found.groupdict()
                )
    return None


@dataclass(slots=True, kw_only=True)
class OperationAttempt(Attempt):
    """An attempt whose answer is no reply, and so meets no decoder.

    With `untouched` false, state and ids in the answer are tagged with their issuer.
    """

    is_for_reply: ClassVar[bool] = False
    operation: Operation
    on_lacking: Callable[[], None] = lambda: None  # called if the server lacks the path

    def relay(self, limits: Limits | None, deadlines: Deadlines) -> Relay[bytes]:
        deadlines.expect_output(None)
        return Passthrough(self.upstream.protocol, limits, self.must_lock, resumable=True)

    def judge(self, outline: bytes) -> Result:
        return self._read(outline)[0]

    def read_whole(
        self, content: bytes, limits: Limits | None, record: Record
    ) -> tuple[ErrorInfo | None, bytes, Json | None]:
        protocol, issuer, tag = self.upstream.protocol, self.upstream.issuer, self.operation.tag
        # Embeddings take many times their bytes once parsed, and nothing here reads them.
        can_skim = self.untouched and PROTOCOLS[protocol].ending is not None
        result, answer = self._read(outlined(protocol, content) if can_skim else content)
        record.result = result
        if tag and not (result.error or self.untouched):
            tag(answer, partial(tag_id, issuer), partial(seal, issuer, protocol))
            content = dumps(answer)
        return result.error, content, None

    def explain(self, failure: Rejection) -> Rejection:
        """Return a 404 that names the path, for a server that seems to lack the operation."""
        status, operation = failure.error.status, self.operation
        if status not in _LACKS_PATH:
            return failure
        self.on_lacking()
        if status == 404 and failure.body:
            return failure
        asked = f"{operation.method} {operation.path}"
        message = f"the upstream answered HTTP {status} to {asked}, which it may not serve"
        return rejection(404, "unknown_route", f"{message}: {failure.error.message}")

    def _read(self, content: bytes) -> tuple[Result, Json]:
        protocol = self.upstream.protocol
        try:
            answer = as_object(loads(content))
        except ValueError:
            answer = {}
        # A stored response that failed has an error too, and fetching it is a success.
        if answer and (answer.get("id") or not is_error(answer)):
            return Result(State.COMPLETED, protocol, usage=self._usage(answer)), answer
        message = "the upstream's answer is cut, or is not a JSON object"
        error = read_error(answer) if answer else rejection(502, "malformed_answer", message).error
        return Result(State.FAILED, protocol, error=error), answer

    def _usage(self, answer: Json) -> Usage:
        stated = as_object(answer.get(self.operation.usage_field))
        counts = (as_count(stated.get(name)) for name in self.operation.count_fields)
        return Usage(next(counts, None), next(counts, None))


@dataclass(slots=True, kw_only=True)
class ConvertedCount(OperationAttempt):
    """An attempt at a counter whose answer is not in the client's form."""

    asked: Counter  # the client's

    def read_whole(
        self, content: bytes, limits: Limits | None, record: Record
    ) -> tuple[ErrorInfo | None, bytes, Json | None]:
        record.result, answer = self._read(content)
        if record.result.error:
            return record.result.error, content, None
        count = as_count(answer.get(_counter(self.upstream).count_field))
        if count is None:
            # llama.cpp has a tokenizer at the same path, which reads no conversation.
            return self._no_counter("an answer without a count").error, content, None
        return None, dumps({**self.asked.other_fields, self.asked.count_field: count}), None

    def explain(self, failure: Rejection) -> Rejection:
        status, message = failure.error.status, failure.error.message
        return self._no_counter(f"HTTP {status}, {message}") if status in _LACKS_PATH else failure

    def _no_counter(self, answer: str) -> Rejection:
        self.on_lacking()
        path = _counter(self.upstream).path
        message = "the upstream has no counter of tokens, and the gateway estimates none"
        return rejection(404, "unknown_route", f"{message}. At {path} it gave {answer}")


class BodyPlan(Plan):
    """The plan for an operation whose request names a model, and so a route."""

    def __init__(self, routing: Routing, asked: AskedOperation, content: bytes, owner: str) -> None:
        self._operation = operation = asked.operation
        in_url = Ask(asked.model) if PROTOCOLS[asked.protocol].endpoint.ask_in_url else None
        direct = not operation.has_conversation
        request = ClientRequest(asked.protocol, content, owner, direct, in_url)
        request.asks_for_reply = False
        super().__init__(routing, request)
        if operation.shows_output and routing.filters:
            raise _past_filters(operation)
        # Conversion needs this list, so an empty one stands in until the request is written.
        name = operation.optional_list
        self._stand_in: Json = {name: []} if name and request.body.get(name) is None else {}
        request.add_fields(self._stand_in)

    @cached_property
    def conversation(self) -> bytes:
        # Texts to embed belong to no conversation, so each request counts as one.
        has_conversation = self._operation.has_conversation
        return super().conversation if has_conversation else blake2b(self.request.content).digest()

    def upstreams(self) -> list[Upstream]:
        if not self._operation.has_conversation:
            as_plain(self.request.body)  # which refuses one that is too deep to be written
            # Two models' vectors cannot be compared, so no other model may stand in for the first.
            able, asked = self._able(self._upstreams), self.request.model
            return [each for each in able if (each.model or asked) == (able[0].model or asked)]
        # A handle may have left only its issuer, and that is always of the client's protocol.
        self._upstreams = self._able(self._upstreams)
        return super().upstreams()

    def attempt(
        self, upstream: Upstream, features: Mapping[str, str], mends: Mends = ()
    ) -> OperationAttempt:
        operation, asked, endpoint = self._operation, self.request, self.request.endpoint
        if operation.has_conversation:
            conversion = super().attempt(upstream, features, mends).conversion
            # A profile also supplies settings for a reply, which this path would reject.
            known = {
                endpoint.model_field,
                *asked.body,
                *endpoint.prompt_fields,
            }
            conversion.body = {k: v for k, v in conversion.body.items() if k in known}
        else:
            model = asked.beside_body(upstream)[0]
            conversion = fit_request(asked.body, upstream.protocol, model, None, ())
        is_same = asked.is_unchanged_by(conversion) and asked.content.startswith(b"{")
        for name in self._stand_in:
            if conversion.body.get(name) == []:
                del conversion.body[name]
        content = asked.content if is_same else conversion.content
        request = self._post(upstream, content, conversion.model, features)
        # No hosted tool that it offers will run, so none may keep it from falling back.
        conversion.body = endpoint.model_in_body(conversion.model)
        untouched = not operation.tag or len(self.route.upstreams) == 1
        locks_ids = operation.tag and self._routing.has_keys
        ids = self.continuation.ids if self.continuation and locks_ids else None
        return OperationAttempt(
            upstream, conversion, request, {}, untouched, ids=ids, operation=operation
        )

    def _post(
        self, upstream: Upstream, content: bytes, model: str | None, features: Mapping[str, str]
    ) -> HttpRequest:
        path = self._operation.path
        path = path.format(model=model_in_path(model)) if self.request.in_url else path
        return upstream.post(content, False, features, url=upstream.url_for(path, "", model))

    def _able(self, upstreams: Collection[Upstream]) -> list[Upstream]:
        """Return the upstreams whose protocol has the operation. Raises a 404 if none has."""
        if able := [upstream for upstream in upstreams if _has(upstream, self._operation)]:
            return able
        raise _nowhere(self._operation, f"the route {quoted(self.route.model)}")

    def _follow(self, continuation: Continuation) -> list[Upstream]:
        self._able(self._upstreams)  # That nothing could serve it is the first thing to say.
        return super()._follow(continuation)


class CountPlan(BodyPlan):
    """The plan for a count of tokens. Each upstream's counters are tried as fallbacks are."""

    def upstreams(self) -> list[Upstream]:
        if unpack := self._asked_counter.unpack:
            self.request.body = self.request.onward = as_plain(unpack(self.request.body))[0]
            self.request.content = dumps(self.request.body)
        ways = [_counting_ways(each) for each in super().upstreams()]
        self._places = {id(way): place for place, each in enumerate(ways) for way in each}
        self._asked: set[int] = set()  # the places in the route that have a counter, or are down
        return [way for each in ways for way in each]

    def attempt(
        self, upstream: Upstream, features: Mapping[str, str], mends: Mends = ()
    ) -> OperationAttempt:
        if (place := self._places[id(upstream)]) in self._asked:
            # The 404 of a path that it lacks would hide that the upstream is busy or wants a key.
            raise rejection(502, "counter_failed", "another counter of this upstream has failed")
        if upstream.protocol == self.request.protocol:
            attempt = super().attempt(upstream, features, mends)
        else:
            attempt = self._at_other_counter(upstream, mends)
        if upstream.protocol != self.request.protocol or not self._answers_as_asked(upstream):
            sent, asked = (upstream, attempt.conversion, attempt.request), self._asked_counter
            attempt = ConvertedCount(*sent, {}, False, operation=self._operation, asked=asked)
        self._asked.add(place)
        attempt.on_lacking = partial(self._asked.discard, place)
        return attempt

    @property
    def _asked_counter(self) -> Counter:
        assert self.request.endpoint.counter is not None
        return self.request.endpoint.counter

    def _answers_as_asked(self, upstream: Upstream) -> bool:
        return _counter(upstream).count_field == self._asked_counter.count_field

    def _post(
        self, upstream: Upstream, content: bytes, model: str | None, features: Mapping[str, str]
    ) -> HttpRequest:
        return upstream.count(content, model, features)

    def _at_other_counter(self, upstream: Upstream, mends: Mends) -> OperationAttempt:
        counter = _counter(upstream)
        conversion = Plan.attempt(self, upstream, {}, mends).conversion
        # What a reply would have needed, such as a token limit, is not sent.
        conversion.losses[:] = [each for each in conversion.losses if each.code != "default_added"]
        conversion.body = {k: v for k, v in conversion.body.items() if k in counter.request_fields}
        request = upstream.count(conversion.content, conversion.model, {})
        conversion.body = PROTOCOLS[upstream.protocol].endpoint.model_in_body(conversion.model)
        return OperationAttempt(upstream, conversion, request, {}, False, operation=self._operation)

    def _able(self, upstreams: Collection[Upstream]) -> list[Upstream]:
        return list(upstreams)


class StoredPlan(Plan):
    """The plan for an operation on a stored response, whose id takes the model's place."""

    def __init__(self, routing: Routing, asked: AskedOperation, content: bytes, owner: str) -> None:
        self._operation = operation = asked.operation
        chaining = PROTOCOLS[asked.protocol].requests().chaining
        assert chaining is not None
        self._own_ids = OwnedIds(owner, routing.is_shared, chaining, routing.has_keys)
        # A client chooses the ids of its input, so locking them must not make them its own.
        # A lone key owns every id in any case, and may refer to those items.
        is_shared = routing.is_shared
        self._input_ids = OwnedIds(f"{owner} input", True, chaining) if is_shared else self._own_ids
        self._issuer, self._upstream_id = self._opened(asked.response_id)
        super().__init__(routing, ClientRequest(asked.protocol, b"{}", owner, True))
        if operation.shows_output and routing.filters:
            raise _past_filters(operation)
        self._query = [self._parameter(*pair) for pair in parse_qsl(asked.query, True)]
        self._streams = any(
            name == operation.stream_flag and value.lower() in ("true", "1")
            for name, value in self._query
        )
        if self._streams and self._issuer:
            why = "its events were translated, so the upstream numbers them differently"
            raise rejection(400, "unsupported", f"the response cannot be streamed again: {why}")

    def named_models(self) -> list[str]:
        return []

    def upstreams(self) -> list[Upstream]:
        return self._upstreams

    def attempt(
        self, upstream: Upstream, features: Mapping[str, str], mends: Mends = ()
    ) -> Attempt:
        operation, fixed = self._operation, dict(parse_qsl(urlsplit(upstream.url).query, True))
        query = urlencode([pair for pair in self._query if pair[0] not in fixed])
        url = upstream.url_for(operation.path.format(id=quote(self._upstream_id, ":=+")), query)
        request = upstream.post(b"", self._streams, features, url=url)
        if operation.method != "POST":
            request = request._replace(method=operation.method, body=None)
        ids = self._input_ids if operation.cursors else self._own_ids
        conversion = fit_request({}, self.request.protocol, None, None, ())
        attempt = OperationAttempt(
            upstream, conversion, request, {}, not self._issuer, operation=operation
        )
        attempt.ids = ids if self._routing.has_keys else None
        return attempt

    def _opened(self, shown: str) -> tuple[str | None, str]:
        """Return the issuer, if tagged, and the upstream's id in the id that a client shows."""
        if is_minted(shown):
            raise _no_response(
                "was written by the gateway, so no upstream has it: "
                "a gateway with a store can only continue it or delete it"
            )
        if not (bare := self._own_ids.unlock(shown)):
            raise _no_response("was not issued under this key")
        issuer, upstream_id = untag_id(bare)
        other = find_operation("POST", self._operation.path.format(id=upstream_id), b"")
        if not _is_path_step(upstream_id) or (other and other.operation != self._operation):
            raise _no_response("has no valid id")
        return issuer, upstream_id

    def _parameter(self, name: str, value: str) -> tuple[str, str]:
        if name not in self._operation.cursors:
            return name, value
        if not (bare := self._input_ids.unlock(value) or self._own_ids.unlock(value)):
            raise rejection(400, "item_not_found", f"{name} was not issued under this key")
        return name, bare

    def _find_route(self) -> Route:
        """Return a route made of the upstreams that may hold the response.

        A tagged id goes to its issuer. A bare one came from a route that does not tag, so each
        route's first able upstream is asked in turn.
        """
        routes = sorted(self._routing.routes, key=lambda route: len(route.upstreams) > 1)
        found: dict[str, Upstream] = {}
        name = ""  # for the log: that of the first route which may have made the response
        for route in routes:
            able = [upstream for upstream in route.upstreams if _has(upstream, self._operation)]
            for upstream in able if self._issuer else able[:1]:
                found.setdefault(upstream.issuer, upstream)
                if self._issuer in (None, upstream.issuer):
                    name = name or route.model
        if not found:
            raise _nowhere(self._operation, "the gateway")
        if self._issuer and self._issuer not in found:
            raise _no_response("was issued by an upstream that no route has")
        return Route(name, [found[self._issuer]] if self._issuer else list(found.values()))


def _counter(upstream: Upstream) -> Counter:
    assert upstream.counter is not None
    return upstream.counter


def _counting_ways(upstream: Upstream) -> list[Upstream]:
    """Return the upstream once for each protocol whose counter it may have, its own first.

    A server often counts in another protocol than the one in which it replies best. A vendor has
    the counter of its own API if there is one, and never an engine's tokenizer. A protocol with the
    model in its URL has a root of its own, which no other protocol shares.
    """
    if PROTOCOLS[upstream.protocol].endpoint.ask_in_url:
        return [upstream] if upstream.counter else []
    names = [
        name
        for name in dict.fromkeys((upstream.protocol, *PROTOCOLS))
        if (counter := PROTOCOLS[name].endpoint.counter)
        and not PROTOCOLS[name].endpoint.ask_in_url
        and not (upstream.is_vendor and counter.is_beside_root)
    ]
    if upstream.is_vendor and upstream.protocol in names:
        return [upstream.counting()]
    return [upstream.speaking(name) for name in names]


def _has(upstream: Upstream, operation: Operation) -> bool:
    return operation in PROTOCOLS[upstream.protocol].endpoint.operations


def _nowhere(operation: Operation, where: str) -> Rejection:
    names = [p.name for p in PROTOCOLS.values() if operation in p.endpoint.operations]
    needs = f"{operation.method} {operation.path} needs a {' or '.join(names)} upstream"
    return rejection(404, "unknown_route", f"{needs}, and {where} has none")


def _no_response(why: str) -> Rejection:
    return rejection(404, "response_not_found", f"the response {why}")


def _past_filters(operation: Operation) -> Rejection:
    asked = f"{operation.method} {operation.path}"
    message = (
        f"{asked} is refused, since no filter would see its answer: "
        "keep the filtered replies yourself, and send them as the next request's input"
    )
    return rejection(400, "unsupported", message)
