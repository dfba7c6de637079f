"""Hostile and heavy inputs. Each runs in a process of its own, which prints what it measured."""

import gc
import itertools
import json
import resource
import sys
import time

from deltawire import Decoder, Translator


def chat_frame(delta):
    return b'data: {"id":"c","choices":[{"index":0,"delta":%b}]}\n\n' % delta


def arguments_frame(text, index=0, label=b""):
    function = b'"function":{%b"arguments":"%b"}' % (b'"name":"f",' if label else b"", text)
    return chat_frame(b'{"tool_calls":[{"index":%d,%b%b}]}' % (index, label, function))


OPEN_CALL = arguments_frame(b'{\\"a\\":\\"', label=b'"id":"c",')
KILOBYTE = b"x" * 1024
START = b'data: {"type":"content_block_start","index":%d,"content_block":{"type":"text"}}\n\n'


def forever(first, chunk):
    return itertools.chain([first], itertools.repeat(chunk))


ENDLESS = {
    "line": lambda: forever(b"data: ", KILOBYTE * 64),
    "comment": lambda: forever(b":", KILOBYTE * 64),
    "frame": lambda: forever(b"", b"data: x\n" * 8192),
    "unknown fields": lambda: forever(b"", b"x\n" * 32768),
    "json body": lambda: forever(b'{"a":"', KILOBYTE * 64),
    "argument": lambda: forever(OPEN_CALL, arguments_frame(KILOBYTE) * 64),
    "text": lambda: forever(b"", chat_frame(b'{"content":"%b"}' % KILOBYTE) * 64),
    "calls": lambda: (arguments_frame(b"{}", n, b'"id":"c",') for n in itertools.count()),
    "long calls with one id": lambda: (
        arguments_frame(b'{\\"a\\":\\"' + KILOBYTE * 32, n, b'"id":"c",') for n in itertools.count()
    ),
    "blocks": lambda: (START % n for n in itertools.count()),
    "choices": lambda: (
        b'data: {"choices":[{"index":%d,"delta":{}}]}\n\n' % n for n in itertools.count()
    ),
    "nested frame": lambda: [b'data: {"a":' + b"[" * 1_000_000 + b"\n\n"],
    "nested argument": lambda: forever(OPEN_CALL + arguments_frame(b'\\",'), arguments_frame(b"[")),
}


def memory(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def endless(name, target):
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    engine = Translator(None, target) if target != "none" else Decoder()
    started = time.process_time()
    for chunk in ENDLESS[name]():
        engine.feed(chunk)
        if engine.state == "failed":
            break
    result = engine.result
    seconds = time.process_time() - started
    return {"state": result.state, "message": result.error.message, "seconds": seconds}


def arguments(size, fragment_size):
    size, fragment_size = int(size), int(fragment_size)
    chunk = arguments_frame(b"x" * fragment_size) * 100
    ending = arguments_frame(b'\\"}') + b"data: [DONE]\n\n"
    # This pages in the code, which is not part of what a payload costs.
    Decoder("chat").feed(OPEN_CALL + chunk + ending)
    decoder, before, started = Decoder("chat"), memory("VmRSS"), time.process_time()
    decoder.feed(OPEN_CALL)
    for _ in range(size // fragment_size // 100):
        decoder.feed(chunk)
    decoder.feed(ending)
    return {
        "size": len(decoder.result.tool_calls[0].arguments["a"]),
        "seconds": time.process_time() - started,
        "growth": memory("VmHWM") - before,
    }


def idle(protocol):
    from tests.support.streams import turn

    opening = turn(protocol, deltas=40)[:20]
    before, decoders = memory("VmRSS"), [Decoder(protocol) for _ in range(10_000)]
    for decoder in decoders:
        for frame in opening:
            decoder.feed(frame)
    return {"each": (memory("VmRSS") - before) / len(decoders)}


def finished():
    from tests.support.streams import turn

    protocols = ("chat", "responses", "messages")
    bodies = [b"".join(turn(p, kind, 5)) for p in protocols for kind in ("text", "arguments")]
    gc.disable()  # nothing may depend on the cycle collector
    for number in range(105_000):
        if number == 5000:
            before = memory("VmRSS")
        engine = Translator(None, protocols[number % 3]) if number % 5 == 0 else Decoder()
        body = bodies[number % 6]
        engine.feed(body[: len(body) * 2 // 3] if number % 7 == 0 else body)
        engine.close()
    return {"growth": memory("VmRSS") - before}


def without_text():
    chunk = chat_frame(b'{"content":"%b"}' % KILOBYTE) * 64
    decoder, before = Decoder("chat", keep_text=False), memory("VmRSS")
    for _ in range(8000):
        decoder.feed(chunk)
    return {"state": decoder.result.state, "growth": memory("VmRSS") - before}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
