"""Response ids that lead back to their issuer, and work only with the key that received them.

    resp_dw3f9a1c07be_resp_123   tagged: an issuer, and the id by which that upstream knows it
    resp_dw_<40 hex digits>      minted: for a translated reply, which no upstream remembers
    resp_dwk<base64>             locked: an upstream's id, encrypted for one client

All clients share the upstream's account, so to the upstream an id is all the proof that it needs.
A client therefore gets each id encrypted under its own key, and only what that key unlocks goes
upstream. A mere signature would not do: another client could sign the id with its own key. Nothing
is stored and no other secret is involved, so ids outlive workers, restarts and other keys.

Each delta of a stream restates its item's id, and parsing it to lock that would cost several times
what relaying it does:

    data: {"type":"response.output_text.delta","item_id":"msg_1","delta":"Hi"}

So the member that the latest parsed frame had locked is remembered as bytes. It is replaced as it
stands in frames that can be seen to hold no other id. All others are parsed.

Ids are locked for a gateway's only key too. Once a second key is added, no one could tell whose a
bare id was, and the first client's conversations would end.
"""

import hmac
import os
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from hashlib import shake_256

from deltawire._core import dumps, loads
from deltawire._model.requests.rules import Chaining

_TAG_BYTES = 12
_LOCKED = re.compile(r"[a-z]{1,8}_dwk([\w-]{18,})", re.ASCII).fullmatch
_KIND = re.compile(r"[a-z]{1,8}(?=_)").match
_DATA = re.compile(rb"(?<![^\r\n])(data: ?)(\{[^\r\n]*)")
_MEMBER = re.compile(rb'("\w+")(: ?)"([\w.:-]+)"').match
_LETTER_ESCAPE = b"\\u00"  # With this a name can be spelled so that no search finds it.
_BACKSLASH = _LETTER_ESCAPE[0]  # One byte is found far faster, and few frames have it.

_TAGGED = re.compile(r"resp_dw([0-9a-f]{10})_(.+)", re.DOTALL).fullmatch
_MINTED = re.compile(r"resp_dw_[0-9a-f]{40}").fullmatch


def mint_id() -> str:
    """Return a new id for a response that no upstream remembers."""
    return f"resp_dw_{os.urandom(20).hex()}"


def is_minted(response_id: str) -> bool:
    return _MINTED(response_id) is not None


def tag_id(issuer: str, upstream_id: str | None) -> str:
    """Return an id that names its issuer, or a minted one if the upstream gave none."""
    return f"resp_dw{issuer}_{upstream_id}" if upstream_id else mint_id()


def untag_id(response_id: str) -> tuple[str | None, str]:
    """Return the issuer, if the id names one, and the id that the issuer knows."""
    found = _TAGGED(response_id)
    return (found[1], found[2]) if found else (None, response_id)


class OwnedIds:
    """One client's ids. Bare ids are its own too, unless several keys share the gateway.

    A gateway without client keys locks nothing, so a locked id there is its upstream's own form.
    """

    __slots__ = ("_chaining", "_has_keys", "_key", "_locked", "_member", "_name_end", "is_shared")

    def __init__(
        self, owner: str, is_shared: bool, chaining: Chaining, has_keys: bool = True
    ) -> None:
        self._chaining, self._has_keys = chaining, has_keys
        self._key, self.is_shared = owner.encode(), is_shared
        self._locked: dict[str, str] = {}
        self._name_end = chaining.id_suffix + b'"'
        self._member: tuple[bytes, bytes] | None = None  # as it comes, and as it is locked

    def lock(self, bare: str) -> str:
        """Return an id encrypted for this client. It keeps the prefix that tells its kind."""
        if bare not in self._locked:
            data, kind = bare.encode(errors="replace"), _KIND(bare)
            tag = self._tag(data)
            text = urlsafe_b64encode(tag + self._masked(data, tag)).decode().rstrip("=")
            self._locked[bare] = f"{kind[0] if kind else 'id'}_dwk{text}"
        return self._locked[bare]

    def unlock(self, shown: str) -> str | None:
        """Return the upstream's id, or None if this key did not receive it."""
        if found := _LOCKED(shown):
            with suppress(ValueError):
                data = urlsafe_b64decode(found[1] + "==")
                tag = data[:_TAG_BYTES]
                bare = self._masked(data[_TAG_BYTES:], tag)
                if hmac.compare_digest(tag, self._tag(bare)):
                    self._locked[shown] = shown  # A reply that echoes it must not lock it again.
                    return bare.decode()
        if self.is_shared or (found and self._has_keys):
            # Were an answer that echoes it to lock it, any id could be made this client's own.
            self._locked[shown] = shown
            return None
        return shown

    def is_locked(self, shown: str) -> bool:
        return _LOCKED(shown) is not None

    def lock_reply(self, content: bytes) -> bytes:
        """Return the JSON of a response or an event with its ids locked."""
        try:
            reply = loads(content.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            return content  # The frame at fault in a failed stream.
        self._chaining.lock_reply(reply, self)
        try:
            return dumps(reply)
        except RecursionError:  # It can be read, but is too deep to be written.
            for bare, locked in self._locked.items():
                content = content.replace(dumps(bare), dumps(locked))
            return content

    def lock_frames(self, frames: bytes) -> bytes:
        """Return whole frames of a stream with the ids in their data locked."""
        if self._member and (_BACKSLASH not in frames or frames.find(_LETTER_ESCAPE) < 0):
            bare, locked = self._member
            around = frames.split(bare)
            if frames.count(self._name_end) == len(around) - 1:
                return locked.join(around)
        return _DATA.sub(self._lock_line, frames)

    def _lock_line(self, line: re.Match[bytes]) -> bytes:
        """Return a data line with its ids locked. If it has only one, remember that member."""
        data, written = line[2], self.lock_reply(line[2])
        before, *after = data.split(self._name_end, 2)
        if len(after) == 1 and (found := _MEMBER(data, before.rfind(b'"'))):
            name, colon, bare = found.groups()
            locked = dumps(self._locked.get(bare.decode()))
            # A name may end like an id's and yet be left alone, as a call's id is.
            if locked != b"null" and b"%b:%b" % (name, locked) in written:
                self._member = found[0], name + colon + locked
        return line[1] + written

    def _tag(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")[:_TAG_BYTES]

    def _masked(self, data: bytes, tag: bytes) -> bytes:
        # The tag doubles as the nonce, as in SIV mode. The standard library has no cipher.
        mask = shake_256(self._key + tag).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))
