"""Expiring key-value stores with atomic updates, shared by processes."""

import os

from deltawire._base.errors import StoreError
from deltawire.stores._base import Store
from deltawire.stores._redis import RedisStore
from deltawire.stores._sqlite import SQLiteStore

__all__ = ["RedisStore", "SQLiteStore", "Store", "StoreError", "open_store"]


def open_store(location: str | os.PathLike[str]) -> Store:
    """Open a SQLite path, or a `redis://`, `rediss://` or `unix://` URL."""
    scheme, is_url, _ = os.fspath(location).partition("://")
    if not is_url:
        return SQLiteStore(location)
    if scheme in ("redis", "rediss", "unix"):
        return RedisStore(os.fspath(location))
    raise ValueError(f"a store is a SQLite path or a redis:// URL, not a {scheme}:// URL")
