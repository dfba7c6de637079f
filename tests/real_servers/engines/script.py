"""The scripted model, which each server's stand-in for its engine asks what to say.

A test and a server are separate processes, so they talk through two files in $SCRIPT_DIR:

    say.json     {"replies": ["Hm.\\n</think>\\n\\nHello."], "failure": "error", "after": 3}
    seen.jsonl   a line for each prompt that the server rendered

A reply is the model's raw text. Each prompt takes the next one, and the last is repeated. With a
`failure`, the engine gives up once it has written `after` tokens. The failure `stop` is none: the
model just ends its turn there.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(os.environ["SCRIPT_DIR"])


class Turn(NamedTuple):
    tokens: list
    ending: str  # "stop", "length", or the name of a failure


def answer(prompt, tokenize, limit=None, has_grammar=False):
    """Note a prompt, and return the tokens of its reply with the reason why they end."""
    script = json.loads((FOLDER / "say.json").read_text())
    text, *later = script["replies"]
    if later:
        (FOLDER / "say.json").write_text(json.dumps(script | {"replies": later}))
    tokens = tokenize(_fitted(text, prompt))
    seen = {"prompt": prompt, "limit": limit, "has_grammar": has_grammar, "tokens": len(tokens)}
    with (FOLDER / "seen.jsonl").open("a") as file:
        file.write(json.dumps(seen) + "\n")
    if script.get("failure"):
        return Turn(tokens[: script["after"]], script["failure"])
    if limit is not None and limit <= len(tokens):
        return Turn(tokens[:limit], "length")
    return Turn(tokens, "stop")


def _fitted(text, prompt):
    """The text with reasoning if the template has opened a block for it, and else without."""
    thought, has_thought, rest = text.partition("</think>")
    if not prompt.rstrip().endswith("<think>"):
        return rest.lstrip("\n") if has_thought else thought
    return text if has_thought else f"Let me see.\n</think>\n\n{text}"
