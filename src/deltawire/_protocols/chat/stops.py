"""Where Chat servers say why a turn ended, and how they report a failure in place of that."""

from typing import Any

from deltawire._model.replies.decoder import Json
from deltawire._protocols.common.stops import KNOWN_STOPS

# Where relays state the vendor's word, which may tell of a cut that `finish_reason` hides.
REASON_FIELDS = ("finish_reason", "native_finish_reason", "finish_details", "done_reason")
# Where vLLM and SGLang put the stop string that matched. Relays of Messages put a reason there.
MATCH_FIELDS = ("stop_reason", "matched_stop")
STOP_FIELDS = frozenset({*REASON_FIELDS, *MATCH_FIELDS})

_SUCCESS_CODES = (None, "", 0, "0", 200, "200")


def is_reason(word: str) -> bool:
    """Whether a match field holds a reason. A stop string is the caller's, and may be any text."""
    return word in KNOWN_STOPS or word in ("error", "abort")


def vendor_error(fields: Json) -> Json | None:
    """The message and code of an error in a vendor's own envelope, at the top or one level down.

    MiniMax writes `{"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}`.
    Others spell the two names differently, so they are known by their endings.
    """
    for envelope in (fields, *fields.values()):
        if type(envelope) is dict:
            code, message = _named(envelope, "code"), _named(envelope, "msg", "message")
            if code not in _SUCCESS_CODES and type(message) is str:
                return {"message": message, "code": code}
    return None


def _named(fields: Json, *endings: str) -> Any:
    return next((value for name, value in fields.items() if name.lower().endswith(endings)), None)
