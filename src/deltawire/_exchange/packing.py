"""Keeping a large request in little room once its reply has begun.

An agent's request can take megabytes as Python objects, and a gateway holds one for each open
stream. When the client has had its first byte, no other attempt can follow, and the prompt can go.
The writer of the reply still needs some settings until the end: Responses, for one, restates the
tools in its last event. Those are kept as JSON, compressed if large, and parsed again when read.
"""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from deltawire._core import dumps, loads
from deltawire._model.requests.names import Names

# A smaller request is kept as it is, since packing would cost more than it frees.
MAX_KEPT_BYTES = 1 << 14
_MAX_PLAIN_BYTES = 1 << 10
_MAX_UNCOMPRESSED_BYTES = 48 << 10
_MAX_FIELDS = 256
# Packing runs on the event loop, where more than this would hold up other streams.
_MAX_PACKED_BYTES = 4 << 20


def shed_definitions(names: Names) -> None:
    """Drop the tools' definitions. A reply needs only the names and kinds of those that changed."""
    if names.repeated_tools:
        return  # The cache holds them anyway.
    names.tools = {
        name: replace(tool, description=None, schema=None, grammar=None)
        for name, tool in names.tools.items()
        if name != tool.name or tool.namespace or tool.freeform or tool.call_item
    }
    names.upstream_names, names.unchanged = {}, set()


class _Packed(NamedTuple):
    data: bytes
    is_compressed: bool


class PackedRequest(dict[str, Any]):
    """A copy of the client's body for the writer of its reply. Reading a field unpacks it."""

    __slots__ = ()

    def pack(self, unneeded: Iterable[str], shared: object = None) -> None:
        """Remove the `unneeded` fields, and turn each large one that is left into JSON.

        The value `shared` is left as it is, since something else keeps it alive.
        """
        for name in unneeded:
            self.pop(name, None)
        if len(self) > _MAX_FIELDS:
            return  # No real request has so many, and going through them would hold up others.
        for name, value in super().items():
            if value is shared:
                continue
            is_text = isinstance(value, str) and len(value) <= _MAX_PACKED_BYTES
            if (is_text or isinstance(value, dict | list)) and (
                len(data := dumps(value)) > _MAX_PLAIN_BYTES
            ):
                is_large = _MAX_UNCOMPRESSED_BYTES < len(data) <= _MAX_PACKED_BYTES
                # The copy leaves behind the spare room of the serializer's buffer.
                kept = zlib.compress(data, 1) if is_large else bytes(memoryview(data))
                self[name] = _Packed(kept, is_large)

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if type(value) is not _Packed:
            return value
        return loads(zlib.decompress(value.data) if value.is_compressed else value.data)

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (this is `get`)

    def items(self) -> Any:
        return [(name, self[name]) for name in self]
