"""Finding the native fields of a reply that its client is not shown."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from deltawire._core import Usage, unlisted
from deltawire._model.losses import LossCode
from deltawire._model.replies.decoder import Json

EMPTY: tuple[object, ...] = (None, "", [], {})


class NativeFields(NamedTuple):
    """What a protocol's native data holds, as far as the writer of a reply must know."""

    # The fields that are bookkeeping, or that the neutral form has taken over.
    of_response: frozenset[str] = frozenset()
    of_part: frozenset[str] = frozenset()
    # Keys of `result.native` under which the decoder gathers fields that no protocol can show.
    groups: tuple[str, ...] = ()
    # The fields whose loss has a code of its own, in place of `native_field`.
    codes: Mapping[str, LossCode] = {}
    # Given a part's native data and whether the client speaks the same protocol: more lost names.
    nested: Callable[[Json, bool], list[str]] = lambda native, is_native: []
    unshown_usage: Callable[[Usage], list[str]] = lambda usage: []
    # Whether a text is the model's remark on its way to the answer.
    is_commentary: Callable[[object], bool] = lambda native: False

    def in_response(self, native: Json, is_native: bool) -> list[str]:
        """The fields of a response that only its own protocol can show, or that none can."""
        names = []
        for name in unlisted(native, self.of_response):
            value = native[name]
            if name in self.groups and isinstance(value, dict):
                names += [f"{name}.{field}" for field in value]
            elif not (is_native or _says_nothing(value)):
                names.append(name)
        return names

    def in_part(self, native: Json, is_native: bool) -> list[str]:
        """The same for a part."""
        names = self.nested(native, is_native)
        return names if is_native else names + unlisted(native, self.of_part)


def _says_nothing(value: object) -> bool:
    """Whether a field is empty, or only counts things that did not happen."""
    if isinstance(value, dict):
        return all(map(_says_nothing, filter(None, value.values())))
    return value in EMPTY
