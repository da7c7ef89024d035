"""The server's memory with a thousand idle Postgres connections, each of which has run a query."""

import argparse
import resource
from contextlib import ExitStack
from pathlib import Path

import psycopg

from tests.harness import events
from tests.harness.lake import Lake
from tests.harness.server import serve
from tests.harness.tls import Authority
from tests.harness.wait import wait_for

from .report import print_table, progress

ALLOWED_BYTES = 200 * 10**6
ROWS = 2000
MODES = {"In the clear": "disable", "TLS": "require"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--connections", type=int, default=1000, help="how many to open (default: 1000)")


def run(folder: Path, options: argparse.Namespace) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    lake = Lake(folder)
    lake.write(events.NAME, events.generate(ROWS))
    config = lake.config() + Authority(folder / "tls").config() + f"[limits]\nconnections = {options.connections}\n"
    measured = {name: measure(folder, config, mode, options.connections) for name, mode in MODES.items()}
    print_table(
        ["Connections", "Resident with one", f"With {options.connections}", "Each"],
        (
            [name, f"{one / 1e6:.0f} MB", f"{many / 1e6:.0f} MB", f"{(many - one) / options.connections / 1e3:.0f} kB"]
            for name, (one, many) in measured.items()
        ),
    )
    if max(many for _, many in measured.values()) > ALLOWED_BYTES:
        raise SystemExit(f"the server took more than {ALLOWED_BYTES / 1e6:.0f} MB")


def measure(folder: Path, config: str, sslmode: str, count: int) -> tuple[int, int]:
    """The resident bytes of a new server with one connection, and with all."""
    progress(f"{count} connections with sslmode={sslmode}")
    resident = []
    with serve(folder, config) as server, ExitStack() as stack:
        for number in range(count):
            connection = stack.enter_context(psycopg.connect(server.dsn(), sslmode=sslmode, autocommit=True))
            # Its rows fill the connection's buffers.
            rows = connection.execute(f"SELECT * FROM {events.NAME} WHERE id >= %s", [0]).fetchall()
            if len(rows) != ROWS:
                raise AssertionError(f"got {len(rows)} rows")
            if number in (0, count - 1):
                wait_for("the server to be idle", server.process.is_idle)
                resident.append(server.process.resident_bytes())
    return resident[0], resident[-1]
