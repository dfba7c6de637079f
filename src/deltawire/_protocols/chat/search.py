"""Web search in Chat, which only a model that is made for it has.

    offer       "web_search_options": {"search_context_size": "low"}
    citation    {"type": "url_citation", "url_citation": {"url": ..., "title": ..., ...}}

Such a model searches for every request. Nothing but the citations shows that it did.
"""

from deltawire._base.enums import Json
from deltawire._model.requests.reader import RequestReader
from deltawire._model.search import Citation, SearchForms, WebSearch
from deltawire._protocols.common import searches

_FIELD = "web_search_options"
_HINTS = {"search_context_size": "context_size", "user_location": "location"}


def _read_offer(body: Json, reader: RequestReader) -> WebSearch | None:
    if (options := reader.maybe(body, _FIELD, dict, ())) is None:
        return None
    offer = WebSearch(_FIELD)
    searches.read_settings(offer, options, _FIELD, (), _HINTS)
    return offer


def _write_offer(offer: WebSearch, body: Json) -> None:
    body[_FIELD] = options = offer.take("context_size", "search_context_size")
    if place := offer.take("location", _FIELD).get(_FIELD):
        fields = {key: place[key] for key in place if key != "type"}
        options["user_location"] = {"type": "approximate", "approximate": fields}


def _write_citation(citation: Citation, offset: int) -> Json:
    return {"type": "url_citation", "url_citation": searches.url_citation(citation, offset)}


FORMS = SearchForms(
    _read_offer,
    searches.bare_search_obstacle,
    _write_offer,
    lambda body: body.get(_FIELD) is not None and not body.get("tools"),
    is_worth_trying=False,
    read_citation=searches.read_url_citation,
    write_citation=_write_citation,
)
