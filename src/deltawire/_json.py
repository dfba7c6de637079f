"""JSON that never changes a value: integers past 64 bits and lone surrogates survive."""

from deltawire._core import dumps, loads

__all__ = ["dumps", "loads"]
