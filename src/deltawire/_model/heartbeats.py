"""Frames that only keep a connection open. They are the same in every protocol."""

from typing import Any

HEARTBEATS = frozenset({"ping", "keepalive", "keep_alive", "keep-alive", "heartbeat"})
HEARTBEAT_FIELDS = frozenset({"type", "sequence_number", "obfuscation", "timestamp"})


def is_heartbeat(payload: dict[str, Any], event: str) -> bool:
    """Whether a frame is named as a heartbeat and has no field that a decoder could act on."""
    kind = payload.get("type", event)
    return not payload or (
        type(kind) is str and kind in HEARTBEATS and payload.keys() <= HEARTBEAT_FIELDS
    )
