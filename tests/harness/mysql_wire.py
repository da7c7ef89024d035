"""MySQL's packets, for what no driver would send."""

import socket
import struct

from .wire import TIMEOUT_SECONDS

OK, END, ERROR = 0x00, 0xFE, 0xFF
PROTOCOL_41, SECURE_CONNECTION, PLUGIN_AUTH = 1 << 9, 1 << 15, 1 << 19


def packet(body: bytes, sequence: int = 0) -> bytes:
    return len(body).to_bytes(3, "little") + bytes([sequence]) + body


def response(plugin: bytes = b"caching_sha2_password") -> bytes:
    """To the greeting, from a user without a password."""
    return (
        struct.pack("<IIB23x", PROTOCOL_41 | SECURE_CONNECTION | PLUGIN_AUTH, 1 << 24, 46)
        + b"anyone\0\0"
        + plugin
        + b"\0"
    )


def error_number(message: bytes) -> int | None:
    return int.from_bytes(message[1:3], "little") if message[0] == ERROR else None


class MysqlWire:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
        self.reader = self.socket.makefile("rb")

    def __enter__(self) -> "MysqlWire":
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()
        self.socket.close()

    def log_in(self) -> "MysqlWire":
        self.receive()
        self.socket.sendall(packet(response(), 1))
        assert self.receive()[0] == OK
        return self

    def receive(self) -> bytes:
        header = self.reader.read(4)
        if len(header) < 4:
            raise ConnectionError("the server closed the connection")
        return self.reader.read(int.from_bytes(header[:3], "little"))

    def ask(self, body: bytes) -> bytes:
        """The first message of the answer."""
        self.socket.sendall(packet(body))
        return self.receive()

    def until_end(self) -> list[bytes]:
        """Of a list of columns or of rows, with the message that ends it."""
        messages = [self.receive()]
        while messages[-1][0] not in (END, ERROR):
            messages.append(self.receive())
        return messages

    def prepare(self, sql: str) -> bytes:
        """Returns the statement's id."""
        answer = self.ask(b"\x16" + sql.encode())
        assert answer[0] == OK, answer
        for _ in filter(None, struct.unpack("<HH", answer[5:9])):
            self.until_end()
        return answer[1:5]

    def farewell(self) -> int | None:
        """The number of the error with which the server ends the connection."""
        number = error_number(self.receive())
        assert self.reader.read(1) == b""
        return number
