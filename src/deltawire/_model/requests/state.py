"""Deciding which opaque state and which handles an upstream may see.

*State* is reasoning that only its issuer can read, such as a thinking block's signature. A *handle*
names something that a server keeps, such as `previous_response_id`. Another server rejects either.

A translated reply gives the client its state in an envelope that names the issuer. When the client
sends that back, the envelope is opened for the same issuer, and dropped for any other. State in no
envelope is *untagged*, and counts as the recipient's unless the caller names another `origin`.

Losing reasoning is only reported. Losing a handle loses history, so the request is unsupported.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from deltawire._base.enums import Json, ProtocolName
from deltawire._model.envelopes import WAS_DROPPED, Envelope, unseal
from deltawire._model.requests.neutral import Path
from deltawire._model.requests.policy import LossReport


def open_envelope(text: str, path: Path, report: LossReport) -> Envelope | None:
    """The envelope in a sealed text, or None, with a loss, if it is damaged."""
    envelope = unseal(text)
    if envelope is None:
        report.note(path, "reasoning_dropped", "the envelope was damaged")
    return envelope


def why_unusable(envelope: Envelope | None) -> str:
    """The detail of the loss for reasoning that its recipient does not own."""
    return WAS_DROPPED if envelope and not envelope.issuer else "another issuer's state"


@dataclass(slots=True)
class HeldState:
    """The state in a request that only one upstream can use."""

    issuers: set[str] = field(default_factory=set)  # of its envelopes
    untagged: bool = False  # signatures or encrypted content outside any envelope
    handle: bool = False  # `previous_response_id` and the like
    handle_issuers: set[str] = field(default_factory=set)  # of its handles in envelopes

    def __or__(self, other: "HeldState") -> "HeldState":
        """Return the state of a request that has the entries of both."""
        return HeldState(
            self.issuers | other.issuers,
            self.untagged or other.untagged,
            self.handle or other.handle,
            self.handle_issuers | other.handle_issuers,
        )


@dataclass(slots=True)
class Recipient:
    """An upstream, as far as its state is concerned."""

    protocol: ProtocolName
    issuer: str
    # A client can forge an envelope, so its content must have the shape of reasoning.
    is_state: Callable[[Json], bool]
    owns_untagged: bool = True  # whether it issued what is in no envelope

    def owns(self, envelope: Envelope) -> bool:
        """Whether this upstream issued the envelope.

        One with empty state holds nothing, and only says whose the unsigned text beside it is.
        """
        return (
            envelope.issuer == self.issuer
            and envelope.protocol == self.protocol
            and (not envelope.state or self.is_state(envelope.state))
        )


@dataclass(slots=True)
class StateFilter:
    """Judges, and records, the state met in a body that stays in its protocol."""

    recipient: Recipient
    report: LossReport
    takes_unsigned: bool = True
    held: HeldState = field(default_factory=HeldState)
    call_ids: set[str] = field(default_factory=set)
    left_out: tuple[str, list[int]] | None = None  # as `LossReport` has it

    def open(self, sealed: str, path: Path) -> Json | None:
        """The state in an envelope if it is the recipient's own, and else None with a loss.

        The state is empty for reasoning that was never signed.
        """
        envelope = open_envelope(sealed, path, self.report)
        if envelope is None:
            return None
        if envelope.state:  # Mere text is no reason to stay with a fallback.
            self.held.issuers.add(envelope.issuer)
        is_own = self.recipient.owns(envelope)
        return envelope.state if self._keeps(is_own, path, why_unusable(envelope)) else None

    def open_handle(self, sealed: str, path: Path, fits: Callable[[Json], bool]) -> Json | None:
        """The handle in an envelope if it is the recipient's own and `fits`.

        Otherwise this returns None, and reports a loss that makes the request unsupported.
        """
        self.held.handle = True
        envelope, recipient = unseal(sealed), self.recipient
        if envelope is None or envelope.protocol != recipient.protocol or not fits(envelope.state):
            self.report.note(path, "state_handle", "the envelope was damaged")
            return None
        self.held.issuers.add(envelope.issuer)
        self.held.handle_issuers.add(envelope.issuer)
        if envelope.issuer != recipient.issuer:
            self.report.note(path, "state_handle", "another upstream issued it")
            return None
        return envelope.state

    def keeps_untagged(self, path: Path) -> bool:
        """Whether state in no envelope may be sent. If not, its loss is reported."""
        self.held.untagged = True
        return self._keeps(self.recipient.owns_untagged, path, why_unusable(None))

    def keeps_unsigned(self, path: Path, is_own: bool | None = None) -> bool:
        """Whether reasoning text without state may be sent. If not, its loss is reported.

        `is_own` is what an envelope says of the text, if one came with it.
        """
        if not (self.recipient.owns_untagged if is_own is None else is_own):
            return self._keeps(False, path, "another issuer's reasoning")
        return self._keeps(self.takes_unsigned, path, "the profile replays no reasoning text")

    def keeps_handle(self, path: Path) -> bool:
        """Whether a handle in no envelope may be sent. If not, its loss is reported."""
        self.held.handle = True
        if not self.recipient.owns_untagged:
            self.report.note(path, "state_handle", "another upstream issued it")
        return self.recipient.owns_untagged

    def without_foreign_handles(self, body: Json, handles: tuple[str, ...]) -> Json:
        """A shallow copy of the body, without those `handles` that another upstream issued."""
        return {
            key: value
            for key, value in body.items()
            if key not in handles or not value or self.keeps_handle(key)
        }

    def saw_call(self, call_id: object) -> None:
        """Record a call id of the history, so that no call in the reply is given the same."""
        if isinstance(call_id, str):
            self.call_ids.add(call_id)

    def leave_out(self, key: str, kept: int) -> None:
        """Record that an entry of the array `key` was removed after so many had been kept."""
        self.left_out = self.left_out or (key, [])
        self.left_out[1].append(kept)

    def entries(self, body: Json, key: str) -> Iterator[tuple[int, Json]]:
        """Each object of the array `body[key]` with its index. Anything else is malformed."""
        values: Any = body.get(key)
        if not isinstance(values, list):
            raise self.report.malformed(key, "an array", values)
        for index, value in enumerate(values):
            if not isinstance(value, dict):
                raise self.report.malformed((key, index), "an object", value)
            yield index, value

    def _keeps(self, keep: bool, path: Path, why: str) -> bool:
        if not keep:
            self.report.note(path, "reasoning_dropped", why)
        return keep
