"""A relay on loopback between one site and its server, which breaks a connection at a chosen request."""

import os
import socket
import ssl
import struct
from contextlib import suppress
from threading import Lock, Thread
from time import sleep


class Relay:
    """It has the server's certificate, so that it can tell the requests apart."""

    def __init__(self, server):
        self._address, self._lock, self._next, self.broken = server.address, Lock(), None, []
        self._is_down = False
        self._as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._as_server.load_cert_chain(server.certificate, server.key)
        self._as_site = ssl.create_default_context(cafile=server.ca)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        Thread(target=self._accept, daemon=True).start()

    def break_next(self, route, part, for_good=False):
        """Reset the connection in place of the "request" or the "response", or send a "garbled" response."""
        self._next = route, part, for_good

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, plain):
        with (
            suppress(OSError, EOFError),
            self._as_server.wrap_socket(plain, server_side=True) as site,
            site.makefile("rb") as requests,
        ):
            while True:
                head, body = _read(requests)
                route = head.split()[1].decode().rpartition("/")[2]
                if self._breaks(route, "request") or self._is_down:
                    break
                response = self._forward(head + body)
                is_idle = route == "pull-messages" and not response[1]
                if not is_idle and self._breaks(route, "response"):
                    sleep(2)  # for the server to act on the request before the site repeats it
                    break
                if not is_idle and self._breaks(route, "garbled"):
                    os.write(site.fileno(), bytes(64))
                site.sendall(b"".join(response))
            site.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close sends RST

    def _forward(self, request):
        host, port = self._address.host, self._address.port
        with self._as_site.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as link:
            link.sendall(request)
            with link.makefile("rb") as responses:
                return _read(responses)

    def _breaks(self, route, part):
        with self._lock:
            if self._next is None or self._next[:2] != (route, part):
                return False
            self._is_down, self._next = self._next[2], None
            self.broken.append((route, part))
            return True


def _read(stream):
    """The head and the body of one HTTP message."""
    head, length = b"", 0
    while not head.endswith(b"\r\n\r\n"):
        if not (line := stream.readline()):
            raise EOFError
        head += line
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
    return head, stream.read(length)
