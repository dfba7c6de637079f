"""The list of models, in one body that both vendors' SDKs read."""

import asyncio
from typing import Any

import aiohttp

from deltawire._endpoints import models_url
from deltawire._json import loads
from deltawire.gateway import _upstream
from deltawire.gateway._client import Failure, refusal
from deltawire.gateway._config import Config, Route, Upstream

LIST_SECONDS = 10.0
MAX_LIST_BYTES = 16 << 20


async def list_models(config: Config, session: aiohttp.ClientSession) -> dict[str, Any]:
    """Every name that has a route. A pattern stands for the upstream's names that it matches."""
    answers = await asyncio.gather(*[_names(route, session) for route in config.routes])
    names = list(dict.fromkeys(n for answer in answers if isinstance(answer, list) for n in answer))
    failures = [answer for answer in answers if isinstance(answer, Failure)]
    if failures and not names:
        raise failures[0]
    return {
        "object": "list",
        "data": [_entry(name) for name in names],
        "has_more": False,
        "first_id": names[0] if names else None,
        "last_id": names[-1] if names else None,
    }


def _entry(name: str) -> dict[str, Any]:
    for_openai = {"id": name, "object": "model", "created": 0, "owned_by": "deltawire"}
    return for_openai | {
        "type": "model",
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
    }


async def _names(route: Route, session: aiohttp.ClientSession) -> list[str] | Failure:
    if not route.is_pattern:
        return [route.model]
    for upstream in route.upstreams:
        try:
            names = [upstream.model] if upstream.model else await _ask(upstream, session)
        except Failure as error:
            failure = error
        else:
            return [name for name in names if route.matches(name)]
    return failure


async def _ask(upstream: Upstream, session: aiohttp.ClientSession) -> list[str]:
    try:
        async with session.get(
            models_url(upstream.url, upstream.protocol),
            params={"limit": "1000"} if upstream.protocol == "messages" else None,
            headers={"accept-encoding": "identity", **upstream.headers},
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=LIST_SECONDS),
        ) as response:
            if response.status != 200:
                failure = await _upstream.refused(response, upstream, upstream.protocol)
                raise Failure(failure.error, failure.headers)
            body = await _upstream.read_rest(_upstream.Body(response), LIST_SECONDS, MAX_LIST_BYTES)
    except (aiohttp.ClientError, OSError) as error:
        raise Failure(_upstream.broken(error)) from None
    try:
        return [entry["id"] for entry in loads(body)["data"] if isinstance(entry["id"], str)]
    except (LookupError, TypeError, ValueError):
        raise refusal(502, "malformed_list", "the upstream sent no list of models") from None
