"""The stored history behind a response id that no upstream remembers."""

from asyncio import to_thread

from deltawire._core import dumps
from deltawire._exchange.answers import rejection
from deltawire._exchange.exchange import Exchange, Load, Phase, Save
from deltawire.stores import Store, StoreError

NAMESPACE = "responses"


class Conversations:
    """Each entry is a whole history, so that it outlives the earlier ones."""

    def __init__(self, store: Store, ttl: float) -> None:
        self.store = store
        self._ttl = ttl

    async def serve(self, exchange: Exchange, step: Load | Save) -> None:
        """Do what an exchange asks of the store. An entry belongs to the client's key."""
        key = f"{exchange.owner}:{step.response_id}"
        try:
            if isinstance(step, Save):
                exchange.record.stored = False
                await to_thread(self.store.put, NAMESPACE, key, dumps(step.items), self._ttl)
                exchange.record.stored = True
            else:
                stored = await to_thread(self.store.get, NAMESPACE, key)
                if exchange.phase is Phase.READY:
                    exchange.receive_history(stored)
        except StoreError:
            if exchange.phase is Phase.READY:
                message = "the gateway cannot read its store"
                exchange.reject(rejection(503, "store_unavailable", message))
