"""Postgres messages that no driver would send, on a connection that a driver has opened."""

import os
import select
import socket
import struct

import psycopg

from .clients import Row

TIMEOUT_SECONDS = 60


def message(tag: bytes, body: bytes = b"") -> bytes:
    return tag + struct.pack("!i", len(body) + 4) + body


class Wire:
    """The driver can go on afterwards, if every answer has been read."""

    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self.descriptor = connection.fileno()

    def send(self, data: bytes) -> None:
        while data:
            select.select([], [self.descriptor], [], TIMEOUT_SECONDS)
            data = data[os.write(self.descriptor, data) :]

    def until(self, last: bytes) -> list[str]:
        """Reads up to a message of type `last`, and returns the command tags and the errors' SQLSTATEs."""
        outcomes: list[str] = []
        while True:
            tag, length = struct.unpack("!ci", self._read(5))
            fields = self._read(length - 4).split(b"\0")
            if tag == last:
                return outcomes
            if tag == b"C":
                outcomes.append(fields[0].decode())
            if tag == b"E":
                outcomes.extend(field[1:].decode() for field in fields if field.startswith(b"C"))

    def hang_up(self) -> None:
        with socket.socket(fileno=os.dup(self.descriptor)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            select.select([self.descriptor], [], [], TIMEOUT_SECONDS)
            more = os.read(self.descriptor, count - len(data))
            if not more:
                raise ConnectionError("the server closed the connection")
            data += more
        return data
