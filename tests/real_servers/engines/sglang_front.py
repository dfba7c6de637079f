"""SGLang's own HTTP server and tokenizer manager, with a script in place of the scheduler.

It takes the arguments of `sglang serve`. It replaces private names, so it fits one version only.
"""

import asyncio
import importlib.abc
import importlib.machinery
import sys
from array import array
from http import HTTPStatus
from unittest.mock import MagicMock

import msgspec
import script

GPU_ONLY = {"torchvision", "sgl_kernel", "flashinfer", "cuda", "torchaudio", "timm"}
# SGLang joins the tokens that arrive while it is busy. This many turns of the loop let each leave.
TURNS_FOR_A_TOKEN = 8


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Lets the packages for GPUs be imported, although they are not installed."""

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in GPU_ONLY:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module):
        def attribute(name):
            if name.startswith("__"):
                raise AttributeError(name)
            return MagicMock(name=name)

        module.__version__, module.__getattr__ = "3.6.0", attribute


# These come first, so that they find the packages for GPUs absent.
for package in ("transformers", "torch._dynamo", "tvm_ffi", "xgrammar"):
    importlib.import_module(package)
sys.meta_path.append(StandIns())

from sglang.srt.entrypoints import engine, http_server  # noqa: E402
from sglang.srt.managers import io_struct, schedule_batch  # noqa: E402
from sglang.srt.managers.tokenizer_manager import TokenizerManager  # noqa: E402
from sglang.srt.server_args import PortArgs, prepare_server_args  # noqa: E402

BLANK = {f.name: None for f in msgspec.structs.fields(io_struct.BatchStrOutput) if f.required}
tasks = {}


def finish_reason(ending, count, end_token):
    reasons = {
        "stop": schedule_batch.FINISH_MATCHED_TOKEN(end_token),
        "length": schedule_batch.FINISH_LENGTH(count),
        "abort": schedule_batch.FINISH_ABORT(),
        "error": schedule_batch.FINISH_ABORT("Out of memory", HTTPStatus.INTERNAL_SERVER_ERROR),
    }
    return reasons[ending].to_json()


async def generate(manager, request):
    settings, tokenizer = request.sampling_params, manager.tokenizer
    tokens, ending = script.answer(
        tokenizer.decode(list(request.input_ids)),
        lambda text: tokenizer.encode(text, add_special_tokens=False),
        settings.max_new_tokens,
        bool(settings.json_schema or settings.structural_tag),
    )
    if ending == "stop":
        tokens.append(tokenizer.eos_token_id)
    reason, sent = finish_reason(ending, len(tokens), tokenizer.eos_token_id), ""
    # A limit of no tokens still gets one step, which says why it ends.
    for count in range(1, len(tokens) + 1) or [0]:
        text = tokenizer.decode(tokens[:count], skip_special_tokens=True).rstrip("\ufffd")
        step = {
            "rids": [request.rid],
            "finished_reasons": [reason if count == len(tokens) else None],
            "output_strs": [text[len(sent) :]],
            "output_ids": [array("q", tokens[count - 1 : count])],
            "prompt_tokens": [len(request.input_ids)],
            "completion_tokens": [count],
            **{name: [0] for name in ("reasoning_tokens", "cached_tokens", "retraction_counts")},
        }
        await manager._handle_batch_output(io_struct.BatchStrOutput(**BLANK | step))
        sent = text
        for _ in range(TURNS_FOR_A_TOKEN):
            await asyncio.sleep(0)


def dispatch(manager, request):
    if isinstance(request, io_struct.TokenizedGenerateReqInput):
        tasks[request.rid] = task = asyncio.ensure_future(generate(manager, request))
        task.add_done_callback(lambda task: task.cancelled() or task.result())
    elif isinstance(request, io_struct.AbortReq) and request.rid in tasks:
        tasks.pop(request.rid).cancel()


def main():
    TokenizerManager._dispatch_to_scheduler = dispatch
    arguments = prepare_server_args(sys.argv[1:])
    arguments.resolve_once()
    engine.publish(arguments, role="tokenizer")
    ports = PortArgs.init_new(arguments)
    manager, templates = engine.init_tokenizer_manager(arguments, ports)
    manager.max_req_input_len = manager.context_len - 6  # as the scheduler would report
    facts = [{"max_req_input_len": manager.max_req_input_len}]
    http_server._setup_and_run_http_server(arguments, manager, templates, ports, facts, None)


if __name__ == "__main__":
    main()
