"""The list of models, in one body that both vendors' SDKs read."""

from typing import Any

from deltawire._core import loads


def read_model_list(body: bytes) -> list[str] | None:
    """The names in a server's list, or None if the body is no such list."""
    try:
        return [entry["id"] for entry in loads(body)["data"] if isinstance(entry["id"], str)]
    except (LookupError, TypeError, ValueError):
        return None


def write_model_list(names: list[str]) -> dict[str, Any]:
    """The body that lists these names."""
    for_openai = {"object": "model", "created": 0, "owned_by": "deltawire"}
    for_anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
    return {
        "object": "list",
        "data": [{"id": n, "display_name": n, **for_openai, **for_anthropic} for n in names],
        "has_more": False,
        "first_id": names[0] if names else None,
        "last_id": names[-1] if names else None,
    }
