"""Print an answer as it arrives over httpx. Set OPENAI_API_KEY, and OPENAI_BASE_URL if need be."""

import os
import sys

import httpx

import deltawire

base_url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
body = {
    "model": os.environ.get("MODEL", "gpt-4.1-mini"),
    "messages": [{"role": "user", "content": "What is the weather in Oslo?"}],
    "stream": True,
}

with httpx.Client(base_url=base_url, headers=headers, timeout=300) as client:
    try:
        with deltawire.stream(client.stream("POST", "chat/completions", json=body)) as events:
            for event in events:
                match event:
                    case deltawire.TextDelta(text=text):
                        print(text, end="", flush=True)
                    case deltawire.ToolCallCompleted(name=name, arguments=arguments):
                        print(f"\n{name}({arguments})", end="")
    except deltawire.StreamError as error:
        sys.exit(f"\n{error}")
print(f"\nstop reason: {events.result.stop_reason}")
