"""Seeded conversations in any registered protocol, which grow, are edited, compacted and forked."""

import json
import random
from copy import deepcopy

from deltawire._base.losses import UNSUPPORTED_CODES
from deltawire._model.envelopes import Envelope
from deltawire._protocols import PROTOCOLS
from deltawire.requests import (
    Call,
    CallResult,
    Instruction,
    Media,
    Message,
    Reasoning,
    Request,
    Tool,
    write_request,
)

SCHEMA = {"type": "object", "title": "T", "properties": {"path": {"type": "string"}}}
NAMES = ("ls", "read", "grep", "write", "cp", "mv")
TOOLS = [Tool(name, "Acts.", SCHEMA, name == "grep") for name in NAMES]
PNG = "iVBORw0KGgoAAAANSUhEUg" + "A" * 2002
WORDS = ["the", "json", 'a "quote"', "back\\", "é漢😀", "[1, {", "}],", "\n", "4e-123", " "]


class Conversation:
    """One client's history. With `oddness`, that share of its turns does something unusual."""

    def __init__(self, protocol, target, seed, oddness):
        self.rng, self.protocol, self.target = random.Random(seed), protocol, target
        self.oddness, self.rules = oddness, PROTOCOLS[protocol].requests()
        self.field, self.ids = self.rules.turns.HISTORY_FIELD, ["call_0"]
        self.body = self._written([Instruction("Be brief."), Message("user", f"Task {seed}.")])
        self.entries = self.body[self.field]
        self.examples = list(self.rules.examples("deltawire.v1.AA", "deltawire.v1.BB").values())
        for _ in range(self.rng.randrange(3) if oddness else 0):
            self._retool()
        self.style = self.rng.choice(
            [{"separators": (",", ":"), "ensure_ascii": False}, {}, {"indent": 1}]
        )
        self.forks, self.marks = [], self.rng.randrange(3)
        for _ in range(9):
            self._grow()

    def next(self):
        """Return the next request's bytes."""
        rng, body = self.rng, self.body
        for _ in range(rng.randrange(1, 4)):
            self._grow()
        if self._is_odd():
            changes = self._edit, self._compact, self._fork, self._rewind
            rng.choice([*changes, self._reconfigure, self._retool])()
            body = self.body
        entries = self.entries.copy()
        if self._is_odd():
            entries += rng.choice(self.examples).get(self.field, [])[-2:]
            entries = [entry for entry in entries if isinstance(entry, dict)]
        for at in range(max(len(entries) - self.marks, 0), len(entries)):
            entries[at] = marked(entries[at])
        text = json.dumps(body | {self.field: entries}, **self.style)
        return text.encode(errors="backslashreplace")

    def _is_odd(self):
        return self.rng.random() < self.oddness

    def _text(self):
        return "".join(self.rng.choices(WORDS, k=self.rng.randrange(10, 50))) + "."

    def _written(self, items):
        request = Request("m", items, TOOLS, max_tokens=4096)
        options = {"allow": UNSUPPORTED_CODES, "profile": {"reasoning_replay": True}}
        return write_request(request, self.protocol, **options).body

    def _grow(self):
        rng, items = self.rng, [Message("user", "first")]
        if rng.random() < 0.3:
            state = dict(self.rules.example_state)
            envelope = rng.choice([None, Envelope(self.protocol, self.protocol, state)])
            items.append(Reasoning(self._text(), envelope))
        calls = [self._call() for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        if not calls or rng.random() < 0.5:
            items.append(Message("assistant", "Done." if rng.random() < 0.3 else self._text()))
        items += calls
        for call in calls:
            image = Media("image", data=PNG, media_type="image/png")
            content = [self._text(), image] if rng.random() < 0.1 else self._text()
            items.append(CallResult(call.id, content, rng.random() < 0.2))
        if not calls or rng.random() < 0.2:
            items.append(Message("user", "Go on." if rng.random() < 0.5 else self._text()))
        if rng.random() < 0.1:
            items.append(Instruction(self._text(), rng.choice(["system", "developer"])))
        added = self._written(items)[self.field][1:]
        self.entries += self._spoiled(added) if self._is_odd() else added

    def _call(self):
        rng = self.rng
        call_id = rng.choice(self.ids) if self._is_odd() else f"call_{rng.getrandbits(40):x}"
        self.ids.append(call_id)
        name = rng.choice(["gone", "web.fetch", "f"] if self._is_odd() else ["read", "write"])
        return Call(call_id, name, {"path": self._text(), "weight": rng.choice([1, 0.5, True])})

    def _spoiled(self, added):
        """Return a cycle that lacks an entry, is out of order, or has an example's features."""
        rng = self.rng
        example = rng.choice(self.examples).get(self.field)
        return rng.choice(
            [
                added[:-1],
                added[1:],
                rng.sample(added, len(added)),
                [*added, rng.choice(self.entries)],
                [*added[:-1], marked(added[-1])],
                [*added, *example] if isinstance(example, list) else added,
                [*added, *example] if isinstance(example, list) else added,
                [entry | {"content": ""} if "content" in entry else entry for entry in added],
                [entry | {"extra": rng.choice([1, "\ud83d", 1 << 70])} for entry in added],
            ]
        )

    def _edit(self):
        at = self.rng.randrange(len(self.entries))
        self.entries[at] = json.loads(json.dumps(self.entries[at]).replace("the", "THE"))

    def _compact(self):
        del self.entries[2 : self.rng.randrange(len(self.entries))]

    def _rewind(self):
        del self.entries[-self.rng.randrange(1, 8) :]
        self._grow()

    def _fork(self):
        self.forks.append(self.entries.copy())
        self.entries = self.rng.choice(self.forks).copy()

    def _retool(self):
        """Add an example's tools with its choice among them, or mark a tool as a breakpoint."""
        field = self.rules.turns.TOOLS_FIELD
        example = self.rng.choice([each for each in self.examples if field in each])
        tools, at = [*self.body.get(field, ())], self.rng.randrange(7)
        marks = [tool | {"cache_control": {"type": "ephemeral"}} for tool in tools[at : at + 1]]
        tools[at : at + 1] = marks if self.rng.random() < 0.3 else example[field]
        self.body = self.body | example | {field: tools}

    def _reconfigure(self):
        example = self.rng.choice(self.examples)
        dropped = self.rng.choice(["tools", "system", "instructions", "tool_choice", None])
        self.body = {key: value for key, value in (self.body | example).items() if key != dropped}


def marked(entry):
    """Return an entry with a cache breakpoint on its last part, where it has parts."""
    entry = deepcopy(entry)
    if isinstance(content := entry.get("content"), list) and content:
        content[-1]["cache_control"] = {"type": "ephemeral"}
    return entry
