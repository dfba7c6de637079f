"""What the protocols' writers of replies share.

Both of OpenAI's protocols write an error alike:

    {"error": {"message": "...", "type": "rate_limit_error", "param": null, "code": "..."}}

All three also spell some native fields and token counts alike, so the functions that find which of
those a client misses are here, for each protocol's `FieldLossFinder`.
"""

from deltawire._base.enums import Json
from deltawire._base.errors import ErrorInfo, ErrorKind
from deltawire._base.losses import LossCode
from deltawire._core import Usage, unlisted
from deltawire._model.replies.context import EMPTY
from deltawire._model.replies.decoder import as_object
from deltawire._protocols.common import bookkeeping
from deltawire._servers.errors import is_exhausted

# The type, and the code if clients know the class by one.
_ERROR_LABELS = {
    ErrorKind.RATE_LIMIT: ("rate_limit_error", "rate_limit_exceeded"),
    ErrorKind.OVERLOADED: ("overloaded_error", None),
    ErrorKind.CONTEXT_OVERFLOW: ("invalid_request_error", "context_length_exceeded"),
    ErrorKind.AUTH: ("authentication_error", None),
    ErrorKind.NOT_FOUND: ("not_found_error", None),
    ErrorKind.INVALID_REQUEST: ("invalid_request_error", None),
    ErrorKind.SERVER: ("server_error", None),
}


def error_body(error: ErrorInfo) -> Json:
    """An error as the body that OpenAI's clients expect."""
    error_type, code = _ERROR_LABELS[error.kind]
    if is_exhausted(error):
        error_type = code = "insufficient_quota"
    fields = error.native.get("error", error.native) if isinstance(error.native, dict) else None
    param = fields.get("param") if isinstance(fields, dict) else None
    return {
        "error": {
            "message": error.message,
            "type": error_type,
            "param": param if isinstance(param, str) else None,
            "code": code or error.code or error.type,
        }
    }


LOSS_CODES: dict[str, LossCode] = {
    "citations": "citations",
    "search_results": "citations",
    "phase": "phase",
    "caller": "caller",
}
# Counts that the neutral usage holds, or that follow from those it holds.
_KNOWN_COUNTS = frozenset(
    f"{name}_tokens"
    for name in (
        *("input", "output", "prompt", "completion", "total", "reasoning", "thinking"),
        *("cached", "cache_write", "cache_read_input", "cache_creation_input"),
    )
)
_CACHE_HITS = "prompt_cache_hit_tokens"  # DeepSeek's second name for the cached count
_COUNT_GROUPS = {f"{side}_tokens_details" for side in ("input", "output", "prompt", "completion")}
_LABELS = frozenset((*bookkeeping.USAGE, *bookkeeping.TAGS))
_NOTHING: frozenset[str] = frozenset()
_DIRECT_CALLERS = (*EMPTY, {"type": "direct"})


def indirect_caller(native: Json, is_native: bool) -> list[str]:
    """`["caller"]` if the client misses who made a call, and else nothing.

    A call by the model itself loses nothing, since that is what every other protocol assumes.
    """
    return [] if is_native or native.get("caller") in _DIRECT_CALLERS else ["caller"]


def with_own_counts(own: Json, counts: Json) -> Json:
    """The upstream's usage `own`, with our `counts` written over it, in each group too."""
    return own | {
        name: as_object(own.get(name)) | value if type(value) is dict else value
        for name, value in counts.items()
    }


def unshown_usage(usage: Usage) -> list[str]:
    """The paths of the counts and labels that only their own protocol can show."""
    paths: list[str] = []
    native = usage.native or {}
    for name in unlisted(native, _KNOWN_COUNTS):
        value = native[name]
        if type(value) is dict:
            known = _KNOWN_COUNTS if name in _COUNT_GROUPS else _NOTHING
            _add_filled(paths, "usage", name, value, known)
        elif (
            value
            and name not in _LABELS
            and (name, value) != (_CACHE_HITS, usage.cache_read_tokens)
        ):
            paths.append(f"usage.{name[:64]}")
    return paths


def _add_filled(
    paths: list[str], parent: str, name: str, group: Json, known: frozenset[str]
) -> None:
    """Add to `paths` the path of each count in a group that is neither zero nor `known`."""
    for key, value in group.items():
        if not value or key in known:
            continue
        if type(value) is dict:
            _add_filled(paths, f"{parent}.{name[:64]}", key, value, _NOTHING)
        elif key not in _LABELS:
            paths.append(f"{parent}.{name[:64]}.{key[:64]}")
