"""How OpenAI and its imitators are addressed, and the list of models that Anthropic shares."""

from collections.abc import Mapping
from typing import Any

from deltawire._core import loads
from deltawire._model.protocol import Endpoint, ModelList, Operation


def read_model_list(body: bytes) -> list[str] | None:
    """Return the names in a server's list, or None if the body is no such list."""
    try:
        return [entry["id"] for entry in loads(body)["data"] if isinstance(entry["id"], str)]
    except (LookupError, TypeError, ValueError):
        return None


def write_model_list(names: list[str]) -> dict[str, Any]:
    """Return a list of these names, in one body that both vendors' SDKs can read."""
    for_openai = {"object": "model", "created": 0, "owned_by": "deltawire"}
    for_anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
    return {
        "object": "list",
        "data": [{"id": n, "display_name": n, **for_openai, **for_anthropic} for n in names],
        "has_more": False,
        "first_id": names[0] if names else None,
        "last_id": names[-1] if names else None,
    }


def _add_windows(listed: dict[str, Any], windows: Mapping[str, int | None]) -> None:
    """State each known window in vLLM's, OpenRouter's and Anthropic's word, as clients differ."""
    for entry in listed["data"]:
        if window := windows[entry["id"]]:
            entry |= dict.fromkeys(("max_model_len", "context_length", "max_input_tokens"), window)


MODEL_LIST = ModelList(read_model_list, write_model_list, add_windows=_add_windows)
EMBEDDINGS = Operation(
    "POST",
    "/embeddings",
    "Vectors, from a Chat or Responses upstream",
    usage_field="usage",
    count_fields=("prompt_tokens",),
)

# Routers take Anthropic's form of a cache breakpoint in OpenAI's protocols, so all three have both.
CACHE_FORMS = {"cache_field": ("cache_control", "prompt_cache_breakpoint")}

# The content of a file is left out, since it may be the results of a batch.
_PATHS_WITHOUT_OUTPUT = (
    ("GET", "/models"),
    ("GET", "/models/{model}"),
    ("POST", "/moderations"),
    ("POST", "/files"),
    ("GET", "/files"),
    ("GET", "/files/{id}"),
    ("DELETE", "/files/{id}"),
    ("POST", "/uploads"),
    ("POST", "/uploads/{id}/parts"),
    ("POST", "/uploads/{id}/complete"),
    ("POST", "/uploads/{id}/cancel"),
    ("DELETE", "/chat/completions/{id}"),
    ("POST", "/oauth/token"),
)


def openai_endpoint(
    path: str, *prompt_fields: str, operations: tuple[Operation, ...] = (EMBEDDINGS,)
) -> Endpoint:
    """Return the endpoint of one of OpenAI's protocols, whose replies are at `path`."""
    return Endpoint(
        path,
        # OpenAI's SDK adds no version, and imitators have roots such as /v1beta/openai.
        root=lambda base: base or "/v1",
        key_header=lambda key: {"authorization": f"Bearer {key}"},
        model_field="model",
        stream_field="stream",
        model_list=MODEL_LIST,
        # Routers take Anthropic's too, for the Claude models behind them.
        feature_headers=("openai-beta", "anthropic-version", "anthropic-beta"),
        prompt_fields=prompt_fields,
        json_text_fields=("arguments",),
        media_fields=("url", "image_url", "file_data", "data", "result"),
        argument_fields=("arguments", "input"),
        forms=CACHE_FORMS,
        operations=operations,
        paths_without_output=_PATHS_WITHOUT_OUTPUT,
    )
