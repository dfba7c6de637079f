"""How OpenAI and its imitators are addressed."""

from deltawire._model.protocol import Endpoint, Operation

EMBEDDINGS = Operation("POST", "/embeddings", usage_fields=("prompt_tokens",))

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
    """OpenAI's SDK adds no version, and imitators have roots such as /v1beta/openai."""
    return Endpoint(
        path,
        root=lambda base: base or "/v1",
        key_header=lambda key: {"authorization": f"Bearer {key}"},
        # Routers take Anthropic's too, for the Claude models behind them.
        feature_headers=("openai-beta", "anthropic-version", "anthropic-beta"),
        prompt_fields=prompt_fields,
        operations=operations,
        paths_without_output=_PATHS_WITHOUT_OUTPUT,
    )
