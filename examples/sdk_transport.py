"""Use Anthropic's SDK with a Chat server. Set OPENAI_BASE_URL and OPENAI_API_KEY."""

import os

import anthropic
import httpx2

import deltawire

upstream = deltawire.Upstream(os.environ["OPENAI_BASE_URL"], "chat", key_env="OPENAI_API_KEY")
http_client = httpx2.Client(transport=deltawire.Transport(upstream))

with (
    anthropic.Anthropic(api_key="unused", http_client=http_client) as client,
    client.messages.stream(
        model=os.environ.get("MODEL", "gpt-4.1-mini"),
        messages=[{"role": "user", "content": "What is the weather in Oslo?"}],
        max_tokens=200,
    ) as stream,
):
    for text in stream.text_stream:
        print(text, end="", flush=True)
print()
