"""A port that passes connections on to a server, so that one address can outlive that server."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, listener):
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.flowing = threading.Event()  # while it is clear, the server seems to have stalled
        self.flowing.set()
        self._listener = listener
        self._port = None
        self._open = []

    def lead_to(self, server):
        """With None, the server seems dead. Either way, the open connections break."""
        self._port = server and urlsplit(server.url).port
        while self._open:
            _hang_up(self._open.pop())

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=[client], daemon=True).start()

    def _connect(self, client):
        with client, socket.socket() as server, suppress(OSError):
            self._open.append(client)
            if not self._port:
                return
            server.connect(("127.0.0.1", self._port))
            answers = threading.Thread(target=self._copy, args=[server, client], daemon=True)
            answers.start()
            self._copy(client, server)
            answers.join()

    def _copy(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(2**16):
                self.flowing.wait()
                target.sendall(data)
        _hang_up(target)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay_to(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = Relay(listener)
        relay.lead_to(server)
        threading.Thread(target=relay.accept, daemon=True).start()
        try:
            yield relay
        finally:
            relay.flowing.set()
            relay.lead_to(None)
            _hang_up(listener)
