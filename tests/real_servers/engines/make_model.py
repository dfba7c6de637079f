"""Write the model that the servers load: make_model.py SMOL OUT TEMPLATE

It has SmolLM2's tokenizer, with Qwen's tags and chat template. vLLM and SGLang read only those.
Ollama and llama.cpp insist on weights, and get a GGUF file with one tiny layer of zeros.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy

TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
WINDOW, WIDTH = 131072, 32


def add_tags(files):
    config = files["config.json"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    for id, tag in enumerate(TAGS, config["vocab_size"]):
        files["tokenizer.json"]["added_tokens"].append({"id": id, "content": tag, **flags})
    config["vocab_size"] += len(TAGS)


def write_gguf(path, files, template):
    config, tokenizer = files["config.json"], files["tokenizer.json"]
    vocabulary = tokenizer["model"]["vocab"]
    tokens = [*sorted(vocabulary, key=vocabulary.get), *TAGS]
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(1)
    writer.add_context_length(WINDOW)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_chat_template(template)
    squares = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {"token_embd": (len(tokens), WIDTH)}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), WIDTH)
    shapes |= {f"blk.0.{name}": (WIDTH, WIDTH) for name in squares}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", numpy.zeros(shape, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(source, out, template_path):
    files = {path.name: json.loads(path.read_text()) for path in source.glob("*.json")}
    template = template_path.read_text()
    add_tags(files)
    files["config.json"]["max_position_embeddings"] = WINDOW
    files["tokenizer_config.json"].update(model_max_length=WINDOW, chat_template=template)
    out.mkdir(exist_ok=True)
    for name, value in files.items():
        (out / name).write_text(json.dumps(value))
    write_gguf(out / "model.gguf", files, template)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
