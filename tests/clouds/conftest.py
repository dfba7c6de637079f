import socket

import pytest


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """These tests name the clouds' real hosts, and only a mock may answer for them."""
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            pytest.fail("a connection was attempted")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
