"""Whether the store answers, for `/ready`.

Anyone may ask for that path. So requests that overlap share one read, and a store that is stuck
holds one thread however often it is asked.
"""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor

from deltawire._base.errors import StoreError
from deltawire.gateway._conversations import STORE_SECONDS
from deltawire.stores import Store


class StoreCheck:
    """Reads from one store on behalf of `/ready`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "deltawire-ready")
        self._reading: Future[bool] | None = None

    async def passes(self) -> bool:
        """Whether the store answers within the time that a request would give it."""
        if self._reading is None or self._reading.done():
            self._reading = self._thread.submit(self._read)
        try:
            async with asyncio.timeout(STORE_SECONDS):
                return await asyncio.shield(asyncio.wrap_future(self._reading))
        except TimeoutError:
            return False

    def _read(self) -> bool:
        try:
            self._store.get("ready", "")
        except StoreError:
            return False
        return True
