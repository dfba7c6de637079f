"""Loopback servers that describe themselves in the forms of the real engines."""

from tests.support.loopback import Loopback, Reply, json_reply


def listing(*names, **fields):
    return {"object": "list", "data": [{"id": n, "object": "model", **fields} for n in names]}


VLLM = {"/v1/models": listing("m", owned_by="vllm", max_model_len=32768)}
SGLANG = {"/v1/models": listing("m", owned_by="sglang", max_model_len=16384)}
LLAMA = {
    "/v1/models": listing("m.gguf", owned_by="llamacpp", meta={"n_ctx_train": 8192}),
    "/props": {"default_generation_settings": {"n_ctx": 4096}},
}


def ollama(loaded=None, parameters=""):
    running = [{"name": "other:latest", "context_length": 1}]
    running += [{"name": "m:latest", "context_length": loaded}] if loaded else []
    trained = {"general.architecture": "llama", "llama.context_length": 131072}
    return {
        "/v1/models": listing("m:latest", owned_by="library"),
        "/api/version": {"version": "0.24.0"},
        "/api/ps": {"models": running},
        "/api/show": {"parameters": parameters, "model_info": trained},
    }


def by_path(paths):
    """A reply from a table of paths, whose values are JSON, a `Reply` or a function for one."""

    def reply(request):
        found = paths.get(request.path.partition("?")[0], json_reply({"detail": "Not Found"}, 404))
        if callable(found):
            return found(request)
        return found if isinstance(found, Reply) else json_reply(found)

    return reply


def described(paths, *replies):
    return Loopback(*replies, describe=by_path(paths))
