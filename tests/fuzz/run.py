"""`make fuzz`: atheris over the sanitised core. The first argument is the corpus folder."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["deltawire"]):
    import deltawire._engine.translator  # noqa: F401

from tests.fuzz import target
from tests.support import PROTOCOLS, QUIRKS, RECORDED
from tests.support.streams import turn

TOKENS = [
    *("data: ", "event: ", "id: ", "retry: ", "error: ", "[DONE]", "\n\n", "\r\n", "\r", "null"),
    *("\\ud83d", "\\ude00", "\\u00e9", '\\"', "{}", "[]", "é", "🙂", "9" * 20, "1e99", "\ufeff"),
]


def seed(folder):
    small = [path for path in RECORDED if path.stat().st_size < 6000]
    bodies = [(path.parent.name, path.read_bytes()) for path in QUIRKS + small]
    for kind in ("text", "arguments"):
        bodies += [(protocol, b"".join(turn(protocol, kind, 6))) for protocol in PROTOCOLS]
    for number, (protocol, body) in enumerate(bodies):
        mode = PROTOCOLS.index(protocol) | number % 4 << 2
        (folder / f"seed-{number}").write_bytes(bytes([mode, 0]) + body)
        (folder / f"seed-fields-{number}").write_bytes(bytes([mode | 0x40, 0]) + body)
    text = r'{"a": [1, -2.5e3, true, null, "é\n\ud83d\ude00"], "a": {"b": false}}'
    (folder / "seed-partial-json").write_bytes(b"\x50\x03" + text.encode())
    (folder / "seed-places").write_bytes(f'\x30\x03{{"x": {text}, "k": [{text}, 1e-400]}}'.encode())
    (folder / "seed-assembler").write_bytes(b'\x70\x000{"a\n1{}\n0{"a":1}\n1{"a":\n11}')


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    seed(corpus)
    words = corpus.with_suffix(".dict")
    escaped = ["".join(f"\\x{byte:02x}" for byte in token.encode()) for token in TOKENS]
    words.write_text("".join(f'"{token}"\n' for token in escaped))
    atheris.Setup([*sys.argv, f"-dict={words}", "-max_len=6000"], target.run)
    atheris.Fuzz()
