"""Drivers that read a live response into the engine. Only `asynchronous` imports anyio."""
