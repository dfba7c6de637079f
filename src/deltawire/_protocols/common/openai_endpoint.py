"""How OpenAI and its imitators are addressed."""

from deltawire._model.protocol import Endpoint, Operation

EMBEDDINGS = Operation("POST", "/embeddings", usage_fields=("prompt_tokens",))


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
    )
