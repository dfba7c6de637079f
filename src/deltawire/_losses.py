"""The record of something that a translation could not carry."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Loss:
    """`path` points into the source, `code` is stable, and `detail` never quotes content."""

    path: str
    code: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.code} at {self.path}" + (f": {self.detail}" if self.detail else "")
