"""The pieces from which each protocol builds its examples for the capability matrix."""

from typing import Any

from deltawire._base.enums import Json

PNG, PDF = "iVBORw0KGgo=", "JVBERi0xLjQK"
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG}", f"data:application/pdf;base64,{PDF}"
LINK = "https://example.com/a.pdf"
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string"}},
    "required": ["a"],
    "additionalProperties": False,
}
FORMAT = {"name": "answer", "schema": SCHEMA, "strict": True}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def said(role: str, content: Any, **fields: Any) -> Json:
    """A message."""
    return {"role": role, "content": content, **fields}


USER = said("user", "a")


def openai_examples(key: str, tool: Json) -> dict[str, Json]:
    """Those that Chat Completions and Responses spell alike. `key` holds the history."""
    return {
        "system_prompt": {key: [said("system", "a"), USER]},
        "later_system_message": {key: [USER, said("system", "a")]},
        "developer_message": {key: [said("developer", "a"), USER]},
        "function_tool": {"tools": [tool]},
        "serial_calls": {"tools": [tool], "parallel_tool_calls": False},
        "temperature": {"temperature": 0.5},
        "user_id": {"safety_identifier": "u"},
        "metadata": {"metadata": {"a": "b"}},
    }
