"""The socket that the service listens on."""

import socket
import sys
from typing import Any

from tapcast.errors import BadInputError

# On Windows a selector loop crashes if it has to watch more than 512 sockets.
_MAX_CONNECTIONS = 500 if sys.platform == "win32" else None


class _BoundedListener(socket.socket):
    """Closes new connections while `limit` are open."""

    def __init__(self, listening: socket.socket, limit: int) -> None:
        super().__init__(listening.family, listening.type, listening.proto, listening.detach())
        self._limit = limit
        self._connections: list[socket.socket] = []

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        self._connections = [
            open_socket for open_socket in self._connections if open_socket.fileno() >= 0
        ]
        if len(self._connections) >= self._limit:
            connection.close()
            raise ConnectionAbortedError  # asyncio treats this as a client disconnect
        self._connections.append(connection)
        return connection, address


def open_listener(host: str, port: int) -> socket.socket:
    """Open the listening socket. Raises BadInputError if the port cannot be bound."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise BadInputError(f"cannot listen on port {port} of {host}: {error.strerror}") from None
    # asyncio sets this only on sockets that it creates. Without it, each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return _BoundedListener(listener, _MAX_CONNECTIONS) if _MAX_CONNECTIONS else listener
