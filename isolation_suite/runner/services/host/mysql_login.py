"""The handshake of MySQL and MariaDB, which is made separately with the client and the server.

A client on TCP and a server on a Unix socket disagree about how a password is sent, so the
client's packets cannot be forwarded. The server checks no grants, and gets an empty password.
"""

from __future__ import annotations

import socket
from dataclasses import dataclass

from isolation_suite.runner.services.host.server import exactly

_CONNECT_WITH_DATABASE, _TLS, _PLUGIN_AUTHENTICATION = 0x8, 0x800, 0x80000
_PROTOCOL_VERSION = 10
_RESPONSE_HEADER_SIZE = 32
_AUTHENTICATION_SWITCH = b"\xfe"
_FAST_AUTHENTICATION_SUCCESS = b"\x01\x03"
_CACHING_SHA2, _NATIVE = b"caching_sha2_password", b"mysql_native_password"
_NONCE = b"isolation-suite-auth"
"""With a constant nonce, equal passwords have equal hashes. It must have 20 bytes."""
_ACCESS_DENIED = 1045


class PacketStream:
    """One side of a handshake, with its own sequence numbers."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._next_sequence_number = 0

    def receive(self) -> bytes:
        header = exactly(self._connection, 4)
        self._next_sequence_number = header[3] + 1
        return exactly(self._connection, int.from_bytes(header[:3], "little"))

    def send(self, payload: bytes) -> None:
        header = len(payload).to_bytes(3, "little") + bytes([self._next_sequence_number])
        self._next_sequence_number += 1
        self._connection.sendall(header + payload)


@dataclass(frozen=True)
class Login:
    user: str
    password_hash: bytes
    """Empty if the client has no password."""
    database: str
    plugin: bytes
    server_response: bytes
    """The client's handshake response, with an empty password."""


def receive_login(client: PacketStream, server: PacketStream) -> Login:
    """Forward the server's greeting, and read the client's answer."""
    greeting = bytearray(server.receive())
    if greeting[0] != _PROTOCOL_VERSION:  # It is an error, such as "Too many connections".
        client.send(bytes(greeting))
        raise EOFError
    nonce_start = greeting.index(0) + 5
    greeting[nonce_start : nonce_start + 8] = _NONCE[:8]
    greeting[nonce_start + 10] &= ~(_TLS >> 8)
    greeting[nonce_start + 27 : nonce_start + 39] = _NONCE[8:]
    server_plugin = bytes(greeting[nonce_start + 40 :]).rstrip(b"\0")
    client.send(bytes(greeting))

    response = client.receive()
    header, fields = response[:_RESPONSE_HEADER_SIZE], response[_RESPONSE_HEADER_SIZE:]
    flags = int.from_bytes(header[:4], "little")
    user, _, fields = fields.partition(b"\0")
    if not fields:  # The client insists on TLS.
        raise EOFError
    password_hash, fields = fields[1 : 1 + fields[0]], fields[1 + fields[0] :]
    server_response = header + user + b"\0\0"
    database, plugin = b"", server_plugin
    if flags & _CONNECT_WITH_DATABASE:
        database, _, fields = fields.partition(b"\0")
        server_response += database + b"\0"
    if flags & _PLUGIN_AUTHENTICATION:
        plugin, _, fields = fields.partition(b"\0")
        server_response += server_plugin + b"\0"
    if plugin != server_plugin and plugin in (_CACHING_SHA2, _NATIVE):
        # A client that prefers another plugin withholds its password until it is asked again.
        client.send(_AUTHENTICATION_SWITCH + plugin + b"\0" + _NONCE + b"\0")
        password_hash = client.receive()
    return Login(
        user=user.decode(errors="replace"),
        password_hash=b"" if password_hash == b"\0" else password_hash,
        database=database.decode(errors="replace"),
        plugin=plugin,
        server_response=server_response + fields,
    )


def accept_login(login: Login, client: PacketStream, server: PacketStream) -> None:
    """Log in to the server, and forward its verdict, which may be "Unknown database"."""
    server.send(login.server_response)
    verdict = server.receive()
    while verdict.startswith(_AUTHENTICATION_SWITCH):
        server.send(b"")
        verdict = server.receive()
    if login.plugin == _CACHING_SHA2 and login.password_hash:
        client.send(_FAST_AUTHENTICATION_SUCCESS)
    client.send(verdict)


def refuse_login(login: Login, client: PacketStream) -> None:
    has_password = "YES" if login.password_hash else "NO"
    message = f"Access denied for user '{login.user}'@'localhost' (using password: {has_password})"
    client.send(b"\xff" + _ACCESS_DENIED.to_bytes(2, "little") + b"#28000" + message.encode())
