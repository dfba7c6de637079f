"""Finding the HTTP clients of an SDK or a framework that would send past a `Transport`.

httpx gives a client a second transport for `proxy` and `mounts`, and a framework makes a client of
its own where it was given none. A trial request would find these only by leaking. So this looks at
what the objects hold, by type and under whatever name, and accepts a client only if the transport
in question is the only one that it has.
"""

from collections import deque
from collections.abc import Iterator
from types import ModuleType

from deltawire._base.errors import ConfigError
from deltawire._http.connections import is_transport

# Enough for an agent, its model, that model's provider, its SDK and the SDK's HTTP client.
_MAX_DEPTH = 6
_BYPASSES = (
    "this {kind} can send past the Transport: "
    "make it with transport= and without proxy or mounts, and give the proxy to the Transport"
)


def check_clients(owner: object, transport: object) -> None:
    """Raise `ConfigError` unless `owner` is or holds HTTP clients, which all use `transport`."""
    clients = list(_http_clients(owner))
    if not clients:
        problem = "it holds no httpx client: pass the SDK's client, or the HTTP client itself"
        raise ConfigError(type(owner).__name__, problem)
    for path, client in clients:
        if not _sends_only_through(client, transport, _MAX_DEPTH):
            raise ConfigError(path, _BYPASSES.format(kind=type(client).__name__))


def _http_clients(owner: object) -> Iterator[tuple[str, object]]:
    """Yield each HTTP client within reach, with the shortest path of attributes to it."""
    waiting, seen = deque([(type(owner).__name__, owner, 0)]), {id(owner)}
    while waiting:
        path, value, depth = waiting.popleft()
        if _is_http_client(value):
            yield path, value
        elif depth < _MAX_DEPTH and not is_transport(value):
            for step, member in _members_to_search(value):
                if id(member) not in seen:
                    seen.add(id(member))
                    waiting.append((path + step, member, depth + 1))


def _members_to_search(value: object) -> list[tuple[str, object]]:
    """Return an object's members, or of an SDK's client only the HTTP client for its requests.

    Deeper inside an SDK there may be another, with which it only fetches its credentials.
    """
    members = _members(value)
    own = [(step, member) for step, member in members if _is_http_client(member)]
    return own if own and hasattr(type(value), "base_url") else members


def _sends_only_through(sender: object, transport: object, depth: int) -> bool:
    """Return whether a client, or a transport that wraps others, ends in `transport` alone."""
    if sender is transport or not depth:
        return sender is transport
    held = [member for _, member in _members(sender)]
    held += [item for member in held if isinstance(member, dict) for item in member.values()]
    inner = [member for member in held if is_transport(member)]
    return bool(inner) and all(_sends_only_through(each, transport, depth - 1) for each in inner)


def _is_http_client(value: object) -> bool:
    return any(
        kind.__name__ in ("Client", "AsyncClient")
        and kind.__module__.partition(".")[0] in ("httpx", "httpx2")
        for kind in type(value).__mro__
    )


def _members(value: object) -> list[tuple[str, object]]:
    """Return what an object holds, without running any property. Keys may be secrets."""
    kind = type(value)
    if issubclass(kind, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [("[...]", item) for item in list(items)]  # type: ignore[call-overload]
    if issubclass(kind, type | ModuleType) or not kind.__dictoffset__:
        return []
    return [(f".{name}", member) for name, member in list(vars(value).items())]
