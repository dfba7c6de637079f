"""The places besides `model` in which a request can have a server run a model.

    {"model": "small", "fallbacks": [{"model": "large"}]}      Anthropic, and LiteLLM
    {"model": "small", "models": ["large"]}                    OpenRouter
    {"model": "small", "tools": [{"model": "large", ...}]}     a hosted tool, such as an advisor
    {"model": "small", "Model": "large"}                       Go's JSON, so Ollama, ignores case

Within one protocol these pass as they are, so a client's list of models must cover them too.
"""

from collections.abc import Iterator

from deltawire._base.enums import Json

_LISTS = ("models", "tools")


def other_models(body: Json) -> Iterator[str]:
    """Yield each name that the request gives in one of those places."""
    for field, value in body.items():
        folded = field.casefold()
        if folded == "model" and field != folded and isinstance(value, str):
            yield value
        elif isinstance(value, list) and (folded in _LISTS or folded.endswith("fallbacks")):
            for entry in value:
                name = entry.get("model") if isinstance(entry, dict) else entry
                if isinstance(name, str):
                    yield name
