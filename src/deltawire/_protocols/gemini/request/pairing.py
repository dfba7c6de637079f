"""How a Gemini history spells its calls and results, for the rule that pairs them."""

from collections.abc import Iterable

from deltawire._base.enums import Json
from deltawire._core import dumps
from deltawire._model.requests.history import NO_RESULT
from deltawire._protocols.common.pairing import LONE_RESULT, Kind, Pairing, Piece
from deltawire._protocols.common.places import Places
from deltawire._protocols.gemini.request.state import HANDLES
from deltawire._protocols.gemini.spelling import field

_FIELDS = {Kind.CALL: "functionCall", Kind.RESULT: "functionResponse"}


class _GeminiPairing(Pairing):
    parts_field = "parts"

    def pieces(self) -> Iterable[Piece]:
        """Ids are optional, so one counts only if both sides have it. Otherwise the name does."""
        found = [
            _piece(content, part)
            for content in self.places.messages()
            for part in self.places.objects(content, "parts") or [content]
        ]
        calls, results = ({_label(p, "id") for p in found if p.kind is kind} for kind in _FIELDS)
        shared = (calls & results) - {""}
        for piece in found:
            call_id = _label(piece, "id")
            yield piece._replace(key=call_id if call_id in shared else _label(piece, "name"))

    def missing_result(self, call: Json) -> Json:
        labels = {key: v for key in ("id", "name") if (v := field(call, "functionCall", key))}
        return {"functionResponse": labels | {"response": {"error": NO_RESULT}}}

    def make_text(self, result: Piece) -> None:
        response = dumps(field(result.value, "functionResponse", "response")).decode()
        if field(result.value, "functionResponse", "parts"):
            self.places.report.mend(self.places.path(result.value), "media", "it answers no call")
        result.value.clear()
        result.value["text"] = f"{LONE_RESULT}\n{response}"
        result.message["role"] = "user"

    def continues_stored_history(self) -> bool:
        return any(map(self.places.body.get, HANDLES))


def _piece(content: Json, part: Json) -> Piece:
    other = Kind.MODEL if content.get("role") == "model" else Kind.USER
    kinds = (kind for kind in _FIELDS if part is not content and field(part, _FIELDS[kind]))
    return Piece(next(kinds, other), content, part)


def _label(piece: Piece, key: str) -> str:
    return str(field(piece.value, _FIELDS[piece.kind], key) or "") if piece.kind in _FIELDS else ""


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _GeminiPairing(places).mend()
