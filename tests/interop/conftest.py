import socket

import pytest


@pytest.fixture
def home(tmp_path):
    """The home directory of an agent, which may run only where nothing but loopback exists."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("the clients run only in a namespace without a network: use `make interop`")
    (tmp_path / "home").mkdir()
    return tmp_path / "home"
