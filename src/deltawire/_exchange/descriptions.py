"""What a server has said of its models, where it would otherwise drop part of a request in silence.

Ollama trims a prompt that is over the model's window, and ignores an image that the model cannot
see. Its replies state neither limit, so before a model's first request it is asked for both:

    Attempts  finds no description of the model, and raises an `Inquiry`
    Exchange  puts that in its output
    a driver  runs it with a `Fetch` of its own, and then asks for the request again

The request is then written for a copy of the upstream that has the window, and a profile without
images. If the server does not tell, the request goes all the same.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from deltawire._base.enums import Json
from deltawire._core import as_object, loads
from deltawire._model.requests.profile import Profile
from deltawire._servers import signs

if TYPE_CHECKING:
    from deltawire._exchange.upstream import HttpRequest, Upstream

# A server may be restarted with another window, and a model replaced under its name.
KEPT_SECONDS = 300.0
RETRY_SECONDS = 30.0  # after a question that was refused, as for a model that is yet to be pulled
MAX_MODELS = 256

# It returns the body of a response with status 200, and b"" for any other. It returns None if no
# whole response came within the request's `timeout`.
Fetch = Callable[["HttpRequest"], Awaitable[bytes | None]]


class Description(NamedTuple):
    """What is known of one model, and until when that is trusted."""

    is_ollama: bool = False
    window: int | None = None
    ignores_images: bool = False
    expires: float = float("-inf")


_UNKNOWN = Description()


class Descriptions:
    """The descriptions of one upstream's models. `profile` is the one for Ollama.

    Threads share this without a lock. At worst two of them ask the same.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._known: dict[str, Description] = {}

    @cached_property
    def _without_images(self) -> Profile:
        """The same object each time, since rules and conversions are cached by profile."""
        return replace(self._profile, images=False)

    def of(self, model: str) -> Description:
        """Return a model's latest description, even one that has expired."""
        return self._known.get(model, _UNKNOWN)

    def keep(self, model: str, description: Description) -> None:
        """Keep a model's description, in place of the first to expire if there is no room.

        Clients choose the names. Those of missing models expire soonest, and so go first.
        """
        while len(known := self._known.copy()) >= MAX_MODELS and model not in known:
            self._known.pop(min(known, key=lambda name: known[name].expires), None)
        self._known[model] = description

    def expire(self, model: str) -> None:
        """Have the next request for a model ask again."""
        self.keep(model, self.of(model)._replace(expires=_UNKNOWN.expires))

    def applied(self, upstream: "Upstream", model: str) -> "Upstream":
        """Return the upstream as it is for one model. A window that the user gave stands."""
        description = self.of(model)
        if not description.is_ollama:
            return upstream
        described = copy(upstream)
        described.descriptions, described.has_profile = None, True
        described.window = upstream.window or description.window
        described.profile = self._without_images if description.ignores_images else self._profile
        return described


class Inquiry(Exception):
    """The questions about one model that a driver must put before a request can be written.

    It is raised so that a request which needs none pays for no test. Each question gets at most
    `seconds`, and the upstream's key hook `token_seconds`.
    """

    def __init__(
        self, upstream: "Upstream", model: str, seconds: float, token_seconds: float
    ) -> None:
        self.upstream, self.model = upstream, model
        self.seconds, self.token_seconds = seconds, token_seconds
        self._answers: dict[str, Json] = {}
        self._is_unanswered = self._is_refused = False

    async def run(self, fetch: Fetch, token: object, clock: Callable[[], float]) -> None:
        """Ask, and keep what is learned. `token` is the outcome of any key hook."""
        upstream, model, began = self.upstream, self.model, clock()
        if isinstance(token, str):
            upstream = upstream.with_token(token)

        async def ask(path: str, body: Json | None) -> Json:
            # What is posted is the same each time, but what a GET lists may have changed.
            if not self._is_unanswered and (body is None or path not in self._answers):
                self._answers[path] = self._read(await fetch(self._limited(upstream, path, body)))
            return self._answers.get(path, {})

        # A profile does not prove that Ollama's own paths are served. Whatever stands before it may
        # take any POST for a request to the model, so nothing is posted until a GET has shown them.
        server = await signs.identify(b"", ask)
        is_blind = await signs.ignores_images(server, model, ask)
        window = upstream.window or await signs.running_window(server, model, ask)
        self._keep(Description(server == "ollama", window, is_blind), began, clock())

    def _limited(self, upstream: "Upstream", path: str, body: Json | None) -> "HttpRequest":
        seconds = min(self.seconds, signs.seconds_for(path))
        return upstream.question(path, body)._replace(timeout=seconds)

    def _read(self, content: bytes | None) -> Json:
        """Return the object of an answer, which is empty after any failure."""
        with suppress(ValueError):
            if content and (answer := as_object(loads(content))):
                return answer
        self._is_refused, self._is_unanswered = True, content is None
        return {}

    def _keep(self, found: Description, began: float, now: float) -> None:
        """Keep a description. Where a question has failed, the earlier answers still stand."""
        descriptions, seconds = self.upstream.descriptions, KEPT_SECONDS
        assert descriptions is not None
        if self._is_refused:
            earlier = descriptions.of(self.model)
            found = Description(
                found.is_ollama or earlier.is_ollama,
                found.window or earlier.window,
                found.ignores_images or earlier.ignores_images,
            )
            # A server that is down is asked again at once, and one that hangs only after a while.
            seconds = min(RETRY_SECONDS, 10 * (now - began) if self._is_unanswered else seconds)
        descriptions.keep(self.model, found._replace(expires=now + seconds))
