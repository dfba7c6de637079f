"""vLLM's own server, with a script in place of the engine core, which is what runs the model.

It takes the arguments of `vllm serve`. It replaces private names, so it fits one version only.
"""

import asyncio
from types import SimpleNamespace

import script
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

# The wheel is built for CUDA, and the imports below ask which platform this is.
vllm.platforms.current_platform = CpuPlatform()

from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason  # noqa: E402
from vllm.v1.engine.core_client import EngineCoreClient  # noqa: E402

# vLLM joins the tokens that arrive while it is busy. This many turns of the loop let each leave.
TURNS_FOR_A_TOKEN = 8


class Core:
    engine_ranks_managed = (0,)
    resources = SimpleNamespace(engine_dead=False)

    def __init__(self, renderer, **_):
        self.tokenizer, self.outputs, self.tasks = renderer.tokenizer, asyncio.Queue(), {}

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def get_output_async(self):
        return await self.outputs.get()

    async def add_request_async(self, request):
        self.tasks[request.request_id] = asyncio.create_task(self.generate(request))

    async def abort_requests_async(self, ids):
        for id in ids:
            self.tasks.pop(id).cancel()

    async def reset_mm_cache_async(self):
        pass

    def shutdown(self, **_):
        pass

    async def generate(self, request):
        settings = request.sampling_params
        tokens, ending = script.answer(
            self.tokenizer.decode(request.prompt_token_ids),
            lambda text: self.tokenizer.encode(text, add_special_tokens=False),
            settings.max_tokens,
            settings.structured_outputs is not None,
        )
        steps = [[token] for token in tokens]
        if ending != "length":
            steps.append([self.tokenizer.eos_token_id] if ending == "stop" else [])
        for number, step in enumerate(steps, 1):
            reason = FinishReason[ending.upper()] if number == len(steps) else None
            output = EngineCoreOutput(request.request_id, step, finish_reason=reason)
            self.outputs.put_nowait(EngineCoreOutputs(outputs=[output]))
            for _ in range(TURNS_FOR_A_TOKEN):
                await asyncio.sleep(0)


if __name__ == "__main__":
    EngineCoreClient.make_async_mp_client = staticmethod(Core)
    from vllm.entrypoints.launchers.api_server.entry import main

    main()
