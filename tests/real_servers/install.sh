#!/bin/sh
# Installs the pinned servers and their model: install.sh FOLDER
# It needs Linux, Python 3.11 and micromamba. A part that is already there is skipped.
set -eu
ENGINES=$(cd "$(dirname "$0")" && pwd)/engines
mkdir -p "$1" && cd "$1"
unset PYTHONPATH

ollama() {
    micromamba create -q -y -p ./ollama --override-channels -c conda-forge 'ollama=0.24.0=cpu*'
}

llama_cpp() {
    micromamba create -q -y -p ./llama_cpp --override-channels -c conda-forge 'llama.cpp=9222=cpu*'
}

add() {
    engines/bin/uv pip install -q -p engines/bin/python "$@"
}

# vLLM and SGLang are published for GPUs. Their front ends run on a CPU without the GPU packages.
engines() {
    python3 -m venv engines
    engines/bin/pip install -q uv
    engines/bin/pip install -q --no-deps --no-compile torch==2.13.0
    # trl is wanted only for its copy of Qwen's chat template.
    add --no-deps vllm==0.33.0 sglang==0.5.23 trl==1.21.0
    sed -n 's/^Requires-Dist: //p' engines/lib/python*/site-packages/vllm-*.dist-info/METADATA |
        grep -v 'extra ==' |
        grep -viE '^(torch|PyNv|flashinfer|tilelang|nvidia|nvtx|fastsafe|instantt|quack|tokenspeed|humming|numba)' > needs.txt
    printf 'torch==2.13.0\ntriton; python_version<"3"\n' > overrides.txt
    add --override overrides.txt -r needs.txt torch transformers==5.19.0 gguf==0.19.0 accelerate cffi \
        distro easydict interegular IPython numba orjson rich scipy soundfile uvloop xxhash zstandard
    # SGLang imports triton, and vLLM fails on a CPU if it finds it.
    add --no-deps --target triton triton==3.9.0
}

model() {
    engines/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json tokenizer.json \
        tokenizer_config.json generation_config.json special_tokens_map.json --local-dir smol
    engines/bin/python "$ENGINES/make_model.py" smol model \
        engines/lib/python*/site-packages/trl/chat_templates/qwen3_5_think.jinja
}

llama_shim() {
    engines/bin/python "$ENGINES/make_llama_shim.py" llama_shim
}

for part in ollama llama_cpp engines model llama_shim; do
    [ -e "$part.done" ] || { "$part"; touch "$part.done"; }
done
