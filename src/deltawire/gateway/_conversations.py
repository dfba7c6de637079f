"""The stored history behind a response id that no upstream remembers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from deltawire._core import dumps
from deltawire._exchange.answers import rejection
from deltawire._exchange.exchange import Exchange, Load, Phase, Save
from deltawire.stores import Store, StoreError

NAMESPACE = "responses"
# A reply's last event waits for the store, but no longer than this.
STORE_SECONDS = 5.0
STORE_THREADS = 8

Value = TypeVar("Value")


class Conversations:
    """Each entry is a whole history, so that it outlives the earlier ones."""

    def __init__(self, store: Store, ttl: float) -> None:
        self.store = store
        self._ttl = ttl
        # A store that is stuck must not use up the threads that convert requests and find hosts.
        self._threads = ThreadPoolExecutor(STORE_THREADS, "deltawire-store")

    async def serve(self, exchange: Exchange, step: Load | Save) -> None:
        """Do what an exchange asks of the store. An entry belongs to the client's key."""
        key = f"{exchange.owner}:{step.response_id}"
        try:
            if isinstance(step, Save):
                exchange.record.stored = False
                await self._run(
                    lambda: self.store.put(NAMESPACE, key, dumps(step.items()), self._ttl)
                )
                exchange.record.stored = True
            else:
                stored = await self._run(lambda: self.store.get(NAMESPACE, key))
                if exchange.phase is Phase.READY:
                    exchange.receive_history(stored)
        except (StoreError, TimeoutError):
            if exchange.phase is Phase.READY:
                message = "the gateway cannot read its store"
                exchange.reject(rejection(503, "store_unavailable", message))

    async def _run(self, work: Callable[[], Value]) -> Value:
        async with asyncio.timeout(STORE_SECONDS):
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
