"""The client's W3C Trace Context, which goes upstream only if it is well formed."""

import re
from collections.abc import Mapping

MAX_STATE_MEMBERS = 32

# A version after 00 may add fields. No id is all zeros.
_PARENT = (
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    r"(-[0-9A-Za-z-]{0,200})?"
)
_MEMBER = r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{1,256}"


def trace_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """`traceparent`, and `tracestate`, which means nothing without it."""
    if not re.fullmatch(_PARENT, parent := headers.get("traceparent", "").strip(" \t")):
        return {}
    members = [m for each in headers.get("tracestate", "").split(",") if (m := each.strip(" \t"))]
    if 0 < len(members) <= MAX_STATE_MEMBERS and all(re.fullmatch(_MEMBER, m) for m in members):
        return {"traceparent": parent, "tracestate": ",".join(members)}
    return {"traceparent": parent}
