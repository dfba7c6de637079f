"""Giving `previous_response_id` to upstreams that do not remember their responses.

An exchange does no I/O, so it asks for a history with a `Load` step, and hands one over with a
`Save` step. `Conversations` carries those out in threads, since a store blocks.

A slow store must not hold up replies. A load that takes too long gets the client a 503. A save that
takes too long lets the reply leave, and goes on by itself. Loads have threads of their own, so
that they never wait in line behind saves. `_patience.py` says what is too long.
"""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from deltawire._core import dumps
from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.exchange import Exchange
from deltawire._exchange.operations import AskedOperation
from deltawire._exchange.record import Record
from deltawire._exchange.steps import Load, Phase, Save
from deltawire._protocols import PROTOCOLS
from deltawire.gateway._patience import Patience, has_succeeded
from deltawire.stores import Store, StoreError
from deltawire.stores._histories import Histories
from deltawire.stores._memory import MemoryStore

# A short reply waits for the store no longer than this, so that it is delivered within a second.
STORE_SECONDS = 0.9
STORE_THREADS = 8
# A slower write goes on after its reply has left, unless this many are under way already.
MAX_LATE_SAVES = 256
SWEEP_SECONDS = 10.0
QUICK_BYTES = 128 << 10

_T = TypeVar("_T")


class Conversations:
    """Serves the `Load` and `Save` steps of exchanges, and erases what has expired."""

    def __init__(self, store: Store, ttl: float) -> None:
        self.store, self._ttl = store, ttl
        self._saving: dict[str, tuple[Future[None], Histories]] = {}
        self._start()

    def serve(self, exchange: Exchange, step: Load | Save) -> Awaitable[None] | None:
        """Do what an exchange asks of the store, and return whatever it must wait for.

        An entry belongs to the client's key.
        """
        if self._stopped.is_set():
            self._start()
        histories = Histories(self.store, exchange.owner)
        if isinstance(step, Load):
            return self._load(exchange, histories, step)

        def save() -> None:
            histories.save(step.response_id, step.items(), step.item_ids, self._ttl)

        exchange.record.stored = False
        # A small save in memory costs less than handing it to a thread.
        if type(self.store) is not MemoryStore or step.size > QUICK_BYTES:
            return self._save_in_thread(exchange.record, histories, step.response_id, save)
        with suppress(StoreError):
            save()
            exchange.record.stored = True
        return None

    async def delete(self, exchange: Exchange, asked: AskedOperation) -> None:
        """Answer a request to delete a response that this side keeps."""
        if self._stopped.is_set():
            self._start()
        histories, response_id = Histories(self.store, exchange.owner), asked.response_id
        chaining, deleted = PROTOCOLS[asked.protocol].requests().chaining, asked.operation.deleted
        assert chaining is not None and deleted is not None

        def delete() -> bool:
            item_ids = chaining.last_output_ids(histories.load(response_id) or [])
            return histories.delete(response_id, item_ids)

        failure = None
        try:
            if not await self._once_saved(histories, response_id, delete):
                message = "the response has expired, or was not stored under this key"
                failure = rejection(404, "response_not_found", message)
        except StoreError:
            failure = _unavailable()
        if exchange.phase is Phase.DONE:  # as it is after a deadline
            return
        if failure:
            exchange.reject(failure)
        else:
            exchange.answer(200, dumps(deleted(response_id)))

    def close(self) -> None:
        """Blocks for a moment, so that late writes can end. Serving again reopens the store."""
        self._stopped.set()
        wait([saving for saving, _ in list(self._saving.values())], STORE_SECONDS)
        for threads in (self._savers, self._lone_saver, self._loaders):
            threads.shutdown(wait=False, cancel_futures=True)
        with suppress(StoreError):
            self.store.sweep()
        self.store.close()

    def _start(self) -> None:
        # A store that is stuck must not use up the threads that convert requests and find hosts.
        self._savers = ThreadPoolExecutor(STORE_THREADS, "deltawire-store")
        # Each task wakes two of a pool's idle threads, which then contend for Python's lock. So a
        # save that meets no other has a thread to itself.
        self._lone_saver = ThreadPoolExecutor(1, "deltawire-store")
        self._loaders = ThreadPoolExecutor(STORE_THREADS, "deltawire-store")
        self._stopped = threading.Event()
        weakref.finalize(self, self._stopped.set)
        sweep = (self.store, min(SWEEP_SECONDS, self._ttl), self._stopped)
        threading.Thread(None, _sweep, "deltawire-sweeper", sweep, daemon=True).start()

    def _save_in_thread(
        self, record: Record, histories: Histories, response_id: str, save: Callable[[], None]
    ) -> asyncio.Future[None]:
        def note(saving: Future[None]) -> None:
            record.stored = has_succeeded(saving)

        saving = (self._savers if self._saving else self._lone_saver).submit(save)
        if len(self._saving) >= MAX_LATE_SAVES:
            return Patience(STORE_SECONDS, histories).wait_or_cancel(saving, note)
        self._saving[response_id] = saving, histories
        saving.add_done_callback(lambda _: self._saving.pop(response_id))
        return Patience(STORE_SECONDS, histories).wait(saving, note)

    async def _load(self, exchange: Exchange, histories: Histories, step: Load) -> None:
        def load() -> tuple[bytes | None, bytes]:
            history = histories.load(step.response_id) if step.response_id else None
            return None if history is None else dumps(history), dumps(histories.find(step.item_ids))

        try:
            found = await self._once_saved(histories, step.response_id or "", load)
        except StoreError:
            if exchange.phase is Phase.READY:
                exchange.reject(_unavailable())
        else:
            if exchange.phase is Phase.READY:
                exchange.receive_history(*found)

    async def _once_saved(
        self, histories: Histories, response_id: str, work: Callable[[], _T]
    ) -> _T:
        """Do some work in a loader's thread, after any late save of this response.

        Raises `StoreError` if the store fails or takes too long.
        """
        patience = Patience(STORE_SECONDS, histories)
        if late := self._saving.get(response_id):
            saving, saved = late
            patience.watched.append(saved)
            await patience.wait(saving, has_succeeded)
            if not saving.done():  # If it has failed, the history is simply not there.
                raise StoreError("the response is still being saved")
        working = self._loaders.submit(work)
        if not await patience.wait_or_cancel(working, has_succeeded):
            raise StoreError("the store failed or took too long")
        return working.result()


def _unavailable() -> Rejection:
    return rejection(503, "store_unavailable", "the gateway cannot read its store")


def _sweep(store: Store, interval: float, stopped: threading.Event) -> None:
    while not stopped.wait(interval):
        with suppress(StoreError):  # It is tried again, and requests report the store's faults.
            store.sweep()
