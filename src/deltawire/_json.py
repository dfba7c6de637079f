"""JSON that never changes a value: long integers, long decimals and lone surrogates survive."""

from deltawire._core import dumps, loads, rounded_loads

__all__ = ["dumps", "loads", "rounded_loads"]
