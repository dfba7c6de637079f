"""Reading an upstream's JSON values, which may have any type, and reporting those left unread."""

from typing import Any

from deltawire._core import Assembler, dumps
from deltawire._model.errors import wrong_type


def object_of(value: Any, field: str) -> dict[str, Any]:
    """An object that its frame cannot be read without."""
    if type(value) is not dict:
        raise wrong_type(field, value)
    return value


def list_of(value: Any) -> list[Any]:
    """A list, also from nothing or from a lone entry."""
    return value if type(value) is list else [value] if value else []


def name_of(value: Any, field: str) -> str | None:
    """A type, name or reason. Blank means absent."""
    if value and type(value) is not str:
        raise wrong_type(field, value)
    return value or None


def label_of(value: Any, field: str) -> Any:
    """An id or index. It is only ever a key, so any scalar will do."""
    if type(value) is dict or type(value) is list:
        raise wrong_type(field, value)
    return value


def text_of(stream: Assembler, value: Any) -> str:
    """Text. Some servers parse what the model wrote, and send 4 for "4"."""
    if type(value) is str:
        return value
    if value is None or value in ({}, []):
        return ""
    stream.quirk("content_as_json")
    return dumps(value).decode()


def is_blank(value: Any) -> bool:
    """Whether a value is a placeholder: nothing, or only zeros and empty values."""
    if type(value) is dict:
        return all(map(is_blank, value.values()))
    return all(map(is_blank, value)) if type(value) is list else not value


def covers(later: Any, earlier: Any) -> bool:
    """Whether one form of a thing holds all that another, perhaps unfinished, form does."""
    if later == earlier:
        return True
    if type(later) is type(earlier):
        if type(later) is dict:
            return all(covers(later.get(name), value) for name, value in earlier.items())
        if type(later) is list:
            return len(later) >= len(earlier) and all(map(covers, later, earlier))
        if type(later) is str:
            return later.startswith(earlier)
    return is_blank(earlier)


def report_unread(
    stream: Assembler, fields: dict[str, Any], read: frozenset[str], path: str
) -> None:
    """Report each field that is not among those `read`."""
    if not read.issuperset(fields):
        for name, value in fields.items():
            if name not in read and not is_blank(value):
                stream.lose(f"{path}.{name}", "native_field", "the field has no known form")


def report_conflict(stream: Assembler, path: str) -> None:
    """Report a field that was stated twice, with values that do not agree."""
    stream.lose(path, "conflicting_field", "it was stated twice, and only one value stands")
