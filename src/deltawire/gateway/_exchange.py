"""One request for a model's reply, from its first byte to its last."""

import re
from asyncio import CancelledError, create_task
from time import monotonic
from typing import Any

import aiohttp

from deltawire._core import Tokenizer
from deltawire._decoder import Decoder
from deltawire._errors import ErrorInfo, ErrorKind
from deltawire._json import loads
from deltawire._vocabulary import PartKind, State
from deltawire.gateway import _upstream
from deltawire.gateway._client import Client, ClientLeft, Failure, Headers, refusal
from deltawire.gateway._config import Config
from deltawire.gateway._conversations import Conversations
from deltawire.gateway._ownership import OwnedIds
from deltawire.gateway._plan import Attempt, Plan
from deltawire.gateway._record import Record, loss_header
from deltawire.gateway._relays import Passthrough, Relay
from deltawire.gateway._upstream import Body, Response
from deltawire.gateway._watch import Interrupted, Silence, Watch
from deltawire.requests import MalformedRequest

# Another upstream would find the same fault, and the client must act on it.
_REQUEST_AT_FAULT = (ErrorKind.INVALID_REQUEST, ErrorKind.CONTEXT_OVERFLOW)
# A hosted call in a whole reply. The result of a failed one lists no parts, so its bytes are read.
_HOSTED_CALL = re.compile(rb'"type":\s*"(?!function_|custom_)\w+_(?:call|tool_use)"').search


class Exchange:
    __slots__ = (
        "_client",
        "_config",
        "_conversations",
        "_has_spare",
        "_may_have_acted",
        "_owner",
        "_plan",
        "_record",
        "_session",
        "_watch",
    )

    _plan: Plan

    def __init__(
        self,
        config: Config,
        session: aiohttp.ClientSession,
        conversations: Conversations | None,
        client: Client,
        owner: str,
        record: Record,
    ) -> None:
        self._config, self._session, self._conversations = config, session, conversations
        self._client, self._owner, self._record = client, owner, record
        self._has_spare = self._may_have_acted = False
        self._watch = Watch(config)

    async def run(self) -> None:
        watch, record = self._watch, self._record
        try:
            try:
                await self._try_upstreams()
            except MalformedRequest as error:
                await self._fail(refusal(400, "malformed_request", str(error)))
            except Failure as failure:
                await self._fail(failure)
            except CancelledError as error:
                # Waits for the upstream explain themselves, so this was for the client or store.
                cause = watch.explain(error)
                record.error = _upstream.broken(cause)
                if self._client.status is None:
                    await self._fail(Failure(record.error))
        except (ClientLeft, OSError):
            record.error = refusal(499, "client_left", "the client left").error
        finally:
            watch.stop()
        if watch.cancelled:
            raise CancelledError

    async def _fail(self, failure: Failure) -> None:
        self._record.error = failure.error
        self._watch.stop()
        if self._has_acted():
            # Both vendors' SDKs would otherwise send the request again by themselves.
            advice = [header for header in failure.headers if header[0] != b"x-should-retry"]
            failure.headers = [*advice, (b"x-should-retry", b"false")]
        upstream = self._record.upstream
        await self._client.fail(failure, upstream.censor if upstream else bytes)

    async def _try_upstreams(self) -> None:
        client, record = self._client, self._record
        content = await client.read_body(self._config.max_body_bytes)
        self._watch.listen(client.receive)
        self._plan = plan = Plan(self._config, client.protocol, content, self._owner)
        record.route, record.request = plan.route.model, content
        upstreams = await plan.upstreams(self._conversations, self._owner)
        outcome: Failure | None = None
        for position, upstream in enumerate(upstreams, 1):
            self._has_spare = position < len(upstreams)
            try:
                attempt = plan.attempt(upstream)
            except Failure as failure:
                record.pass_over(upstream, failure.error)
                outcome = outcome or failure
                continue
            try:
                return await self._try(attempt)
            except Failure as failure:
                if not self._falls_back(failure.error):
                    raise
                record.pass_over(upstream, failure.error)
                outcome = failure
        assert outcome is not None
        raise outcome

    def _falls_back(self, error: ErrorInfo) -> bool:
        if self._watch.is_over or error.kind in _REQUEST_AT_FAULT:
            return False
        return self._has_spare and not self._has_acted()

    def _has_acted(self) -> bool:
        """Whether a hosted tool may have run: one that was offered, or one that the reply shows."""
        parts = self._record.result.parts if self._record.result else ()
        return self._may_have_acted or any(part.kind is PartKind.NATIVE for part in parts)

    async def _try(self, attempt: Attempt) -> None:
        """Raises `Failure` only while the client has been sent nothing."""
        upstream, client, record = attempt.upstream, self._client, self._record
        record.begin(upstream, attempt.conversion)
        record.hides_id = upstream.protocol == "responses" and self._plan.is_shared
        self._may_have_acted = attempt.hosts_tools
        self._watch.heard = monotonic()
        try:
            response = await self._session.post(
                upstream.endpoint,
                data=attempt.content,
                headers=_upstream.headers_for(upstream, client.protocol, client.headers),
                allow_redirects=False,
            )
        except (Exception, CancelledError) as error:
            if isinstance(error, _upstream.NOT_CONNECTED):
                self._may_have_acted = False
            raise Failure(_upstream.broken(self._watch.explain(error))) from None
        try:
            self._watch.heard, record.headers = monotonic(), response.headers
            if not 200 <= response.status < 300:
                failure = await _upstream.refused(response, upstream, client.protocol)
                failure.headers = [*failure.headers, *loss_header(record.losses)]
                if _upstream.was_turned_away(failure.error):
                    self._may_have_acted = False
                raise failure
            if attempt.conversion.stream:
                await self._stream(attempt, response)
            else:
                await self._whole(attempt, response)
        finally:
            # A body that was read to its end has already given its connection back.
            response.close()

    def _headers(self, response: Response) -> Headers:
        return [*_upstream.passed_headers(response), *loss_header(self._record.losses)]

    async def _whole(self, attempt: Attempt, response: Response) -> None:
        record = self._record
        try:
            content = await _upstream.read_whole(response, self._watch)
        except (Exception, CancelledError) as error:
            cause = self._watch.explain(error)
            raise Failure(_upstream.broken(cause), self._headers(response)) from None
        if self._has_spare and _HOSTED_CALL(content):
            self._may_have_acted = True
        if attempt.untouched and content.lstrip().startswith(b"{"):
            decoder = Decoder(attempt.upstream.protocol, keep_text=False)
            decoder.feed(content)
            decoder.close()
            record.result = decoder.result
            if record.result.error:
                raise Failure(record.result.error, self._headers(response))
        else:
            reply = attempt.conversion.response(content, **attempt.reply_options)
            record.result = reply.result
            record.losses += reply.losses
            if reply.error:
                raise Failure(reply.error, self._headers(response))
            if attempt.stored:
                await self._remember(reply.body)
            content = reply.content
        self._watch.stop_listening()
        if attempt.ids:
            content = attempt.ids.lock_reply(content)
        await self._client.answer(200, content, self._headers(response))

    async def _stream(self, attempt: Attempt, response: Response) -> None:
        client, record = self._client, self._record
        body = Body(response)
        relay: Relay
        if attempt.untouched:
            relay = Passthrough(client.protocol)
        else:
            relay = attempt.conversion.translator(**attempt.reply_options)
        try:
            # In a task of its own, a chunk does not resume every coroutine above it, which costs
            # more than its translation. Cancelling this task passes on to that one.
            last = await create_task(self._pump(relay, response, body, attempt.ids))
        finally:
            record.result, record.error = relay.result, relay.error
            if client.status is not None:
                record.losses += relay.losses
        if record.first_delta is None and record.result.parts:
            record.first_delta = monotonic()
        if client.status is None:
            if relay.error and (self._falls_back(relay.error) or not record.result.parts):
                raise Failure(relay.error, self._headers(response))
            record.losses += relay.losses
            await client.start_stream(self._headers(response))
        self._watch.stop_listening()
        if attempt.ids:
            last = attempt.ids.lock_frames(last)
        if relay.error:
            last = attempt.upstream.censor(last)
        elif attempt.stored:
            # The client may continue on another replica as soon as it has the last event.
            await self._remember(loads(Tokenizer().feed(last)[-1].data)["response"])
        if (
            record.result.state is State.COMPLETED
            and not relay.error
            and not response.content.at_eof()
        ):
            await client.write(last)
            rest = await _upstream.linger(body)
            last = rest if attempt.untouched and not attempt.ids else b""
        await client.write(last, last=True)

    async def _pump(
        self, relay: Relay, response: Response, body: Body, ids: OwnedIds | None
    ) -> bytes:
        """Move chunks until the stream ends, and return its last bytes unsent.

        Nothing is read while a write waits, so a slow client slows the upstream.
        """
        client, watch, record = self._client, self._watch, self._record
        read, feed, send = body.read, relay.feed, client.send
        # A first heartbeat would rule out the next upstream.
        beats, warming_up = self._may_have_acted or not self._has_spare, True
        while True:
            try:
                watch.may_beat = beats
                chunk = await read()
            except (Exception, CancelledError) as error:
                cause = watch.explain(error)
                if not isinstance(cause, Silence):
                    return _cut(relay, body, cause)
                if client.status is None:
                    await client.start_stream(self._headers(response))
                await client.write(ids.lock_frames(relay.heartbeat()) if ids else relay.heartbeat())
                continue
            watch.may_beat = False
            if not chunk:
                return relay.close()
            data = feed(chunk)
            if relay.ended:
                return data
            if not data:
                watch.heard = monotonic()
                continue
            if warming_up:
                if client.status is None:
                    await client.start_stream(self._headers(response))
                    beats = True
                if relay.result.parts:
                    record.first_delta, warming_up = monotonic(), False
            if ids:
                data = ids.lock_frames(data)
            await send({"type": "http.response.body", "body": data, "more_body": True})
            watch.heard = watch.spoke = monotonic()

    async def _remember(self, response: dict[str, Any]) -> None:
        assert self._conversations is not None
        transcript = self._plan.transcript(response)
        self._record.stored = await self._conversations.save(
            self._owner, response["id"], transcript
        )


def _cut(relay: Relay, body: Body, cause: Exception) -> bytes:
    data = bytearray()
    for piece in body.unread():
        data += relay.feed(piece)
        if relay.ended:
            return bytes(data)
    if isinstance(cause, Interrupted):
        return bytes(data + relay.fail(_upstream.broken(cause)))
    return bytes(data + relay.close(cause))
