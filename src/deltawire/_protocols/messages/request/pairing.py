"""How a Messages history spells its calls and results, for the rule that pairs them."""

from collections.abc import Iterable

from deltawire._base.enums import Json
from deltawire._model.requests.history import NO_RESULT
from deltawire._protocols.common.pairing import Kind, Pairing, Piece, headed
from deltawire._protocols.common.places import Places
from deltawire._protocols.messages.request.state import continues_thread


class _MessagesPairing(Pairing):
    parts_field = "content"

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self._texts: dict[int, list[Json]] = {}  # the blocks for each lone result, by its `id`

    def pieces(self) -> Iterable[Piece]:
        for message in self.places.messages():
            other = Kind.MODEL if message.get("role") == "assistant" else Kind.USER
            for block in self.places.objects(message, "content") or [message]:
                if block is message or block.get("type") not in ("tool_use", "tool_result"):
                    yield Piece(other, message, block)
                elif block["type"] == "tool_use":
                    yield Piece(Kind.CALL, message, block, str(block.get("id")))
                else:
                    yield Piece(Kind.RESULT, message, block, str(block.get("tool_use_id")))

    def missing_result(self, call: Json) -> Json:
        return {
            "type": "tool_result",
            "tool_use_id": call.get("id"),
            "content": NO_RESULT,
            "is_error": True,
        }

    def make_text(self, result: Piece) -> None:
        self._texts[id(result.value)] = headed(result.value.get("content"), "text")

    def continues_stored_history(self) -> bool:
        return continues_thread(self.places.body)

    def mend(self) -> None:
        super().mend()
        # One result may become several blocks, so each message is rewritten once, at the end.
        for message in self.places.messages() if self._texts else ():
            if isinstance(blocks := message.get("content"), list):
                # A new list, so that `Places` will copy the client's own blocks that it holds.
                message["content"] = [
                    new for old in blocks for new in self._texts.get(id(old), [old])
                ]


def pair_calls(places: Places) -> None:
    """Give each call a result that follows its turn, and make text of a result without a call."""
    _MessagesPairing(places).mend()
