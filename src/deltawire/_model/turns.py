"""What the tool loop asks of each protocol's `turns` module."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from deltawire._core import Part
from deltawire._model.replies.decoder import Json
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import spell


class Answer(NamedTuple):
    """The result of one call, as the model is to see it."""

    call_id: str
    content: str | list[Json]  # a list is in the protocol's own form
    is_error: bool
    free_form: bool
    attachments: Sequence[Json] = ()  # messages to follow, with what a result cannot hold


def not_strict(tool: str, at: Path, problem: str) -> ValueError:
    """The error for a schema that a provider would refuse in a strict tool."""
    return ValueError(f"{tool} cannot be strict, since schema{spell(at)} {problem}")


class Turns(Protocol):
    """No function changes its arguments. Those that return fields return the ones to replace."""

    # The field that holds the conversation, and that which names one the server keeps, if any.
    HISTORY_FIELD: str
    STORED_HISTORY_FIELD: str

    def define(self, labels: Json, schema: Json, strict: bool, /) -> Json:
        """A tool's definition, from its name and description and the schema of its arguments."""

    def name_of(self, definition: Json, /) -> str | None: ...

    def for_loop(self, request: Json, /) -> Json:
        """The fields that make a streamed response state its usage, and fit to be sent back."""

    def results_in(self, history: list[Json], /) -> tuple[list[str | list[Json]], list[Json]]:
        """The content of each result in a history of one turn's calls, and their attachments."""

    def follow(
        self, request: Json, response: Json, answers: Sequence[Answer], chain: bool, /
    ) -> Json:
        """The request that continues after a whole response."""

    def unforced(self, choice: object, /) -> object:
        """The tool choice that also lets the model answer."""

    def client_items(self, native_parts: Sequence[Part], /) -> list[str]:
        """The types of the items, other than tool calls, that wait for the client to act."""
