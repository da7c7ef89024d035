"""Postgres messages one by one, for what no driver would send or show."""

import os
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg

from .clients import Row

TIMEOUT_SECONDS = 60
SSL_REQUEST, GSS_REQUEST = (struct.pack("!ihh", 8, 1234, code) for code in (5679, 5680))

Message = tuple[bytes, bytes]


def message(tag: bytes, body: bytes = b"") -> bytes:
    return tag + struct.pack("!i", len(body) + 4) + body


SYNC, FLUSH = message(b"S"), message(b"H")
STARTUP = message(b"", b"\0\3\0\0user\0anyone\0\0")


def query(sql: str) -> bytes:
    return message(b"Q", _strings(sql))


def parse(sql: str, name: str = "", oids: Sequence[int] = ()) -> bytes:
    return message(b"P", _strings(name, sql) + struct.pack(f"!H{len(oids)}I", len(oids), *oids))


def bind(statement: str = "", portal: str = "", values: Sequence[bytes] = (), binary: bool = False) -> bytes:
    """`binary` is the format of the values and of the results."""
    formats = struct.pack("!hh", 1, binary)
    listed = struct.pack("!H", len(values)) + b"".join(struct.pack("!i", len(value)) + value for value in values)
    return message(b"B", _strings(portal, statement) + formats + listed + formats)


def describe(kind: str, name: str = "") -> bytes:
    return message(b"D", _strings(kind + name))


def execute(portal: str = "", rows: int = 0) -> bytes:
    return message(b"E", _strings(portal) + struct.pack("!i", rows))


def close(kind: str, name: str) -> bytes:
    return message(b"C", _strings(kind + name))


def extended(sql: str, rows: int = 0, binary: bool = False) -> bytes:
    """One statement of a pipeline."""
    return parse(sql) + bind(binary=binary) + describe("P") + execute(rows=rows)


def fields(body: bytes) -> dict[str, str]:
    """Of an error or a notice."""
    return {chr(field[0]): field[1:].decode(errors="replace") for field in body.split(b"\0") if field}


class Wire:
    """A driver whose connection this is can go on afterwards, if every answer has been read."""

    def __init__(self, connection: psycopg.Connection[Row] | socket.socket) -> None:
        self.descriptor = connection.fileno()

    def send(self, data: bytes) -> None:
        while data:
            select.select([], [self.descriptor], [], TIMEOUT_SECONDS)
            data = data[os.write(self.descriptor, data) :]

    def receive(self) -> Message:
        tag, length = struct.unpack("!ci", self._read(5))
        return tag, self._read(length - 4)

    def until(self, last: bytes) -> list[str]:
        """Reads up to a message of type `last`, and returns the command tags and the errors' SQLSTATEs."""
        outcomes: list[str] = []
        for tag, body in iter(self.receive, None):
            if tag == last:
                break
            if tag in b"CE":
                outcomes.append(fields(body)["C"] if tag == b"E" else body[:-1].decode())
        return outcomes

    def exchange(self, data: bytes) -> list[Message]:
        """Sends what ends in one query or `Sync`, and returns the answer in the parts on which servers must agree."""
        self.send(data)
        answer: list[Message] = []
        while not answer or answer[-1][0] != b"Z":
            tag, body = self.receive()
            if tag in b"EN":
                body = fields(body)["C"].encode()
                # A server may fail before or after it has described the rows.
                if tag == b"E" and answer and answer[-1][0] == b"T":
                    answer.pop()
            elif tag == b"T":
                body = _without_origins(body)
            if tag != b"S":
                answer.append((tag, body))
        return answer

    def hang_up(self) -> None:
        with socket.socket(fileno=os.dup(self.descriptor)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not select.select([self.descriptor], [], [], TIMEOUT_SECONDS)[0]:
                raise TimeoutError("the server did not answer")
            more = os.read(self.descriptor, count - len(data))
            if not more:
                raise ConnectionError("the server closed the connection")
            data += more
        return data


@contextmanager
def dial(port: int) -> Iterator[socket.socket]:
    with socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield connection


def _strings(*texts: str) -> bytes:
    return b"".join(text.encode() + b"\0" for text in texts)


def _without_origins(description: bytes) -> bytes:
    """Each column's name, type and format."""
    kept, rest = b"", description[2:]
    while rest:
        name, _, rest = rest.partition(b"\0")
        oid, form = struct.unpack("!6xI6xh", rest[:18])
        kept, rest = kept + b"%s:%d:%d " % (name, oid, form), rest[18:]
    return kept
