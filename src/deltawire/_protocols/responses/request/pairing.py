"""How a Responses history spells its calls and results, for the rule that pairs them."""

from collections.abc import Iterable

from deltawire._base.enums import Json
from deltawire._model.requests.history import NO_RESULT
from deltawire._protocols.common.pairing import Kind, Pairing, Piece, headed
from deltawire._protocols.common.places import Places
from deltawire._protocols.responses.request.state import HANDLES, is_reference

_KINDS = {
    **dict.fromkeys(("function_call", "custom_tool_call"), Kind.CALL),
    **dict.fromkeys(("function_call_output", "custom_tool_call_output"), Kind.RESULT),
}


class _ResponsesPairing(Pairing):
    def pieces(self) -> Iterable[Piece]:
        for item in self.places.messages():
            kind = str(item.get("type"))
            if kind in _KINDS:
                yield Piece(_KINDS[kind], item, item, str(item.get("call_id")))
            elif item.get("role") not in (None, "assistant"):
                yield Piece(Kind.USER, item, item)
            elif not kind.endswith(("_output", "_response")):  # Those answer other kinds of call.
                yield Piece(Kind.MODEL, item, item)

    def missing_result(self, call: Json) -> Json:
        return {
            "type": f"{call['type']}_output",
            "call_id": call.get("call_id"),
            "output": NO_RESULT,
        }

    def make_text(self, result: Piece) -> None:
        content = headed(result.value.get("output"), "input_text")
        result.value.clear()
        result.value.update(type="message", role="user", content=content)

    def continues_stored_history(self) -> bool:
        places = self.places
        return any(map(places.body.get, HANDLES)) or any(map(is_reference, places.messages()))


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _ResponsesPairing(places).mend()
