"""How a Chat history spells its calls and results, for the rule that pairs them."""

from collections.abc import Iterable

from deltawire._base.enums import Json
from deltawire._model.requests.history import NO_RESULT
from deltawire._protocols.common.pairing import Kind, Pairing, Piece, headed
from deltawire._protocols.common.places import Places


class _ChatPairing(Pairing):
    joins_messages = False

    def pieces(self) -> Iterable[Piece]:
        for message in self.places.messages():
            if message.get("role") == "tool":
                yield Piece(Kind.RESULT, message, message, str(message.get("tool_call_id")))
                continue
            kind = Kind.MODEL if message.get("role") == "assistant" else Kind.USER
            yield Piece(kind, message, message)
            for call in self.places.objects(message, "tool_calls"):
                yield Piece(Kind.CALL, message, call, str(call.get("id")))

    def missing_result(self, call: Json) -> Json:
        return {"role": "tool", "tool_call_id": call.get("id"), "content": NO_RESULT}

    def make_text(self, result: Piece) -> None:
        content = headed(result.value.get("content"), "text")
        result.value.clear()
        result.value.update(role="user", content=content)


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _ChatPairing(places).mend()
