"""Imports of optional dependencies."""

from importlib import import_module
from types import ModuleType

from deltawire._model.errors import MissingExtra


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say in one line which extra provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        message = (
            f'{error.name} is not installed: run pip install ".[{extra}]" in deltawire\'s clone'
        )
        raise MissingExtra(message, name=error.name) from None
