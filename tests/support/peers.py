"""Independent servers for the gateway's client to meet, each on a loopback port."""

import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import h11
import pytest

from tests.support.harness import wait_for


@contextmanager
def scripted(answer):
    """A server that h11 reads requests for. `answer(socket, request, body)` writes raw bytes.

    It gives its URL, and for each connection the list of its requests with their bodies.
    """
    seen = []

    def serve(connection, requests):
        with suppress(OSError), connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while asked := _read_request(connection):
                requests.append(asked)
                if answer(connection, *asked) == "close":
                    return

    def accept():
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                seen.append([])
                threading.Thread(target=serve, args=(connection, seen[-1]), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", seen
        listener.shutdown(socket.SHUT_RDWR)


def _read_request(connection):
    parser, request, body = h11.Connection(h11.SERVER), None, b""
    while True:
        event = parser.next_event()
        if event is h11.NEED_DATA:
            parser.receive_data(connection.recv(1 << 16))
        elif isinstance(event, h11.Request):
            request = event
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            assert parser.trailing_data[0] == b"", "bytes follow the request"
            return request and (request, body)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def _running(name, folder, port, *arguments):
    program = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if program is None:
        pytest.skip(f"{name} is not installed")
    log = folder / f"{name}.log"

    def listens():
        assert process.poll() is None, log.read_text()
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", port)) == 0

    with log.open("wb") as output:
        process = subprocess.Popen([program, *arguments], stdout=output, stderr=output)
    try:
        wait_for(listens)
        yield port
    finally:
        process.kill()
        process.wait()


def nginx_config(servers):
    """One process in the foreground, which writes only under its prefix."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    return f"""daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
        events {{ worker_connections 16384; }}
        http {{ {folders} access_log off; proxy_buffering off; proxy_http_version 1.1; {servers} }}
        """


def nginx(folder, upstream, certificate=None, settings=""):
    """nginx in front of `upstream`, with TLS if it is given one of trustme's certificates."""
    port, tls = free_port(), ""
    if certificate:
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        tls = "ssl; ssl_certificate server.pem; ssl_certificate_key server.pem"
    server = f"listen 127.0.0.1:{port} {tls}; {settings} location / {{ proxy_pass {upstream}; }}"
    (folder / "nginx.conf").write_text(nginx_config(f"server {{ {server} }}"))
    return _running("nginx", folder, port, "-e", "stderr", "-p", folder, "-c", "nginx.conf")


def tinyproxy(folder, settings=""):
    port, config = free_port(), folder / "tinyproxy.conf"
    config.write_text(f"Port {port}\nListen 127.0.0.1\nTimeout 20\nLogLevel Connect\n{settings}\n")
    return _running("tinyproxy", folder, port, "-d", "-c", config)
