"""Whether a client's offer of a web search goes to a server of another protocol.

A reader reports every hosted tool as a loss. For a web search that loss is withdrawn here, if the
server really searches and can keep to the offer's terms. Otherwise it stands, with the reason:

    hosted_tool at tools[0]: the type "web_search_20250305": the target cannot block domains

The profile key `web_search` says whether a server searches. Where it is unset, only a *demanded*
search is sent, since the reply to one is checked (see `search_replies.py`). A search is demanded if
it is the only tool, and either is forced or opens the conversation, as Claude Code's and Gemini
CLI's do. Later in a conversation, an answer may rest on an earlier search.
"""

from deltawire._base.enums import Json, ProtocolName
from deltawire._base.losses import Loss
from deltawire._model.requests.neutral import Call, Message, Request
from deltawire._model.requests.policy import LossReport
from deltawire._model.requests.profile import Profile
from deltawire._model.requests.reader import RequestReader
from deltawire._model.search import SearchForms, WebSearch
from deltawire._protocols import PROTOCOLS


def carried_search(
    body: Json, reader: RequestReader, target: ProtocolName, profile: Profile
) -> WebSearch | None:
    """Return the search of a body that has been read, if the target is to be offered it."""
    request, report = reader.request, reader.report
    hosted = {loss.path: loss for loss in report.losses if loss.code == "hosted_tool"}
    if not hosted or not (forms := PROTOCOLS[target].requests().search):
        return None
    offer = _usable_offer(body, reader)
    if offer is None or not (loss := hosted.get(report.locate(offer.path))):
        return None
    if why := _obstacle(offer, request, forms, profile):
        _explain(loss, why, report)
        return None
    offer.checks_domains = bool(offer.allowed_domains) and not profile.web_search
    report.amend(loss, None)
    if not request.tools:
        request.tool_choice = None
        if "tool_choice" in hosted:
            report.amend(hosted["tool_choice"], None)
    return offer


def write_search(offer: WebSearch, body: Json, target: ProtocolName, report: LossReport) -> None:
    """Add a carried search to a written body, and report the settings that have no place."""
    forms = PROTOCOLS[target].requests().search
    assert forms is not None
    forms.write_offer(offer, body)
    for path in (*offer.unknown_hints, *(path for _, path in offer.hints.values())):
        report.note(path, "hint_dropped")
    if offer.is_demanded and not offer.is_forced:
        report.note(offer.path, "default_added", "an answer without a search is not shown")


def unproven_errand(
    body: Json, source: ProtocolName, target: ProtocolName, profile: Profile
) -> WebSearch | None:
    """Return the search to check in the reply of a server of the client's own protocol, if any.

    Many such servers ignore the tool without an error. Only an agent's request for a search is
    checked, since any other client of a proxy must get what the vendor would have sent.
    """
    if source != target or profile.web_search:
        return None
    forms = PROTOCOLS[source].requests().search
    return WebSearch((), is_demanded=True) if forms and forms.is_errand(body) else None


def _usable_offer(body: Json, reader: RequestReader) -> WebSearch | None:
    """Return a body's search, unless the tool choice forbids it, and decide if it is demanded."""
    request, forms = reader.request, PROTOCOLS[reader.protocol].requests().search
    offer = forms.read_offer(body, reader) if forms else None
    # A choice that forces a hosted tool has been read as one that forbids all.
    mode = request.tool_choice.mode if request.tool_choice else "auto"
    if offer is None or (mode == "none" and not offer.is_forced):
        return None
    is_forced = offer.is_forced or mode == "required"
    offer.is_demanded = not request.tools and (is_forced or not _has_reply(request))
    return offer


def _obstacle(offer: WebSearch, request: Request, forms: SearchForms, profile: Profile) -> str:
    """Return why an offer cannot be carried, or ""."""
    if profile.web_search is False:
        return "the server does not search"
    if profile.web_search is None and not (offer.is_demanded and forms.is_worth_trying):
        return "the server is not known to search"
    if offer.is_forced and request.tools:
        return "it is forced beside other tools"
    return offer.obstacle or forms.obstacle(offer, request)


def _explain(loss: Loss, why: str, report: LossReport) -> None:
    """Add the reason to the loss of an offer, which stays one that a profile can excuse."""
    at = report.losses.index(loss)
    report.amend(loss, f"{loss.detail}: {why}" if loss.detail else why)
    if loss in report.web_searches:
        report.web_searches.append(report.losses[at])


def _has_reply(request: Request) -> bool:
    """Whether the model has had a turn. The start of an answer that ends the history is none."""
    return any(
        type(item) is Call or (type(item) is Message and item.role == "assistant")
        for item in request.items[:-1]
    )
