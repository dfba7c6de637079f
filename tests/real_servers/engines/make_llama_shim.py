"""Build the library that puts `llama_engine.py` inside llama-server: make_llama_shim.py FOLDER

It is loaded with LD_PRELOAD, and so takes the place of two functions of libllama.
"""

import sys
import sysconfig

import cffi

BATCH = """
typedef struct {
    int32_t n_tokens; int32_t *token; float *embd; int32_t *pos;
    int32_t *n_seq_id; int32_t **seq_id; int8_t *logits;
} llama_batch;
"""
REPLACED = """
int32_t llama_decode(void *context, llama_batch batch);
float *llama_get_logits_ith(void *context, int32_t index);
"""
CALLED = """
void *llama_get_model(void *context);
void *llama_model_get_vocab(void *model);
int32_t llama_vocab_n_tokens(void *vocab);
int32_t llama_vocab_eos(void *vocab);
int32_t llama_tokenize(void *vocab, const char *text, int32_t size, int32_t *tokens, int32_t most,
                       bool add_special, bool parse_special);
int32_t llama_detokenize(void *vocab, const int32_t *tokens, int32_t count, char *text,
                         int32_t most, bool remove_special, bool unparse_special);
"""

ffi = cffi.FFI()
ffi.embedding_api(BATCH + REPLACED)
ffi.cdef(CALLED)
ffi.set_source(
    "llama_shim",
    f"#include <stdbool.h>\n#include <stdint.h>\n{BATCH}{CALLED}",
    runtime_library_dirs=[sysconfig.get_config_var("LIBDIR")],
)
ffi.embedding_init_code("import llama_engine")
ffi.compile(tmpdir=sys.argv[1], target="llama_shim.so")
