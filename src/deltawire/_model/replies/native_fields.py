"""Finding the native fields of a reply that its client is not shown."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from deltawire._core import Usage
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
    unshown_usage: Callable[[Usage], Iterator[str]] = lambda usage: iter(())
    # Whether a text is the model's remark on its way to the answer.
    is_commentary: Callable[[object], bool] = lambda native: False

    def in_response(self, native: Json, is_native: bool) -> Iterator[str]:
        """The fields of a response that only its own protocol can show, or that none can."""
        for name, value in native.items():
            if name in self.groups and isinstance(value, dict):
                yield from (f"{name}.{field}" for field in value)
            elif not (is_native or name in self.of_response or _says_nothing(value)):
                yield name

    def in_part(self, native: Json, is_native: bool) -> list[str]:
        """The same for a part."""
        names = self.nested(native, is_native)
        if not is_native:
            names += [k for k, v in native.items() if k not in self.of_part and v not in EMPTY]
        return names


def _says_nothing(value: object) -> bool:
    """Whether a field is empty, or only counts things that did not happen."""
    if isinstance(value, dict):
        return all(child == 0 or _says_nothing(child) for child in value.values())
    return value in EMPTY
