"""Which upstreams a request may go to, and what each of them is sent."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from deltawire._json import dumps, loads
from deltawire._losses import Loss
from deltawire.gateway._client import Failure, refusal
from deltawire.gateway._config import Config, Route, Upstream
from deltawire.gateway._conversations import (
    Conversations,
    Items,
    is_minted,
    mint_id,
    tag_id,
    untag_id,
)
from deltawire.gateway._ownership import OwnedIds
from deltawire.protocols.responses.request_state import with_history
from deltawire.requests import Conversion, Unsupported, convert_request, held_state
from deltawire.requests._convert import parse_body
from deltawire.requests._depth import too_deep
from deltawire.requests._errors import NOT_ALLOWABLE
from deltawire.requests._hosted import offers_hosted_tool
from deltawire.requests._policy import Report, quoted

Json = dict[str, Any]

MAX_MODEL_LENGTH = 512
MAX_CAUSES_SHOWN = 8
_PREVIOUS = "previous_response_id"


@dataclass(slots=True)
class Attempt:
    """A request as one upstream is to get it, and how its reply is to be treated."""

    upstream: Upstream
    conversion: Conversion
    content: bytes
    reply_options: Json
    untouched: bool
    stored: bool
    hosts_tools: bool
    ids: OwnedIds | None  # set if the reply's ids are to be locked to the client's key


class Plan:
    """Raises `Failure` or `MalformedRequest` for a request that can go nowhere."""

    __slots__ = (
        "_body",
        "_config",
        "_content",
        "_history",
        "_ids",
        "_onward",
        "_origin",
        "protocol",
        "route",
    )

    def __init__(self, config: Config, protocol: str, content: bytes, owner: str) -> None:
        self._config, self.protocol, self._content = config, protocol, content
        self._body = self._onward = parse_body(content)
        self._ids = OwnedIds(owner, is_shared=len(set(config.client_keys)) > 1)
        self._origin: str | None = None
        self._history: Items | None = None
        self.route = self._find_route()

    @property
    def is_shared(self) -> bool:
        """Whether other client keys use the same upstreams."""
        return self._ids.is_shared

    async def upstreams(self, conversations: Conversations | None, owner: str) -> list[Upstream]:
        """Those that may be tried, in order."""
        upstreams = list(self.route.upstreams)
        previous = self._body.get(_PREVIOUS) if self.protocol == "responses" else None
        if previous and isinstance(previous, str):
            keeps_responses = any(u.protocol == "responses" for u in upstreams)
            if keeps_responses and not is_minted(previous):
                if (previous := self._ids.unlock(previous)) is None:
                    raise _no_previous("was not issued under this key")
                self._onward = self._body | {_PREVIOUS: previous}
            issuer, upstream_id = untag_id(previous)
            if issuer:
                self._onward = self._body | {_PREVIOUS: upstream_id}
                return [self._issuer_of_previous(issuer)]
            if is_minted(previous) or not keeps_responses:
                await self._recall(conversations, owner, previous)
        if len(upstreams) == 1:
            return upstreams
        held = held_state(self._with_history(), self.protocol)
        first = next((u for u in upstreams if u.protocol == self.protocol), upstreams[0])
        upstreams.sort(
            key=lambda u: (u.issuer not in held.handle_issuers, u.issuer not in held.issuers)
        )
        if held.untagged or held.handle:
            # No other upstream can stand in for its issuer, which must be one of this protocol.
            return [next((u for u in upstreams if u.protocol == self.protocol), upstreams[0])]
        # Reasoning text that lost its tag is taken for the first's, as all untagged state is.
        self._origin = first.issuer
        return upstreams

    def attempt(self, upstream: Upstream) -> Attempt:
        same = upstream.protocol == self.protocol
        shares_ids = same and self.protocol == "responses"
        try:
            conversion = convert_request(
                self._ids.unlock_items(self._onward) if shares_ids else self._onward,
                self.protocol,
                upstream.protocol,
                model=upstream.model,
                profile=upstream.profile,
                allow=upstream.allow,
                issuer=upstream.issuer,
                origin=self._origin,
                history=self._history,
            )
        except Unsupported as error:
            raise _unsupported(error) from None
        untouched = same and len(self.route.upstreams) == 1
        if same:
            _check_reply(conversion, upstream, untouched)
        unchanged = same and conversion.body == self._body and self._content.startswith(b"{")
        try:
            content = self._content if unchanged else dumps(conversion.body)
        except RecursionError:
            # Arguments and envelopes are JSON inside strings, which conversion may have opened.
            raise too_deep() from None
        options: Json = {"request": self._body}
        stored = False
        if shares_ids:
            options["response_id"] = partial(tag_id, upstream.issuer)
        elif self.protocol == "responses":
            options["response_id"] = lambda upstream_id: mint_id()
            stored = self._config.store is not None and self._body.get("store") is not False
        elif upstream.protocol == "responses" and self._ids.is_shared:
            options["response_id"] = lambda upstream_id: self._ids.lock(upstream_id or mint_id())
        hosts_tools = offers_hosted_tool(conversion.body)
        ids = self._ids if shares_ids and self._ids.is_shared else None
        return Attempt(upstream, conversion, content, options, untouched, stored, hosts_tools, ids)

    def transcript(self, response: Json) -> Items:
        """All that a request which continues this response stands on."""
        asked = with_history(self._body, self._history or (), Report())["input"]
        return [*asked, *response["output"]]

    def _with_history(self) -> Json:
        history = self._history
        return self._body if history is None else with_history(self._body, history, Report())

    def _find_route(self) -> Route:
        model = self._body.get("model")
        if model is None:
            model = ""
        if not isinstance(model, str) or len(model) > MAX_MODEL_LENGTH:
            raise Report().malformed("model", f"at most {MAX_MODEL_LENGTH} characters", model)
        if route := self._config.route_for(model):
            return route
        raise refusal(404, "model_not_found", f"the gateway has no route for {quoted(model)}")

    def _issuer_of_previous(self, issuer: str) -> Upstream:
        for upstream in self.route.upstreams:
            if upstream.issuer == issuer:
                return upstream
        raise _no_previous("was issued by an upstream that this model's route does not have")

    async def _recall(self, conversations: Conversations | None, owner: str, previous: str) -> None:
        if conversations is None:
            raise _no_previous(
                "cannot be used, since the upstream keeps no responses: "
                "send the whole conversation as input, or start the gateway with --store"
            )
        stored = await conversations.load(owner, previous) if is_minted(previous) else None
        if stored is None:
            raise _no_previous("was not found: it has expired, or was not stored under this key")
        if len(stored) + len(self._content) > (limit := self._config.max_body_bytes):
            message = f"the request and its stored history are larger than {limit} bytes"
            raise refusal(413, "request_too_large", message)
        self._history = loads(stored)


def _check_reply(conversion: Conversion, upstream: Upstream, untouched: bool) -> None:
    """Refuse what an upstream of the client's protocol takes, if its reply could not be used."""
    body, protocol = conversion.body, upstream.protocol
    if protocol == "responses" and body.get("background") and not conversion.stream:
        message = "background needs stream: true, since the gateway cannot fetch a response later"
        raise refusal(400, "unsupported", message)
    if protocol == "chat" and body.get("functions") and not untouched:
        loss = Loss("functions", "legacy_functions", "the reply would hold tool_calls")
        if loss.code not in upstream.allow:
            raise _unsupported(Unsupported(protocol, [loss]))
        conversion.losses.append(loss)


def _no_previous(why: str) -> Failure:
    return refusal(400, "previous_response_not_found", f"{_PREVIOUS} {why}")


def _unsupported(error: Unsupported) -> Failure:
    causes = "; ".join(map(str, error.causes[:MAX_CAUSES_SHOWN]))
    if (more := len(error.causes) - MAX_CAUSES_SHOWN) > 0:
        causes += f"; and {more} more"
    message = f"the request cannot go to a {error.target} upstream as it is: {causes}"
    if error.allowable:
        message += (
            f". To send it anyway, start the gateway with --allow {','.join(error.codes)}, "
            f"or give its route allow = {dumps(error.codes).decode()}"
        )
    else:
        message += f". {NOT_ALLOWABLE}"
    return refusal(400, "unsupported", message)
