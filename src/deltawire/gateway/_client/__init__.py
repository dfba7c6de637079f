"""The gateway's HTTP/1.1 client, which hands on a body's bytes from the socket's own callback.

httptools does all parsing and asyncio all TLS. `dial` opens a socket, a `Link` reads responses from
it, and the `ConnectionPool` lends links to requests. Redirects, cookies and proxy variables are
ignored.
"""
