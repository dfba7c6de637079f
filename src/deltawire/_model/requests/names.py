"""Call ids and tool names that the target takes, and the way back to the client's own.

A Responses client may define the tool `fetch` in the namespace `web`. Other protocols have no
namespaces, so it goes upstream as `web__fetch`, and the model's call to that must come back as
`fetch` in `web`. A name that is too long or has other characters gets a hash at its end.

`Names` records this while a request is written, and `Calls` reads it while the reply is translated.
The hashes are not random, so each request of a conversation gets the same names.
"""

import re
from collections.abc import Callable, Collection, Container
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from deltawire._model.requests.neutral import Tool

_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
_LETTERED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}").fullmatch
_NOT_WORD = re.compile(r"[^A-Za-z0-9_-]").sub
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
# The namespace in which OpenAI's models see plain functions, so it may be left out.
_DEFAULT_NAMESPACE = "functions"
# While a cache converts a request without some of its tools, this has those that keep their names.
SPARED_TOOLS: ContextVar[Collection[str]] = ContextVar("SPARED_TOOLS", default=())


def substitute(original: str, stem: str, length: int, taken: Container[str], salt: int) -> str:
    """`stem`, filled up to `length` with a hash of `original`, and not among `taken`.

    `salt` must grow with `taken`: many copies of one id then cost two hashes each.
    """
    import hashlib  # It loads OpenSSL, which most conversions can do without.

    attempt = 0
    while True:
        seed = f"{attempt}:{original}".encode(errors="surrogatepass")
        digest = hashlib.blake2s(seed).digest() * (length // 32 + 1)
        candidate = stem + "".join([_DIGITS[byte % 62] for byte in digest[: length - len(stem)]])
        if candidate not in taken:
            return candidate
        attempt = max(attempt, salt) + 1


@dataclass(slots=True, repr=False)
class RepeatedTools:
    """The list of tools that a cache puts in each request of a conversation. It never changes."""

    definitions: list[Any]
    echo: bytes | None = None  # their JSON as a reply restates them, once one has


@dataclass(slots=True)
class Names:
    """What one conversion renamed, and every call id that its history holds."""

    tools: dict[str, Tool] = field(default_factory=dict)  # by the upstream's name
    upstream_names: dict[tuple[str | None, str], str] = field(default_factory=dict)
    unchanged: set[str] = field(default_factory=set)
    wraps_freeform: bool = False
    upstream_ids: set[str] = field(default_factory=set)
    client_ids: dict[str, str] = field(default_factory=dict)  # only for ids that were mapped
    # For each undefined tool, what spells the path of the call that named it. Few callers need it.
    first_calls: list[Callable[[], str]] = field(default_factory=list, compare=False)
    needs_letter: bool = False  # whether a name must begin with a letter or an underscore
    repeated_tools: RepeatedTools | None = field(default=None, compare=False, repr=False)
    # The upstream's ids for the calls that a cache left out. Joining them would cost each turn.
    settled_ids: tuple[frozenset[str], ...] = ()

    def with_ids(self, upstream_ids: set[str], client_ids: dict[str, str]) -> "Names":
        """Return these names of tools with other call ids."""
        return Names(
            self.tools,
            self.upstream_names,
            self.unchanged,
            self.wraps_freeform,
            upstream_ids,
            client_ids,
            self.first_calls,
            self.needs_letter,
            self.repeated_tools,
        )

    def changes_calls(self) -> bool:
        """Whether a call of some tool has another name or form for the client than upstream."""
        return any(
            tool.name != name
            or tool.namespace
            or tool.call_item
            or (tool.freeform and self.wraps_freeform)
            for name, tool in self.tools.items()
        )

    def define(self, tools: list[Tool]) -> None:
        """Name every tool. Those that need no change come first, so that they keep theirs."""
        others, is_valid = [], _LETTERED_NAME if self.needs_letter else _VALID_NAME
        self.unchanged.update(SPARED_TOOLS.get())
        for tool in tools:
            if tool.namespace is None and is_valid(tool.name):
                self.unchanged.add(tool.name)
                self.tools[tool.name] = tool
                self.upstream_names[None, tool.name] = tool.name
            else:
                others.append(tool)
        for tool in others:
            self._add(tool)

    def upstream_name(self, name: str, namespace: str | None = None, freeform: bool = False) -> str:
        """The name for a call or choice, whether or not its tool is still defined."""
        known = self.upstream_names
        found = known.get((namespace, name))
        # Responses gives a deferred function its own name as a namespace.
        if found is None and namespace in (None, name, _DEFAULT_NAMESPACE):
            found = known.get((None, name)) or known.get((_DEFAULT_NAMESPACE, name))
        return found or self._add(Tool(name, namespace=namespace, freeform=freeform))

    def _add(self, tool: Tool) -> str:
        """Choose a free and valid upstream name for a tool, record it and return it."""
        name = tool.name
        if tool.namespace and (tool.namespace != _DEFAULT_NAMESPACE or name in self.tools):
            name = f"{tool.namespace[:64]}__{name}"
        if self.needs_letter and not _LETTERED_NAME(name[:1]):
            name = f"_{name}"
        if name in self.tools or not _VALID_NAME(name):
            stem = _NOT_WORD("_", name[:55]) + "_"
            name = substitute(name, stem, len(stem) + 8, self.tools, len(self.tools))
        self.tools[name] = tool
        self.upstream_names[tool.namespace, tool.name] = name
        return name


class Calls:
    """Gives the calls of one reply the ids and names that the client knows."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._used = names.upstream_ids.union(names.client_ids.values())
        self._settled = names.settled_ids

    @property
    def _repeated_tools(self) -> RepeatedTools | None:
        return self._names.repeated_tools

    def client_id(self, upstream_id: str) -> str:
        """The id to show the client for a call: the upstream's, or a hash if that is empty or used.

        Clients drop or confuse calls whose id they have already seen.
        """
        issued = upstream_id
        if not issued or issued in self._used or any(issued in ids for ids in self._settled):
            self._used.update(*self._settled)
            self._settled = ()
            issued = substitute(upstream_id, "call_", 29, self._used, len(self._used))
        self._used.add(issued)
        return issued

    def client_tool(self, upstream_name: str) -> tuple[str, str | None, bool]:
        """The client's name and namespace, and whether the input is wrapped as `input`."""
        tool = self._names.tools.get(upstream_name)
        if tool is None:
            return upstream_name, None, False
        return tool.name, tool.namespace, tool.freeform and self._names.wraps_freeform

    def client_item(self, upstream_name: str) -> str | None:
        """The item type that the client expects in place of a function call, if any."""
        tool = self._names.tools.get(upstream_name)
        return tool.call_item if tool else None
