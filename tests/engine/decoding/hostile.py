"""Calls all that the compiled core exposes with wrong arguments. Only a crash is a failure."""

import copy
import gc
import pickle
import random
import sys
from contextlib import suppress
from functools import partial

import deltawire
from deltawire import _core
from tests.support import chunk, sse

TYPES = [v for v in vars(_core).values() if isinstance(v, type) and v.__module__ == _core.__name__]
FUNCTIONS = [v for v in vars(_core).values() if type(v) is type(len)]
DUNDERS = ("__init__", "__eq__", "__repr__", "__hash__", "__reduce__")
TEXTS = ["", " ", "{}", '{"a":', '{"a":1}', "1}", "é🙂", "\ud83d", "\ude00", "text", "completed"]
TEXTS += ['["a', '",[', "]", "\\ud8", "3d\\", "-1e", "tr"]
FRAME = sse(chunk({"content": "a"}))


class Text(str):
    __slots__ = ()


class Reentrant:
    """Runs another random call from inside whichever one looks at it."""

    def __init__(self, step):
        self.step = step

    def __call__(self, *args):
        return self.step()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return None if name == "protocol" else self

    def __eq__(self, other):
        return bool(self.step())

    def __hash__(self):
        self.step()
        return 0

    def __index__(self):
        self.step()
        return 0


class Round:
    def __init__(self, rng, called):
        self.rng, self.called, self.depth = rng, called, 0
        stream, output = _core.Assembler(None, rng.random() < 0.8), _core.Output()
        calls = [stream.open_call(0, free_form) for free_form in (False, False, True)]
        for call in calls[rng.randrange(2) :]:
            stream.identify(call, "c", "f")
        self.stream, self.parts = stream, [*calls, stream.open(deltawire.PartKind.TEXT, "text")]
        self.json, self.views = _core.PartialJSON(), _core.FieldViews(None)
        self.objects = [
            *(self.json, self.views, deltawire.Decoder(fields=True)),
            *self.parts,
            *(
                stream,
                output,
                _core.DeltaTemplate(output, b"", b"", b""),
                _core.ShapeRule([("a",)]),
                _core.Synonyms("s", ("a.b", "c")),
                handler := _core.EventHandler(Reentrant(self.step), ["a"]),
                _core.EventTable("a", {"text": handler}),
            ),
            *(deltawire.Decoder(), deltawire.Translator(None, "chat"), _core.Tokenizer()),
            *(_core.ToolArgumentAssembler(), _core.Part("text", state="receiving")),
            _core.ToolCall("c", "f", {}, state="receiving", index=rng.choice([0, -1, 99])),
        ]
        self.objects += [_core.Slot(0, deltawire.PartKind.TEXT), deltawire.ChatEncoder()]
        for cls in TYPES:
            with suppress(TypeError):
                self.objects.append(cls.__new__(cls))
        for cls in (_core.DecodingEngine, _core.TranslatingEngine):
            self.objects.append(cls())
            self.objects[-1]._attach(lambda _: Reentrant(self.step), None, True, True)
        self.values = [
            *(None, True, 0, 1, -1, 2**63 - 1, 2**70, float("nan"), b"", b"\xff", FRAME, b"{"),
            *([], [None], {}, {1: None}, (), [(0, "a")], frozenset(), Text("a"), object()),
            *(deltawire.PartKind.TEXT, deltawire.Limits(), Reentrant(self.step), *TEXTS),
            deltawire.ErrorInfo(deltawire.ErrorKind.SERVER, "m"),
        ]

    def value(self):
        return self.rng.choice(self.rng.choice([self.values, self.values, self.objects]))

    def step(self):
        if self.depth > 2:
            return None
        self.depth += 1
        try:
            steps = [self.member, self.member, self.plausible, self.fields, self.other]
            return self.rng.choice(steps)()
        except Exception:
            return None
        finally:
            self.depth -= 1

    def member(self):
        target = self.rng.choice(self.objects)
        name = self.rng.choice(members(type(target)))
        self.called.update((cls, name) for cls in type(target).__mro__)
        found = getattr(target, name)
        if callable(found):
            return found(*[self.value() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 3, 4, 6]))])
        if type(found) is list:
            found[:] = [None, 7] * self.rng.randrange(2)
        return setattr(target, name, self.value())

    def plausible(self):
        """Well-typed calls in any order reach the buffers, which wrong types never do."""
        stream, part = self.stream, self.rng.choice(self.parts)
        method = self.rng.choice([stream.append] * 6 + [stream.restate] * 2 + [stream.finish])
        return method(part, self.rng.choice(TEXTS))

    def fields(self):
        """Feeds JSON, and changes the live value under the reader."""
        text = self.rng.choice(TEXTS)
        if self.json.error:
            self.json = _core.PartialJSON()
        self.json.feed(self.rng.choice([text, Text(text)]))
        self.views.follow([_core.TextDelta(self.rng.randrange(9), text), self.value()])
        value = self.json.value
        if isinstance(value, list | dict) and self.rng.random() < 0.3:
            value.clear()
            value[slice(0) if isinstance(value, list) else Reentrant(self.step)] = [self.value()]

    def other(self):
        pickled = lambda value: pickle.loads(pickle.dumps(value))  # noqa: E731
        target = self.rng.choice([*TYPES, *FUNCTIONS, pickled, copy.copy, copy.deepcopy])
        return target(*[self.value() for _ in range(self.rng.randrange(5))])


def members(cls, known={}):  # noqa: B006
    if cls not in known:
        known[cls] = [name for name in dir(cls) if not name.startswith("__") or name in DUNDERS]
    return known[cls]


def free_deep_nests():
    for wrap in (
        partial(_core.NativeEvent, 0, ""),
        partial(_core.AnnotationAdded, 0),
        partial(_core.PartStarted, 0),
        partial(_core.StreamStarted, "", ""),
        partial(_core.ToolCallStarted, 0, "", "", "", False, 0),
        partial(_core.Frame, "", b"", ""),
        lambda inner: _core.ToolCall("", "", inner, raw_arguments=""),
        partial(_core.FieldCompleted, ()),
        partial(_core.FieldDelta, (), ""),
        lambda inner: _core.FieldDelta((inner,), ""),
        _core.StreamEnded,
        _core.Usage,
    ):
        nest = None
        with suppress(TypeError):
            for _ in range(200_000):
                nest = wrap(nest)


def adopt_foreign_methods():
    for feed in (_core.TranslatingEngine.feed, _core.Tokenizer.feed, list.append, None):
        with suppress(TypeError):
            cls = type("Odd", (_core.DecodingEngine,), {"feed": feed})
            _core.with_direct_feed(cls)().feed(FRAME)


def main(seed, rounds):
    rng, called = random.Random(seed), set()
    for _ in range(rounds):
        current = Round(rng, called)
        for _ in range(150):
            current.step()
    gc.collect()
    gc.disable()
    free_deep_nests()
    adopt_foreign_methods()
    missed = [(cls, name) for cls in TYPES for name in members(cls) if (cls, name) not in called]
    assert not missed, missed


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
