"""The sandbox's name server. It makes up an address for each name, such as compose's `db`."""

from __future__ import annotations

import re
import socket
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32

from isolation_suite.model.routes import MADE_UP, NOWHERE

_HEADER = 12
_ADDRESS_RECORD = b"\0\1\0\1"
_FOUND, _NO_SUCH_NAME = 0x8180, 0x8183

names: dict[str, str] = {}
"""By address, each name that has been asked for."""


def made_up_address(name: str) -> str:
    bare = _bare(name)
    number = crc32(bare.encode())
    address = f"{MADE_UP[number & 1]}{number >> 1 & 255}.{1 + (number >> 9) % 254}"
    names[address] = bare
    return address


def serve(client: socket.socket) -> None:
    with client, suppress(OSError, ValueError, IndexError):
        while query := client.recv(512):
            client.send(_answer(query))


def _answer(query: bytes) -> bytes:
    labels, end = [], _HEADER
    while size := query[end]:
        labels.append(query[end + 1 : end + 1 + size].decode())
        end += 1 + size
    name, question = _bare(".".join(labels)), query[_HEADER : end + 5]
    known = not name.endswith(NOWHERE) and name != socket.gethostname().lower()
    records = []
    if known and question.endswith(_ADDRESS_RECORD):
        address = socket.inet_aton(made_up_address(name))
        records = [b"\xc0\x0c" + _ADDRESS_RECORD + struct.pack("!IH", 0, 4) + address]
    counts = struct.pack("!5H", _FOUND if known else _NO_SUCH_NAME, 1, len(records), 0, 0)
    return b"".join([query[:2], counts, question, *records])


def _bare(name: str) -> str:
    """Without the domains that the C library tries on every name."""
    return re.sub(rf"(\.({_searched()}))*$", "", name.lower().rstrip("."), count=1)


@cache
def _searched() -> str:
    lines = []
    with suppress(OSError):
        lines = re.findall(r"(?m)^(?:search|domain)\s(.*)", Path("/etc/resolv.conf").read_text())
    return "|".join(re.escape(domain.lower()) for line in lines for domain in line.split())
