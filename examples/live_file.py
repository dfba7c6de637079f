"""Show a file while the model writes it. Set OPENAI_API_KEY, and OPENAI_BASE_URL if need be."""

import os
import sys

import httpx

import deltawire

base_url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
parameters = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}
body = {
    "model": os.environ.get("MODEL", "gpt-4.1-mini"),
    "messages": [{"role": "user", "content": "Write hello.py, which prints a greeting."}],
    "tools": [{"type": "function", "function": {"name": "write_file", "parameters": parameters}}],
    "stream": True,
}


def show(text: str) -> None:
    """Print a model's text, escaping what a terminal would obey."""
    safe = (c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
    print("".join(safe), end="", flush=True)


with httpx.Client(base_url=base_url, headers=headers, timeout=300) as client:
    request = client.stream("POST", "chat/completions", json=body)
    try:
        with deltawire.stream(request, fields=True) as events:
            for event in events:
                match event:
                    case deltawire.FieldCompleted(path=("path",), value=path):
                        show(f"--- {path}\n")
                    case deltawire.FieldDelta(path=("content",), text=text):
                        show(text)
                    case deltawire.FieldsDropped():
                        show("\n--- withdrawn\n")
    except deltawire.StreamError as error:
        show(f"{error}\n")
        sys.exit(1)

# Fields are only for display. What may be written is in the result.
for call in events.result.tool_calls:
    show(f"--- ready to run {call.name}\n")
