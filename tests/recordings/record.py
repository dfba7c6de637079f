"""Record llama.cpp's replies beside this file. Usage: record.py http://127.0.0.1:8081"""

import sys
from pathlib import Path

import httpx

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
CITY = {"type": "string", "enum": ["Paris", "Oslo"]}
SCHEMA = {"type": "object", "properties": {"city": CITY}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "The weather.", "parameters": SCHEMA}

# The model is too small to call a tool unaided. The bias favours its tokens for "@", which opens a
# call in the template, and for the end of a turn. Messages takes no bias, so its call is prefilled.
FORCED = {"tool_choice": "required", "logit_bias": [[48, 50], [2, 100]]}
TOOLS = {
    "chat": {"tools": [{"type": "function", "function": FUNCTION}], **FORCED},
    "responses": {"tools": [{"type": "function", **FUNCTION}], **FORCED},
    "messages": {
        "tools": [{"name": "get_weather", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
    },
}
PREFILL = {"role": "assistant", "content": '@{"name": "get_'}
CASES = {
    "text": ("Hello!", 40),
    "tool-call": ("Weather in Paris?", 40),
    "token-limit": ("Tell me a long story.", 5),
}


def request(protocol, case, stream):
    question, limit = CASES[case]
    turns = [{"role": "user", "content": question}]
    if (protocol, case) == ("messages", "tool-call"):
        turns.append(PREFILL)
    body = {"model": "smol", "stream": stream, **(TOOLS[protocol] if case == "tool-call" else {})}
    if protocol == "responses":
        return body | {"input": turns, "max_output_tokens": limit}
    if protocol == "chat" and stream:
        body["stream_options"] = {"include_usage": True}
    return body | {"messages": turns, "max_tokens": limit}


def main(url):
    for protocol, path in PATHS.items():
        folder = Path(__file__).parent / protocol
        folder.mkdir(exist_ok=True)
        for case in CASES:
            for stream, name in ((True, f"{case}.sse"), (False, f"{case}-whole.json")):
                body = request(protocol, case, stream)
                response = httpx.post(f"{url}/v1{path}", json=body, timeout=120, trust_env=False)
                (folder / f"llamacpp-{name}").write_bytes(response.raise_for_status().content)


if __name__ == "__main__":
    main(sys.argv[1])
