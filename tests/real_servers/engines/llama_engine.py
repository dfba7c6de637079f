"""The engine of llama-server, scripted. `make_llama_shim.py` builds the library that loads this.

The server still renders, samples, counts and parses. Only the model's scores are ours: they favour
the script's next token, so the server's own grammar and token limit apply. Nothing is computed or
remembered, so the server must run with one slot and without its prompt cache.
"""

import script
from llama_shim import ffi, lib

COMPUTE_ERROR = -3
CERTAIN = 100.0


class Engine:
    def __init__(self):
        self.prompt, self.turn, self.written = [], None, 0
        self.scores, self.favoured = None, 0

    def decode(self, batch):
        if batch.pos and batch.pos[0] == 0:
            self.prompt, self.turn, self.written = [], None, 0
        if self.turn is None:
            self.prompt += ffi.unpack(batch.token, batch.n_tokens)
            return 0
        self.written += 1
        has_failed = self.turn.ending != "stop" and self.written >= len(self.turn.tokens)
        return COMPUTE_ERROR if has_failed else 0

    def next_scores(self, vocabulary):
        if self.turn is None:
            prompt = detokenize(vocabulary, self.prompt)
            self.turn = script.answer(prompt, lambda text: tokenize(vocabulary, text))
            self.scores = ffi.new("float[]", lib.llama_vocab_n_tokens(vocabulary))
        tokens = [*self.turn.tokens, lib.llama_vocab_eos(vocabulary)]
        self.scores[self.favoured] = 0
        self.favoured = tokens[min(self.written, len(tokens) - 1)]
        self.scores[self.favoured] = CERTAIN
        return self.scores


def tokenize(vocabulary, text):
    data = text.encode()
    tokens = ffi.new("int32_t[]", len(data))
    count = lib.llama_tokenize(vocabulary, data, len(data), tokens, len(data), False, True)
    return ffi.unpack(tokens, count)


def detokenize(vocabulary, tokens):
    text = ffi.new("char[]", 128 * len(tokens))
    size = lib.llama_detokenize(vocabulary, tokens, len(tokens), text, len(text), False, True)
    return ffi.unpack(text, size).decode(errors="replace")


engine = Engine()


@ffi.def_extern()
def llama_decode(context, batch):
    return engine.decode(batch)


@ffi.def_extern()
def llama_get_logits_ith(context, index):
    return engine.next_scores(lib.llama_model_get_vocab(lib.llama_get_model(context)))
