"""What stands behind a `previous_response_id`: a tag that names its issuer, or stored history."""

import asyncio
import os
import re
from typing import Any

from deltawire._json import dumps
from deltawire.gateway._client import refusal
from deltawire.stores import Store, StoreError

Items = list[dict[str, Any]]

NAMESPACE = "responses"

_TAGGED = re.compile(r"resp_dw([0-9a-f]{10})_(.+)", re.DOTALL).fullmatch
_MINTED = re.compile(r"resp_dw_[0-9a-f]{40}").fullmatch


def mint_id() -> str:
    """An id for a response that no upstream remembers."""
    return f"resp_dw_{os.urandom(20).hex()}"


def is_minted(response_id: str) -> bool:
    return _MINTED(response_id) is not None


def tag_id(issuer: str, upstream_id: str | None) -> str:
    return f"resp_dw{issuer}_{upstream_id}" if upstream_id else mint_id()


def untag_id(response_id: str) -> tuple[str | None, str]:
    """The issuer, if the id names one, and the id that the issuer knows."""
    found = _TAGGED(response_id)
    return (found[1], found[2]) if found else (None, response_id)


class Conversations:
    """Each entry is a whole history, so that it outlives the earlier ones."""

    def __init__(self, store: Store, ttl: float) -> None:
        self.store = store
        self._ttl = ttl

    async def load(self, owner: str, response_id: str) -> bytes | None:
        try:
            return await asyncio.to_thread(self.store.get, NAMESPACE, f"{owner}:{response_id}")
        except StoreError:
            raise refusal(503, "store_unavailable", "the gateway cannot read its store") from None

    async def save(self, owner: str, response_id: str, items: Items) -> bool:
        key = f"{owner}:{response_id}"
        try:
            await asyncio.to_thread(self.store.put, NAMESPACE, key, dumps(items), self._ttl)
        except StoreError:
            return False
        return True
