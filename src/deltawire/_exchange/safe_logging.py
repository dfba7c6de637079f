"""Which of an upstream's labels may be logged. A server can put the prompt in any of them:

    {"error": {"type": "invalid_request_error", "code": "patient_has_hiv"}}

Length and spaces prove nothing: many scripts have no spaces, and that code looks like any other.
So a code, type or name is kept only if it is made of the words that APIs use for them. Ids and
model names cannot be listed, and are kept if they have the form of one. Where the request is at
hand, `quotes` also finds a label that was taken from it.

`as_term`, `as_id` and `as_model` return the label if it may be logged, `OMITTED` if not, and None
for an empty one. Keys are masked by `_base/redaction.py`.
"""

import re
from functools import lru_cache

from deltawire._base.redaction import harmless
from deltawire._core import contains

MAX_LABEL_LENGTH = 128
OMITTED = "(omitted)"

_WORDS = frozenset(
    """
    abort aborted accepted access account active added after allowed already annotation annotations
    api apply argument arguments array arrearage audio auth authentication authorization authorized
    available bad balance base billing bio block blocked body broken budget busy cache cached call
    calls canceled cancelled capacity changed charset chat chatcmpl check choice choices chunk
    citation citations client closed cmpl code compaction complete completed completion concurrency
    conflict connection container content context cost count created creation credentials credit
    credits custom data deactivated deadline decoding decommissioned delta denied deployment
    deprecated detail details dimensions disabled disconnected document done down download early
    empty encoding end endpoint engine entity ephemeral error errors event events exceed exceeded
    exceeds exception execution exhausted exists expired extra failed failure fetch field fields
    file filter filtered fingerprint finish forbidden format found function gateway gen generation
    geo grant hard header heartbeat hold host http id idle image implemented in incomplete index
    inference input inspection insufficient internal interpreter invalid item json keepalive key
    large left length limit limited limits list loading logprobs long malformed management many max
    mcp media message messages metadata method min misalignment mismatch missing mode model
    moderation msg name native network new no not null object of old on organization origin other
    out output overflow overloaded param parameter parameters params parse part partial parts patch
    pause payload payment pending per permission ping policy precondition prediction previous
    processing profile progress project prompt protocol provider query queue queued quota ramp range
    rate reached read reason reasoning redirect refusal refused region rejected req request requests
    required residency resource resp response results role route safety schema search sequence
    server service shell shutdown signature size slow small spend start state status stop storage
    store stream string subject summary support supported system text thinking thread throttled
    throttling tier time timeout timings to token tokens too tool tools total transcript turn type
    unauthenticated unauthorized unavailable unexpected unknown unprocessable unsupported update
    upstream url usage use user uses validation value values vector version violation warning web
    window workspace
    """.split()  # noqa: SIM905
)
# The steps of the paths that vendors' APIs have, and that clients and monitors try.
_URL_STEPS = frozenset(
    """
    api api-docs assistants audio batch batches cancel chat compact complete completions containers
    content conversations count_tokens deployments detokenize docs edits embeddings event_logging
    favicon.ico files fine_tuning generate generations health healthz hello images input_items
    input_tokens items jobs messages metrics models moderations anthropic openai openapi.json props
    realtime rerank responses runs search show skills speech tags threads tokenize transcriptions
    translations uploads v1 v1beta v2 vector_stores version videos
    """.split()  # noqa: SIM905
)
MAX_URL_STEPS = 6
_STEP = r"""\[(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\d+)\]|\.?[^.\[]+|.+"""
_PLAIN_STEP = r"\$|\[\d+\]|\.?[A-Za-z_]\w{0,31}"
# A whole run of letters that is spelt as a word is, and as random letters seldom are.
_SPELT = r"(?<![A-Za-z0-9])(?:[A-Z]++|[A-Z]?[a-z]++)(?![A-Za-z0-9])"
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+"
# Each request's log line uses these.
_find_spelt = re.compile(_SPELT).findall
_find_runs = re.compile(r"[A-Za-z0-9]+").findall
_is_id = re.compile(r"[A-Za-z0-9_.:=+/-]+").fullmatch
# The vendors' ids are a listed word and one run, so their words need no counting.
_is_usual_id = re.compile(r"(?:msg|req|resp|chatcmpl)[_-][A-Za-z0-9]+").fullmatch


def as_term(text: str | None) -> str | None:
    """Check an error's type or code, or an event's or field's name: each word must be listed."""
    if not text:
        return None
    if re.fullmatch(r"-?[0-9]{1,5}", text):
        return text
    if not re.fullmatch(r"[\w. -]{1,64}", text, re.ASCII):
        return OMITTED
    return text if all(word.lower() in _WORDS for word in re.findall(_WORD, text)) else OMITTED


def as_id(text: str | None) -> str | None:
    """Check an id: ASCII, with at most one word that is neither listed nor hexadecimal."""
    if not text:
        return None
    fits = len(text) <= MAX_LABEL_LENGTH and (_is_usual_id(text) or _has_form_of_id(text))
    return harmless(text) if fits else OMITTED


def _has_form_of_id(text: str) -> bool:
    if not _is_id(text):
        return False
    runs = map(str.lower, _find_spelt(text))
    return len([run for run in runs if run not in _WORDS and run.strip("abcdef")]) < 2


def as_model(text: str | None) -> str | None:
    """Check a model's name or path. An `@` may open it or a version, but not make an address."""
    if not text:
        return None
    return _as_model(text) if len(text) <= MAX_LABEL_LENGTH else OMITTED


@lru_cache(maxsize=128)
def _as_model(text: str) -> str:
    fits = re.fullmatch(r"@?[\w.:/\[\]+-]+(@[\w-]+)?", text, re.ASCII)
    return harmless(text) if fits else OMITTED


def quotes(label: str, request: bytes | None, model: str) -> bool:
    """Whether a label, or a telling word in it, is taken from a request for `model`.

    A request that is no longer held (None) may have had any word.
    """
    for word in _telling(label, model):  # noqa: SIM110 (a generator costs more than the search)
        if request is None or contains(request, word):
            return True
    return False


@lru_cache(maxsize=128)
def _telling(label: str, model: str) -> list[bytes]:
    """Return the words of a label that would show it to be a quote, were they in the request."""
    if label in (OMITTED, model):
        return []
    words = [word for word in _find_runs(label) if word.lower() not in _WORDS]
    telling = [word.encode() for word in words if len(word) > 4 and word not in model]
    # What holds a telling word is found by that word, which saves a search.
    return telling or ([label.encode()] if words and len(label) > 3 else [])


def as_url_path(path: str) -> str:
    """Return a client's URL path, with `[?]` for each step that no API has.

    Such a step may be an id, a key or a prompt.
    """
    return _url_path(path[:MAX_LABEL_LENGTH])


@lru_cache(maxsize=128)
def _url_path(path: str) -> str:
    steps = path.removeprefix("/").split("/", MAX_URL_STEPS - 1)
    return "/" + "/".join(step if not step or step in _URL_STEPS else "[?]" for step in steps)


def as_path(path: str, in_reply: bool) -> str:
    """Return a loss's path, with `[?]` for each name that does not look like a protocol's.

    A field's name is a peer's text. In a reply the model may have chosen it, so there it must
    also be made of listed words.
    """
    return (_known_path if len(path) <= MAX_LABEL_LENGTH else _path)(path, in_reply)


def _path(path: str, in_reply: bool) -> str:
    def shown(step: re.Match[str]) -> str:
        is_foreign = in_reply and step[0][0] not in "$[" and as_term(step[0]) == OMITTED
        return step[0] if re.fullmatch(_PLAIN_STEP, step[0], re.ASCII) and not is_foreign else "[?]"

    return re.sub(_STEP, shown, path, flags=re.DOTALL)


_known_path = lru_cache(maxsize=512)(_path)  # A client tends to lose the same fields each time.
