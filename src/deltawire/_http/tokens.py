"""Calling an upstream's key hook for a driver.

A hook may block, so it is called in a thread, and requests that need a token meanwhile share that
call. What an async hook returns is awaited on the caller's own loop, to which its client is tied.
"""

import asyncio
import logging
import os
import pkgutil
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from functools import partial
from inspect import isawaitable
from pathlib import Path
from time import monotonic, time
from typing import Any

import anyio

from deltawire._exchange.answers import Rejection, rejection
from deltawire._exchange.headers import Tokens
from deltawire._exchange.upstream import Upstream

# Runs an async function to its end, from the hook's thread.
RunCoroutine = Callable[[Callable[[], Coroutine[Any, Any, object]]], object]
HookCall = Future[str | Rejection]

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A child would never see the lock released if another thread held it during the fork.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def import_hook(name: str, folder: Path) -> Any:
    """Import and return what `module:function` names. The module is installed, or in `folder`."""
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise ValueError("expected module:function")
    # The folder comes last, so that no file in it can stand in for an installed module.
    if (place := str(folder.resolve())) not in sys.path:
        sys.path.append(place)
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        # The module's own error may quote a credential.
        missing = error.name if isinstance(error, ImportError) else None
        cause = type(error).__name__ + (f" for {missing}" if missing else "")
        raise ValueError(f"cannot import {name} ({cause})") from None


def fetch_token(tokens: Tokens, seconds: float) -> str | Rejection:
    """Return a token, or the error for the client if none came within that time."""
    if token := tokens.fresh(time()):
        return token
    call, left = _join(tokens, seconds, anyio.run)
    wait([call], left)
    return _outcome(tokens, call, seconds)


async def afetch_token(tokens: Tokens, seconds: float) -> str | Rejection:
    """`fetch_token` for asyncio and Trio."""
    if token := tokens.fresh(time()):
        return token
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        call, left = _join(tokens, seconds, partial(_on_loop, asyncio.get_running_loop(), seconds))
        await asyncio.wait([asyncio.wrap_future(call)], timeout=left)
    else:
        trio = sys.modules["trio"]
        run = partial(trio.from_thread.run, trio_token=trio.lowlevel.current_trio_token())
        call, left = _join(tokens, seconds, run)
        await anyio.to_thread.run_sync(wait, [call], left, abandon_on_cancel=True)
    return _outcome(tokens, call, seconds)


async def authorized(upstream: Upstream, seconds: float) -> Upstream:
    """Return the upstream with its token, for a request outside an exchange. Raises `Rejection`."""
    if upstream.tokens is None:
        return upstream
    if isinstance(token := await afetch_token(upstream.tokens, seconds), Rejection):
        raise token
    return upstream.with_token(token)


def _join(tokens: Tokens, seconds: float, run: RunCoroutine) -> tuple[HookCall, float]:
    """Return the hook's call in flight and the seconds it has left, starting one if need be.

    A call that is past its time is left behind, since a thread cannot be stopped.
    """
    with _lock:
        now = monotonic()
        call, due, process = tokens.call or (None, now, None)
        # A call that was inherited in a fork has no thread to finish it.
        if call is None or call.done() or due <= now or process != os.getpid():
            call, due = Future(), now + seconds
            tokens.call = call, due, os.getpid()
            call.set_running_or_notify_cancel()  # so that no one request can cancel it
            # A pool's threads would keep the process from ending while a hook is stuck.
            work = partial(_call, tokens, seconds, run)
            threading.Thread(target=lambda: call.set_result(work()), daemon=True).start()
    return call, due - now


def _call(tokens: Tokens, seconds: float, run: RunCoroutine) -> str | Rejection:
    """Call the hook, in its thread. Return the token or the error for the client."""
    try:
        issued: object = tokens.hook()
        if isawaitable(issued):
            issued = run(partial(_within, seconds, issued))
    except BaseException as error:
        # Only the class is named, since an identity library's message can hold a credential.
        return _failure(f"it raised {type(error).__name__}")
    try:
        return tokens.take(issued, time())
    except ValueError as error:
        return _failure(str(error))


async def _within(seconds: float, issued: Awaitable[object]) -> object:
    with anyio.fail_after(seconds):
        return await issued


def _on_loop(loop: asyncio.AbstractEventLoop, seconds: float, work: Any) -> object:
    return asyncio.run_coroutine_threadsafe(work(), loop).result(seconds)


def _outcome(tokens: Tokens, call: HookCall, seconds: float) -> str | Rejection:
    """Return a call's token. If it failed, return one that has yet to expire, or else the error."""
    found = call.result() if call.done() else _failure(f"it took more than {seconds:g} s")
    if isinstance(found, str):
        return found
    logging.getLogger("deltawire").warning("%s", found.error.message)
    # Each request gets a `Rejection` of its own, since it adds headers.
    return tokens.unexpired(time()) or Rejection(found.error)


def _failure(why: str) -> Rejection:
    return rejection(502, "token_unavailable", f"the upstream's key hook failed: {why}")
