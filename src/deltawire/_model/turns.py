"""What the tool loop asks of each protocol's `turns` module."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from deltawire._core import Part
from deltawire._model.replies.decoder import Json


class Answer(NamedTuple):
    """The result of one call, as the model is to see it."""

    call_id: str
    content: str
    is_error: bool
    free_form: bool


class Turns(Protocol):
    """No function changes its arguments. Those that return fields return the ones to replace."""

    # Native parts by which the provider has called some other service on the caller's behalf.
    REMOTE_CALLS: frozenset[str]
    # The field that holds the conversation, and that which names one the server keeps, if any.
    HISTORY_FIELD: str
    STORED_HISTORY_FIELD: str

    def define(self, labels: Json, schema: Json, strict: bool, /) -> Json:
        """A tool's definition, from its name and description and the schema of its arguments."""

    def name_of(self, definition: Json, /) -> str | None: ...

    def replayable(self, request: Json, /) -> Json:
        """The fields that make the response to a request fit to be sent back."""

    def follow(
        self, request: Json, response: Json, answers: Sequence[Answer], chain: bool, /
    ) -> Json:
        """The request that continues after a whole response."""

    def unforced(self, choice: object, /) -> object:
        """The tool choice that also lets the model answer."""

    def client_items(self, native_parts: Sequence[Part], /) -> list[str]:
        """The types of the items, other than tool calls, that wait for the client to act."""
