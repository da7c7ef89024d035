"""The server's peak memory while it streams 50 million rows to a client that stalls, and then reads slowly."""

import argparse
import socket
import struct
import time
from pathlib import Path

from tests.harness import events
from tests.harness.clients import ENGINES
from tests.harness.lake import Lake
from tests.harness.server import serve
from tests.harness.wait import wait_for
from tests.harness.wire import STARTUP, Wire, dial, query

from .report import print_table, progress

ALLOWED_BYTES = 500 * 10**6
FILE_ROWS = 2_000_000
STALL_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=50_000_000, help="in the table (default: 50000000)")
    parser.add_argument("--rate", type=float, default=50, help="MB that the client reads a second (default: 50)")


def run(folder: Path, options: argparse.Namespace) -> None:
    lake = Lake(folder)
    table = lake.create(events.NAME, events.generate(1).schema)
    for first in range(0, options.rows, FILE_ROWS):
        progress(f"Writing from row {first}")
        table.append(events.generate(min(FILE_ROWS, options.rows - first), first))
    results, peaks = [], []
    for engine in ENGINES:
        progress(f"Streaming from {engine}")
        with serve(folder, lake.config()) as server, dial(server.ports["postgres"]) as connection:
            wire = Wire(connection)
            wire.exchange(STARTUP)
            wire.exchange(query(f"SET icepilot.engine = '{engine}'"))
            wire.send(query(f"SELECT id, device, account FROM {events.NAME}"))
            time.sleep(STALL_SECONDS)
            wait_for("the server to wait for the client", server.process.is_idle, seconds=600)
            started = time.perf_counter()
            size = read_slowly(connection, options.rate * 1e6, options.rows)
            seconds = time.perf_counter() - started
            peaks.append(server.process.peak_resident_bytes())
        results.append(
            [engine, f"{options.rows:,}", f"{size / 1e6:.0f} MB", f"{seconds:.0f} s", f"{peaks[-1] / 1e6:.0f} MB"]
        )
    print_table(["Engine", "Rows", "Sent", "Time", "Peak resident"], results)
    if max(peaks) > ALLOWED_BYTES:
        raise SystemExit(f"the server took more than {ALLOWED_BYTES / 1e6:.0f} MB")


def read_slowly(connection: socket.socket, bytes_per_second: float, rows: int) -> int:
    """Reads a whole answer, which must have `rows` rows, and returns its size."""
    started, size, count, rest = time.perf_counter(), 0, 0, b""
    while True:
        piece = connection.recv(1 << 18)
        if not piece:
            raise ConnectionError("the server closed the connection")
        data, at, size = rest + piece, 0, size + len(piece)
        while at + 5 <= len(data):
            tag, length = struct.unpack_from("!ci", data, at)
            if at + 1 + length > len(data):
                break
            if tag in b"EZ" and (tag, count) != (b"Z", rows):
                raise AssertionError(f"after {count} rows came {data[at : at + 1 + length]!r}")
            if tag == b"Z":
                return size
            count, at = count + (tag == b"D"), at + 1 + length
        rest = data[at:]
        time.sleep(max(0, started + size / bytes_per_second - time.perf_counter()))
