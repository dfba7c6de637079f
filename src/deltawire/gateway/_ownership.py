"""Locking a Responses upstream's ids to the client key that received them.

All clients share the upstream's account, so to the upstream an id is all the proof that it needs.
A client therefore gets each id encrypted under its own key, and only what that key unlocks goes
upstream. A mere signature would not do: another client could sign the id with its own key. Nothing
is stored and no other secret is involved, so ids outlive workers, restarts and other keys.
"""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from hashlib import shake_256
from typing import Any

from deltawire._json import dumps, loads
from deltawire.gateway._client import Failure, refusal
from deltawire.protocols.responses.request_state import is_reference

Json = dict[str, Any]

_TAG_BYTES = 12
_LOCKED = re.compile(r"[a-z]{1,8}_dwk([\w-]{18,})", re.ASCII).fullmatch
_KIND = re.compile(r"[a-z]{1,8}(?=_)").match
_DATA = re.compile(rb"(?<![^\r\n])(data: ?)(\{[^\r\n]*)")
_ID_FIELDS = ("id", "item_id", "response_id", "previous_response_id", "approval_request_id")


class OwnedIds:
    """One client's ids. Bare ids are its own too, unless several keys share the gateway."""

    __slots__ = ("_key", "_locked", "is_shared")

    def __init__(self, owner: str, is_shared: bool) -> None:
        self._key, self.is_shared = owner.encode(), is_shared
        self._locked: dict[str, str] = {}

    def lock(self, bare: str) -> str:
        """Equal ids lock alike, and keep the prefix by which clients tell their kind."""
        if bare not in self._locked:
            data, kind = bare.encode(errors="replace"), _KIND(bare)
            tag = self._tag(data)
            text = urlsafe_b64encode(tag + self._masked(data, tag)).decode().rstrip("=")
            self._locked[bare] = f"{kind[0] if kind else 'id'}_dwk{text}"
        return self._locked[bare]

    def unlock(self, shown: str) -> str | None:
        """The upstream's id, or None if this key did not receive it."""
        if found := _LOCKED(shown):
            with suppress(ValueError):
                data = urlsafe_b64decode(found[1] + "==")
                tag = data[:_TAG_BYTES]
                bare = self._masked(data[_TAG_BYTES:], tag)
                if hmac.compare_digest(tag, self._tag(bare)):
                    self._locked[shown] = shown  # A reply that echoes it must not lock it again.
                    return bare.decode()
        return None if self.is_shared else shown

    def unlock_items(self, body: Json) -> Json:
        """A request with its items' ids unlocked. Raises `Failure` if it needs another's."""
        if self.is_shared and body.get("conversation"):
            raise _not_owned("conversation", "the gateway cannot tell whose it is")
        if not isinstance(items := body.get("input"), list):
            return body
        return body | {"input": [self._unlock_item(item, at) for at, item in enumerate(items)]}

    def lock_reply(self, content: bytes) -> bytes:
        """A response or an event, with its ids locked."""
        try:
            reply = loads(content.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            return content  # The frame at fault in a failed stream.
        self._lock_fields(reply)
        return dumps(reply)

    def lock_frames(self, frames: bytes) -> bytes:
        return _DATA.sub(lambda line: line[1] + self.lock_reply(line[2]), frames)

    def _lock_fields(self, value: Any) -> None:
        if isinstance(value, dict):
            for name in _ID_FIELDS:
                if (bare := value.get(name)) and isinstance(bare, str):
                    value[name] = self.lock(bare)
            items = value.get("output") if isinstance(value.get("output"), list) else ()
            for inner in (value.get("response"), value.get("item"), *(items or ())):
                self._lock_fields(inner)

    def _unlock_item(self, item: Any, index: int) -> Any:
        if not isinstance(item, dict):
            return item
        item = item.copy()
        for name in ("id", "approval_request_id"):
            if not isinstance(shown := item.get(name), str):
                continue
            if bare := self.unlock(shown):
                item[name] = bare
            elif name != "id" or _stands_for_stored(item):
                raise _not_owned(f"input[{index}].{name}", "it was not issued under this key")
            elif _LOCKED(shown):
                del item[name]  # The item brings its own content, and the id names nothing.
        return item

    def _tag(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")[:_TAG_BYTES]

    def _masked(self, data: bytes, tag: bytes) -> bytes:
        # The tag doubles as the nonce, as in SIV mode. The standard library has no cipher.
        mask = shake_256(self._key + tag).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))


def _stands_for_stored(item: Json) -> bool:
    """Whether the upstream would look the item up by its id."""
    if item.get("type") in ("reasoning", "compaction"):
        return not item.get("encrypted_content")
    return is_reference(item) or (
        item.get("type") == "image_generation_call" and not item.get("result")
    )


def _not_owned(path: str, why: str) -> Failure:
    return refusal(400, "item_not_found", f"{path} cannot be used with several client keys: {why}")
