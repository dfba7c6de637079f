"""The two ways of waiting, so that the logic of running tools is written once, as coroutines.

`Toolbox.run` must block, and `Toolbox.arun` must work under asyncio and Trio. So that logic never
sleeps, calls a tool or uses the store by itself. It awaits a method of a runtime:

- `Concurrent` really suspends, through anyio.
- `Blocking` has the same coroutines, but each does its work on the spot and never suspends.
  `finish` can therefore run the logic to its end with one `send`, and with no event loop.

Under either, a sync tool with a timeout runs in a thread. A thread cannot be stopped, so the
timeout ends only the wait, and `Overdue` hands over the job that is still going on.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from math import inf
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

from deltawire._http.blocking import finish

T = TypeVar("T")
Worker = Callable[[], Coroutine[Any, Any, None]]
# Takes a function to call with each thing that it has to report.
Producer = Callable[[Callable[[T], None]], Coroutine[Any, Any, object]]

MAX_IDLE_THREADS = 16


class Job:
    """One call of a function, which keeps its value or exception for another thread."""

    __slots__ = ("context", "done", "error", "function", "running", "value")

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.context = copy_context()
        self.error: BaseException | None = None
        self.running = False
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        self.running = True
        try:
            self.value = self.context.run(self.function)
        except BaseException as error:
            self.error = error
        self.running = False

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Overdue(Exception):
    """A call passed its time limit. A coroutine was cancelled, but a thread's `job` goes on."""

    def __init__(self, job: Job | None = None) -> None:
        self.job = job


class Background:
    """Runs blocking work in daemon threads, and async tools on one event loop.

    A ThreadPoolExecutor will not do, since a stuck tool in one keeps the process from exiting.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[SimpleQueue[Job]] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def start(self, function: Callable[[], Any]) -> Job:
        job = Job(function)
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(None, self._work, "deltawire-tool", (inbox,), daemon=True).start()
        inbox.put(job)
        return job

    def wait_for(self, awaitable: Awaitable[T], timeout: float | None) -> T:
        """Await on one lasting event loop, so that a tool can keep a client between calls."""

        async def awaited() -> T:
            return await awaitable

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self.start(partial(_serve, self._loop))
        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            if not wait([future], timeout).done:
                raise Overdue
            return future.result()
        finally:
            future.cancel()

    def _work(self, inbox: SimpleQueue[Job]) -> None:
        stays = True
        while stays:
            job = inbox.get()
            job.run()
            if stays := len(self._idle) < MAX_IDLE_THREADS:
                self._idle.append(inbox)
            job.done.release()
            del job


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that exits stops the loop. Its caller gets that exception through the future.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


_tasks: set[asyncio.Task[Any]] = set()  # asyncio itself holds tasks only weakly
_background = Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.reset)


def finish_each(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Yield the items of an async generator that waits only through `Blocking`."""
    try:
        with suppress(StopAsyncIteration):
            while True:
                yield finish(anext(items))
    finally:
        finish(items.aclose())


class Blocking:
    """The runtime that waits in the calling thread. None of its coroutines ever suspends."""

    async def call(self, function: Callable[[], Any], timeout: float | None, is_async: bool) -> Any:
        """Call the user's function, and await what it returns if that can be awaited."""
        if is_async or timeout is None:
            value = function()
        else:
            job = _background.start(function)
            if not job.done.acquire(True, timeout):
                raise Overdue(job)
            value = job.result()
        return _background.wait_for(value, timeout) if isawaitable(value) else value

    async def use_store(self, function: Callable[..., T], *arguments: object) -> T:
        return function(*arguments)

    def shield(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Awaitable[T]:
        """Finish the work even if the caller is cancelled meanwhile."""
        return work()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def in_parallel(self, worker: Worker, count: int) -> None:
        """Run `count` copies of a worker at once, and wait for all of them."""
        jobs = [_background.start(lambda: finish(worker())) for _ in range(count - 1)]
        await worker()
        for job in jobs:
            job.done.acquire()
            job.result()

    async def watch(self, work: Producer[T]) -> AsyncGenerator[T, None]:
        """Yield what the work reports, while it goes on."""
        reports: SimpleQueue[T | None] = SimpleQueue()

        def run() -> None:
            try:
                finish(work(reports.put))
            finally:
                reports.put(None)

        job = _background.start(run)
        while (report := reports.get()) is not None:
            yield report
        job.done.acquire()
        job.result()


class Concurrent:
    """The runtime for asyncio and Trio. Its methods mean what those of `Blocking` do."""

    async def call(self, function: Callable[[], Any], timeout: float | None, is_async: bool) -> Any:
        job = None
        with anyio.move_on_after(timeout):
            if is_async:
                value = function()
            else:
                job = Job(function)
                # A limiter of its own, or waiting for a free thread would use up the call's time.
                limiter = anyio.CapacityLimiter(1)
                await anyio.to_thread.run_sync(job.run, abandon_on_cancel=True, limiter=limiter)
                value = job.result()
            return await value if isawaitable(value) else value
        raise Overdue(job)

    async def use_store(self, function: Callable[..., T], *arguments: object) -> T:
        return await anyio.to_thread.run_sync(function, *arguments)

    async def shield(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        await anyio.lowlevel.checkpoint()
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            # A cancel scope is no shield against `Task.cancel`, so the work gets its own task.
            return await asyncio.shield(_task(work()))
        with anyio.CancelScope(shield=True):
            value = await work()
        return value

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def in_parallel(self, worker: Worker, count: int) -> None:
        async with anyio.create_task_group() as group:
            for _ in range(count):
                group.start_soon(worker)

    async def watch(self, work: Producer[T]) -> AsyncGenerator[T, None]:
        sender, reports = anyio.create_memory_object_stream[T](inf)
        scope, errors = anyio.CancelScope(), list[BaseException]()

        async def run() -> None:
            with sender:
                try:
                    with scope:
                        await work(sender.send_nowait)
                except BaseException as error:
                    errors.append(error)

        # A generator must not yield inside a task group, so the task stands outside of any.
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            _task(run())
        else:
            sys.modules["trio"].lowlevel.spawn_system_task(run, context=copy_context())
        with reports:
            try:
                async for report in reports:
                    yield report
            finally:
                scope.cancel()
                with anyio.CancelScope(shield=True):
                    async for _ in reports:
                        pass
        if errors:
            raise errors[0]


def _task(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


Runtime = Blocking | Concurrent
BLOCKING, CONCURRENT = Blocking(), Concurrent()
