"""`ScriptedModel`, the httpx transport that answers each request with the next step of a script."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import MalformedRequest, ScriptError, misused
from deltawire._exchange.answers import Rejection
from deltawire._http import paths
from deltawire._http.connections import library_of
from deltawire._http.sdk_requests import cloud_request
from deltawire._model.protocol import Ask, WireProtocol
from deltawire._model.requests.plain_json import parse_body
from deltawire.testing._script import Cut, Disconnect, HttpError, ScriptedFault, Turn
from deltawire.testing._writing import Written, write_failure, write_turn

# No one class derives from the transports of both libraries, but a type checker lets Any do so.
_AnyTransport: Any = object
# One lock serves all models, so that a model holds nothing that cannot be copied.
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class ReceivedRequest:
    """A request for a reply that a `ScriptedModel` got. Header names are in lower case."""

    protocol: ProtocolName
    model: str | None
    stream: bool
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: Json = field(repr=False)


Answer = str | Turn | ScriptedFault
# What answers one request: a text, a `Turn`, a fault, or a function that returns one of those.
Step = Answer | Callable[[ReceivedRequest], Answer]


class ScriptedModel(_AnyTransport):  # type: ignore[misc]
    """A transport for the sync and async clients of httpx and httpx2 that plays a model.

    Each request for a reply takes the next step: a text, a `Turn`, a fault, or a function that is
    given the `ReceivedRequest` and returns one of those. The answer is in the protocol that the URL
    names, streamed if the request asks. After the last step, `default` answers every request.
    Without one, a further request raises `ScriptError`.

    `requests` lists the requests for replies. Any other request gets 404, and takes no step.
    """

    _is_in_memory = True  # A `Transport` may therefore share it between event loops.

    def __init__(self, *steps: Step, default: Step | None = None) -> None:
        for step in steps if default is None else (*steps, default):
            if isinstance(step, type) or not (isinstance(step, Answer) or callable(step)):
                raise misused("each step", "a text, a Turn, a fault or a function", step)
        self._steps, self._default = steps, default
        self.requests: list[ReceivedRequest] = []
        self._taken = 0

    @property
    def remaining(self) -> int:
        """How many steps no request has taken yet."""
        return max(len(self._steps) - self._taken, 0)

    def __repr__(self) -> str:
        return f"<ScriptedModel: {len(self.requests)} requests, {self.remaining} steps remaining>"

    def handle_request(self, request: Any) -> Any:
        """Answer a request of a sync client."""
        request.read()
        return self._respond(request, library_of(request).SyncByteStream)

    async def handle_async_request(self, request: Any) -> Any:
        """Answer a request of an async client."""
        await request.aread()
        return self._respond(request, library_of(request).AsyncByteStream)

    def close(self) -> None:
        """Do nothing, so that the next client can go on with the script."""

    async def aclose(self) -> None:
        """Do nothing, like `close`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass

    def _respond(self, request: Any, body_base: type) -> Any:
        library = library_of(request)
        written, fault = self._answer(request)
        if isinstance(fault, Disconnect):
            fault = library.ReadError("the script broke the connection", request=request)
        body = _body_class(body_base)(written.chunks, fault)
        return library.Response(written.status, headers=written.headers, stream=body)

    def _answer(self, request: Any) -> tuple[Written, ScriptedFault | None]:
        """Return the response to a request, and the fault that ends its body."""
        found = _read(request)
        if isinstance(found, HttpError):
            return write_failure(found, paths.error_protocol(request).name), None
        received, ask = found
        match answer := self._take(received):
            case Exception():
                raise answer
            case Disconnect():
                problem = "the script refused the connection"
                raise library_of(request).ConnectError(problem, request=request)
            case HttpError():
                return write_failure(answer, received.protocol), None
            case Cut():
                turn = Turn(fault=answer)
            case _:
                turn = Turn(answer) if isinstance(answer, str) else answer
        return write_turn(turn, received.protocol, ask, received.body), turn.fault

    def _take(self, received: ReceivedRequest) -> Answer:
        """Record a request, and return what the script has for it."""
        with _lock:
            self.requests.append(received)
            number = self._taken = self._taken + 1
        step = self._steps[number - 1] if number <= len(self._steps) else self._default
        if step is None:
            raise ScriptError(
                f"the script has no step for request {number} ({received.protocol}): it ends after "
                f"{len(self._steps)}. Add one, or give default=. A client's retries take steps too"
            )
        if not callable(step):
            return step
        try:
            answer = step(received)
        except Exception as error:
            # A client would take this, even a failed assertion, for a broken connection.
            problem = f"the function for request {number} raised {type(error).__name__}"
            raise ScriptError(problem) from error
        if not isinstance(answer, Answer):
            raise ScriptError(str(misused("a step's result", "a text, a Turn or a fault", answer)))
        return answer


def _read(request: Any) -> tuple[ReceivedRequest, Ask] | HttpError:
    """Return a request for a reply with what it asks for, or else a server's error for it."""
    cloud = cloud_request(request)
    protocol = cloud.course if cloud else paths.reply_protocol(request)
    if not isinstance(protocol, WireProtocol):
        asked = f"{request.method} {paths.sent_path(request)}"
        return HttpError(404, f"A scripted model serves only replies, and not {asked}.")
    try:
        body = parse_body((cloud.as_plain(request) if cloud else request).content)
    except (MalformedRequest, Rejection):
        return HttpError(400, "The request's body is not a JSON object.")
    in_url, endpoint = paths.url_ask(request, protocol) or Ask(), protocol.endpoint
    ask = Ask(endpoint.model_of(body, in_url), endpoint.is_streamed(body, in_url), in_url.in_array)
    url, headers = str(request.url), dict(request.headers)
    return ReceivedRequest(protocol.name, ask.model, ask.stream, url, headers, body), ask


class _ScriptedBody:
    """The chunks of a response, after which a fault that is an exception is raised."""

    def __init__(self, chunks: list[bytes], fault: ScriptedFault | None) -> None:
        self._chunks, self._fault = chunks, fault

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        if isinstance(self._fault, Exception):
            raise self._fault

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


@cache
def _body_class(base: type) -> type[_ScriptedBody]:
    """A client insists on its own library's class for the body of a response."""
    return type("Body", (_ScriptedBody, base), {})
