"""Calling a user's `on_summary`. An async one is awaited, or refused where nothing can await it."""

from collections.abc import Callable
from inspect import isawaitable, iscoroutine, iscoroutinefunction

from deltawire._exchange.summary import Summary
from deltawire._model.misuse import misused

OnSummary = Callable[[Summary], object]

_CANNOT_AWAIT = (
    "on_summary is async, and a sync client or stream cannot await it: pass a plain function"
)


def check_callable(on_summary: OnSummary | None) -> None:
    """Raise TypeError unless this is a function or None."""
    if not (on_summary is None or callable(on_summary)):
        raise misused("on_summary", "a function", on_summary)


def refuse_async(on_summary: OnSummary | None) -> None:
    """Raise TypeError for an async function, before a blocking request is made."""
    if on_summary is None:
        return
    if iscoroutinefunction(on_summary) or iscoroutinefunction(type(on_summary).__call__):
        raise TypeError(_CANNOT_AWAIT)


def report(on_summary: OnSummary, summary: Summary) -> None:
    """Call the function from blocking code. Only its result shows that a lambda is async."""
    if _needs_awaiting(result := on_summary(summary)):
        if iscoroutine(result):
            result.close()
        raise TypeError(_CANNOT_AWAIT)


async def areport(on_summary: OnSummary, summary: Summary) -> None:
    """Call the function and await its result, even for a request that was cancelled."""
    result = on_summary(summary)
    if isawaitable(result) and _needs_awaiting(result):
        import anyio  # The blocking wrappers, which share this module, start faster without it.

        with anyio.CancelScope(shield=True):
            await result


def _needs_awaiting(result: object) -> bool:
    """A task or future runs by itself, and whoever returned one chose not to wait for it."""
    return isawaitable(result) and not hasattr(result, "add_done_callback")
