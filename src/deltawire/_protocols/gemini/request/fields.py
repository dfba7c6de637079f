"""The base of Gemini's reader, which finds a field in either spelling and knows its path."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import TypeVar

from deltawire._base.enums import Json
from deltawire._core import loads
from deltawire._model.requests.neutral import Path
from deltawire._protocols.common.tool_fields import VendorReader
from deltawire._protocols.gemini.spelling import both, key_of

T = TypeVar("T")

_spellings = cache(both)


class LooseReader(VendorReader):
    """Each method takes a field's name in camel case. Paths have the client's own spelling."""

    protocol = "gemini"
    vendor = "google"

    def optional(self, source: Json, name: str, kind: type[T], path: Path) -> T | None:
        return self.maybe(source, key_of(source, name), kind, path)

    def required(self, source: Json, name: str, kind: type[T], path: Path) -> T:
        return self.need(source, key_of(source, name), kind, path)

    def child(self, source: Json, name: str, path: Path) -> tuple[Json, Path]:
        """The object in a field, which is empty if there is none, and its path."""
        key = key_of(source, name)
        return self.maybe(source, key, dict, path) or {}, (path, key)

    def children(self, source: Json, name: str, path: Path) -> Iterator[tuple[Json, Path]]:
        """Each object in a field's list, with its path. A lone object stands for a list."""
        key = key_of(source, name)
        if isinstance(value := source.get(key), dict):
            return iter([(value, (path, key))])
        return self.objects([] if value is None else value, (path, key))

    def strings(self, source: Json, name: str, path: Path) -> list[str]:
        """The strings in a field's list. A lone string stands for a list."""
        key = key_of(source, name)
        lone = source.get(key)
        values = [lone] if isinstance(lone, str) else self.maybe(source, key, list, path) or []
        for index, value in enumerate(values):
            if not isinstance(value, str):
                raise self.report.malformed((path, key, index), "a string", value)
        return values

    def number(self, source: Json, name: str, path: Path, is_whole: bool) -> float | None:
        """A number. Any may come as a text, and an integer as a float, as the SDK's `topK` does."""
        key = key_of(source, name)
        value = source.get(key)
        if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", value):
            value = loads(value)
        if is_whole and isinstance(value, float) and value.is_integer():
            return int(value)
        if value is None or type(value) is int or (isinstance(value, float) and not is_whole):
            return value
        raise self.report.malformed((path, key), "an integer" if is_whole else "a number", value)

    def rest(self, source: Json, path: Path, *read: str, hints: Collection[str] = ()) -> None:
        """Report the fields of an object other than those that were `read`."""
        if not (known := _spellings(*read)).issuperset(source):
            self.report.unread(source, known, path, _spellings(*hints))
