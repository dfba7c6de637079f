"""The heads of messages. Nothing that a caller supplies can end a line or frame a body."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import httptools

MAX_HEAD_BYTES = 1 << 16
MAX_RESPONSE_HEAD_BYTES = 100 << 10  # as in httpx
_MAX_KNOWN_BYTES = 2048  # of a head's names, if they are to be remembered

# No compression is asked for, but `pool.py` undoes any that a server applies all the same.
_DEFAULTS = {"user-agent": "deltawire", "accept": "*/*", "accept-encoding": "identity"}
# These describe the connection, or say where the request ends, so only this client sets them.
RESERVED_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "keep-alive"}
RESERVED_HEADERS |= {"expect", "te", "trailer", "upgrade"}
RESERVED_HEADERS |= {"proxy-authorization", "proxy-connection"}
_TRACE_HEADERS = ("traceparent", "tracestate")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII).fullmatch
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]").search
_HOST = re.compile(r"[\w.:%-]+", re.ASCII).fullmatch
_LENGTH = re.compile(rb"(?im)^content-length:(.*)\n")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    """What requests must have in common to share a connection."""

    host: str
    port: int
    is_secure: bool

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def origin_of(url: str) -> Origin:
    """Return a URL's host, port and use of TLS. The ValueError for a bad one does not quote it."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        if _HOST(host):
            return Origin(host, parts.port or _PORTS[parts.scheme], _PORTS[parts.scheme] == 443)
    except (KeyError, ValueError):
        pass
    raise ValueError("expected an http:// or https:// URL with a valid host and port")


def response_parser(callbacks: object) -> httptools.HttpResponseParser:
    """Return a parser that lets a server bend HTTP in the ways that httpx, and so the SDKs, do."""
    parser = httptools.HttpResponseParser(callbacks)
    parser.set_dangerous_leniencies(
        lenient_headers=True,  # folded lines, and control characters in a value
        lenient_chunked_length=True,  # a length beside chunks, which then decide
        lenient_version=True,
        lenient_optional_cr_before_lf=True,
        lenient_spaces_after_chunk_size=True,
    )
    return parser


def with_one_length(response: bytes) -> bytes | None:
    """Return the start of a response with its length stated once, or None if its head goes on.

    A proxy may repeat `content-length`, which RFC 9110 (8.6) and httpx allow if all are equal.
    httptools has no setting for that. Unequal lengths are left for it to refuse.
    """
    first = _LENGTH.search(response)
    if not (first and (blank := _BLANK_LINE.search(response, first.start()))):
        return None
    start, end = first.start(), blank.end()
    listed = b",".join(_LENGTH.findall(response, start, end))
    lengths = b",".join(set(map(bytes.strip, listed.split(b","))))
    others = _LENGTH.sub(b"", response[start:end])
    return b"%bcontent-length: %b\r\n%b%b" % (response[:start], lengths, others, response[end:])


def as_headers(fields: list[bytes]) -> dict[str, str]:
    """Headers under lower-case names, from a parser's names and values in turn."""
    if not fields:
        return {}
    # Decoding all at once is several times faster, and the parser lets no line break through.
    listed = b"\n".join(fields[::2])
    names = (_known_names if len(listed) <= _MAX_KNOWN_BYTES else _names)(listed)
    values = b"\n".join(fields[1::2]).decode("latin-1").split("\n")
    headers = dict(zip(names, map(str.strip, values)))  # noqa: B905 (a keyword slows the call)
    if len(headers) < len(names):
        lists: dict[str, list[str]] = {name: [] for name in headers}
        for name, value in zip(names, values, strict=True):
            lists[name].append(value.strip())
        headers = {name: ",".join(each) for name, each in lists.items()}
    return headers


def _names(listed: bytes) -> list[str]:
    return listed.lower().decode("latin-1").split("\n")


_known_names = lru_cache(maxsize=64)(_names)  # A peer sends the same names each time.


def request_head(method: str, url: str, headers: dict[str, str]) -> tuple[Origin, bytes]:
    """Where a request goes, and its head but for the body's length and the blank line."""
    if "traceparent" not in headers:
        return _lasting_head(method, url, tuple(headers.items()))
    # These differ for each request, and would push every other head out of the cache.
    lasting = headers.copy()
    trace = [_line(name, lasting.pop(name)) for name in _TRACE_HEADERS if name in headers]
    origin, head = _lasting_head(method, url, tuple(lasting.items()))
    return origin, head + "\r\n".join([*trace, ""]).encode()


@lru_cache(maxsize=256)
def _lasting_head(
    method: str, url: str, headers: tuple[tuple[str, str], ...]
) -> tuple[Origin, bytes]:
    """Return a request's origin and head, for headers that are the same in many requests."""
    origin, parts = origin_of(url), urlsplit(url)
    if not _TOKEN(method) or method == "CONNECT":
        raise ValueError("the request's method is not valid")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    host = origin.authority.removesuffix(f":{_PORTS[parts.scheme]}")
    lines = [f"{method} {quote(target, safe='''/%:@!$&'()*+,;=?[]''')} HTTP/1.1", f"host: {host}"]
    for name, value in (_DEFAULTS | {name.lower(): value for name, value in headers}).items():
        line = _line(name, value)
        if name not in RESERVED_HEADERS:
            lines.append(line)
    return origin, "\r\n".join([*lines, ""]).encode()


def _line(name: str, value: str) -> str:
    if not _TOKEN(name) or _CONTROL(value):
        # Neither is quoted, since either may hold a key.
        raise ValueError("a header of the request holds a character that it cannot")
    return f"{name}: {value}"
