"""The allowlist of tools."""

import os
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from inspect import getdoc
from typing import Any, Self, TypeVar

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.errors import misused
from deltawire._base.settings import POSITIVE, at_least, check, optional
from deltawire._core import ToolCall
from deltawire._http.blocking import finish
from deltawire._model.result import Result
from deltawire.stores import Store, StoreError, open_store
from deltawire.tools._ledger import Ledger
from deltawire.tools._outcome import Outcome
from deltawire.tools._run import Rules, Runner
from deltawire.tools._runtime import BLOCKING, CONCURRENT
from deltawire.tools._tool import KeyFunction, RegisteredTool
from deltawire.tools._turns import turns_of, whole_calls

Function = TypeVar("Function", bound=Callable[..., Any])


class Toolbox:
    """The functions that a model may call, and the rules under which they run.

    `store` is a SQLite path, a `redis://` URL or a `Store`. Tools with side effects need one.

    `authorize(call, context)` permits a call by returning True, and `redact(call, value)` returns
    what is stored and shown in place of a value. Either may be async, and has no time limit. A call
    whose arguments were edited, before the run or by `authorize`, is denied. If a replay is denied,
    the model is told that the call has already run, but not its result.

    A turn may have `max_calls` calls, of which `max_concurrency` read-only ones run together. A
    duplicate of a running call waits up to `wait` for its result. Times are in seconds.

    Two options give up the promise that an effect never repeats: a call runs again once its
    `retention` has passed, or once a store that `allow_volatile_store` let in has forgotten it.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store | None = None,
        *,
        authorize: Callable[[ToolCall, Any], Any] | None = None,
        redact: Callable[[ToolCall, Any], Any] | None = None,
        max_calls: int = 64,
        max_concurrency: int = 8,
        max_argument_bytes: int = 1 << 20,
        wait: float = 10.0,
        retention: float | None = None,
        allow_volatile_store: bool = False,
    ) -> None:
        check(
            at_least(1),
            max_calls=max_calls,
            max_concurrency=max_concurrency,
            max_argument_bytes=max_argument_bytes,
        )
        check(optional(POSITIVE), wait=wait or None, retention=retention)
        self._own_store = None
        if store is not None and not isinstance(store, Store):
            store = self._own_store = open_store(store)
        ledger = None if store is None else Ledger(store, retention, wait, allow_volatile_store)
        self._rules = Rules(
            {}, ledger, authorize, redact, max_calls, max_concurrency, max_argument_bytes, wait
        )

    @property
    def ledger(self) -> Ledger:
        """The record of calls with side effects, in which to list and resolve those in doubt."""
        if self._rules.ledger is None:
            raise ValueError("this toolbox has no store, and so no ledger")
        return self._rules.ledger

    def add(
        self,
        function: Function,
        schema: Json | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        timeout: float | None = 30.0,
        retries: int | None = None,
        key: KeyFunction | None = None,
        strict: bool = False,
    ) -> Function:
        """Allow a function, which is called with keyword arguments that satisfy `schema`.

        It is taken to have side effects unless `read_only`. `key(arguments, context)` gives a
        business key, under which the tool runs once in all scopes together. It is computed for
        denied calls too.

        `timeout` bounds each attempt. A sync tool runs on a worker thread with the caller's context
        variables, but `run` calls it directly if `timeout` is None. A read-only tool has one retry
        by default, after any exception but `ToolError`.

        A schema applies as a whole, with the formats of its draft (2020-12 by default), so a
        `date-time` needs its offset. A `pattern` is ECMA-262, and a `$ref` must point inside the
        schema. The model can set `context`, `idempotency_key`, a bound keyword or a parameter with
        a default only if the schema declares it.

        With no schema, the annotations give one, and the function gets arguments of those types.
        Hooks and `key` still see JSON. A parameter with a default is hidden from the model if its
        name starts with `_`. A type that no JSON can give, such as `type[X]`, is refused. The
        ledger knows such a call by its values, however the model spells them, so let pending
        retries end before you change a default. If a validator returns a new value each time, or
        an object that is no model or dataclass, the call is known by its JSON.

        `strict` closes each object of the schema, and asks the provider to enforce it. A bound or
        format that the provider lacks moves into the description, and is still checked here. For
        OpenAI, a property that has a default or may be null becomes required. What cannot be made
        strict, such as a `dict` of any names, raises ValueError here or in `definitions`. Gemini
        enforces schemas only if the request sets the mode `VALIDATED`.
        """
        if not callable(function):
            raise misused("a tool", "a function", function)
        named = function.func if isinstance(function, partial) else function
        name = getattr(named, "__name__", "") if name is None else name
        if name in self._rules.tools:
            raise ValueError(f"the toolbox already has a tool named {name}")
        if not read_only and self._rules.ledger is None:
            raise ValueError(
                f"{name} has side effects, which need a store: use Toolbox(store='calls.db'), "
                "or add it with read_only=True"
            )
        if retries and not read_only:
            raise ValueError(f"{name} has side effects, and only read-only tools are retried")
        if key and read_only:
            raise ValueError(f"{name} is read-only, and only tools with side effects have a key")
        retries = int(read_only) if retries is None else retries
        check(at_least(0), retries=retries)
        check(optional(POSITIVE), timeout=timeout)
        description = getdoc(named) if description is None else description
        self._rules.tools[name] = RegisteredTool(
            function, name, description, schema, read_only, timeout, retries, key, strict
        )
        if key:
            # The first call may be days away. If the store is down now, that call tries again.
            with suppress(StoreError):
                self.ledger._cancel_expiries()
        return function

    def definitions(self, protocol: ProtocolName) -> list[Json]:
        """The `tools` field of a request."""
        turns = turns_of(protocol)
        definitions = []
        for tool in self._rules.tools.values():
            described = {"description": tool.description} if tool.description else {}
            # Some servers refuse a schema that lacks either of these.
            schema = {"type": "object", "properties": {}} | deepcopy(tool.schema)
            definitions.append(turns.define({"name": tool.name, **described}, schema, tool.strict))
        return definitions

    def run(self, result: Result, *, scope: str, context: Any = None) -> list[Outcome]:
        """Give each completed call one outcome, in the model's order.

        `scope` names one caller's one model request, and stays the same when that is retried.
        If the turn is not whole, this raises a `StreamError` and runs nothing.
        """
        runner = Runner(self._rules, BLOCKING, scope, context)
        return finish(runner.run(whole_calls(result), result.protocol))

    async def arun(self, result: Result, *, scope: str, context: Any = None) -> list[Outcome]:
        """`run` for asyncio and Trio. If it is cancelled, a claimed call still finishes."""
        runner = Runner(self._rules, CONCURRENT, scope, context)
        return await runner.run(whole_calls(result), result.protocol)

    def close(self) -> None:
        """Close the store, if the toolbox opened it."""
        if self._own_store is not None:
            self._own_store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
