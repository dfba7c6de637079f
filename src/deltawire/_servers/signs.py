"""How a server shows what it is, and how many tokens its models' windows hold.

Most of it stands in the list of models, though each server has its own word for the window:

    {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 32768}]}

Ollama and llama.cpp tell more at paths of their own, beside `/v1`. Both also state the length on
which a model was trained. That is never taken for the window, since they mostly run with far less.
No request here makes a model read or write a token.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from deltawire._base.enums import Json, ProtocolName
from deltawire._core import as_object, loads

# It is given a path beside `/v1` and a body to post, or None for a GET. It returns the object that
# the server answered, which is empty after any failure.
AskServer = Callable[[str, Json | None], Awaitable[Json]]

OLLAMA_PORT = 11434
ASK_SECONDS = 5.0
LOAD_SECONDS = 120.0

_LOAD_PATH = "/api/generate"
_OWNERS = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
_WINDOW_FIELDS = (
    "max_model_len",  # vLLM and SGLang
    "context_length",  # OpenRouter
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "max_input_tokens",  # Anthropic
    "inputTokenLimit",  # Google
)
# OpenAI's newer models refuse tools beside a reasoning effort in Chat. Every other server works
# best in Chat. The open engines add their other two protocols as layers over it, and those drop
# tools and misreport endings (run with vLLM 0.33, SGLang 0.5.23 and Ollama 0.24).
_BEST_PROTOCOLS: dict[str, ProtocolName] = {
    "openai": "responses",
    "azure": "responses",
    "anthropic": "messages",
}


def best_protocol(server: str, url_path: str) -> ProtocolName:
    """Return the protocol that works best on the server of a built-in profile."""
    # Vendors that imitate Anthropic give that API a root of this name.
    if "anthropic" in url_path.split("/"):
        return "messages"
    # Google's Chat endpoint is a layer over its own API, under a root of this name.
    if server == "gemini" and "openai" not in url_path.split("/"):
        return "gemini"
    return _BEST_PROTOCOLS.get(server, "chat")


def seconds_for(path: str) -> float:
    """Return how long a server may take to answer at one of its own paths."""
    return LOAD_SECONDS if path == _LOAD_PATH else ASK_SECONDS


def listed_windows(listing: bytes) -> dict[str, int]:
    """Return the window of each model for which a list of models states one."""
    windows: dict[str, int] = {}
    for entry in _entries(listing):
        stated = [*map(entry.get, _WINDOW_FIELDS), as_object(entry.get("meta")).get("n_ctx")]
        # vLLM lists an adapter with no window, after the model that it calls its parent.
        if window := _first_window(*stated, windows.get(str(entry.get("parent")))):
            name = entry.get("id") or str(entry.get("name")).removeprefix("models/")
            windows[str(name)] = window
    return windows


async def identify(listing: bytes, ask: AskServer) -> str | None:
    """Return the name of the built-in profile for the engine that gave a list of models."""
    # A proxy's list may mix several owners, and then no one profile is right.
    owners = {str(entry.get("owned_by")) for entry in _entries(listing)}
    if len(owners) == 1 and (server := _OWNERS.get(owners.pop())):
        return server
    # Ollama gives each model's publisher as its owner. SGLang imitates its other paths.
    version = (await ask("/api/version", None)).get("version")
    return "ollama" if isinstance(version, str) else None


async def running_window(server: str | None, model: str, ask: AskServer) -> int | None:
    """Return the window of a model whose entry in the list states none, if the server tells it."""
    if server == "llama.cpp":
        settings = as_object((await ask("/props", None)).get("default_generation_settings"))
        return _first_window(settings.get("n_ctx"))
    if server != "ollama":
        return None
    if window := await _loaded_window(model, ask) or await _modelfile_window(model, ask):
        return window
    # Ollama chooses the window as it loads a model, and a request with no prompt only loads it.
    await ask(_LOAD_PATH, {"model": model})
    return await _loaded_window(model, ask)


async def ignores_images(server: str | None, model: str, ask: AskServer) -> bool:
    """Return whether a server would take an image for a model that cannot see it.

    The other engines reject such a request, and a correction then mends it.
    """
    if server != "ollama":
        return False
    abilities = (await ask("/api/show", {"model": model})).get("capabilities")
    return isinstance(abilities, list) and "vision" not in abilities


async def _loaded_window(model: str, ask: AskServer) -> int | None:
    """Return the window with which Ollama now runs a model, if it has loaded it."""
    loaded = _objects((await ask("/api/ps", None)).get("models"))
    names = (model, f"{model}:latest")
    return _first_window(*(m.get("context_length") for m in loaded if m.get("name") in names))


async def _modelfile_window(model: str, ask: AskServer) -> int | None:
    """Return the window that a model's Modelfile sets. Ollama lowers it to the trained length."""
    shown = await ask("/api/show", {"model": model})
    found = re.search(r"^num_ctx\s+([0-9]{1,9})\s*$", str(shown.get("parameters")), re.MULTILINE)
    if not found:
        return None
    info = as_object(shown.get("model_info"))
    trained = _first_window(info.get(f"{info.get('general.architecture')}.context_length"))
    return min(int(found[1]), trained or int(found[1])) or None


def _entries(listing: bytes) -> list[Json]:
    try:
        listed = as_object(loads(listing))
        return _objects(listed.get("data", listed.get("models")))
    except ValueError:
        return []


def _objects(values: Any) -> list[Json]:
    return [as_object(value) for value in values] if isinstance(values, list) else []


def _first_window(*values: Any) -> int | None:
    return next((value for value in values if type(value) is int and 0 < value < 1 << 40), None)
