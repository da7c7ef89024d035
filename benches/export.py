"""Ten million rows to a client: by Flight SQL beside DuckDB in process, and by the Postgres wire beside PostgreSQL."""

import argparse
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.csv
from adbc_driver_manager import dbapi as adbc
from psycopg.pq.abc import PGresult

from tests.harness import events
from tests.harness.clients import Row
from tests.harness.lake import Lake
from tests.harness.server import serve
from tests.harness.services import run_postgres

from . import datasets
from .measure import expect, race
from .report import print_table, progress
from .targets import UNCACHED, Ratio, report

ROWS, ROWS_PER_FILE = 10_000_000, 1_000_000
QUERY = f"SELECT * FROM {events.NAME}"
DEFINITION = "id bigint, device text, account integer, seen_at timestamp, reading double precision"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    lake = Lake(folder)
    table = datasets.clone(datasets.cached("events", write).catalog.load_table(events.NAME), lake, events.NAME)
    peer = duckdb.connect()
    peer.execute(
        f"CREATE SCHEMA iot; CREATE VIEW {events.NAME} AS FROM read_parquet({list(map(str, datasets.paths(table)))})"
    )
    peer.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
    rows = peer.execute(f"{QUERY} ORDER BY id").to_arrow_table()
    (folder / "uncached").mkdir()
    config = "[groups.default]\nresult_cache = false\n"
    with (
        serve(folder, datasets.config(lake) + config) as server,
        serve(folder / "uncached", datasets.config(lake, "off") + config) as uncached,
        server.flight() as flight,
        uncached.flight() as uncached_flight,
        run_postgres() as url,
        psycopg.connect(url, autocommit=True) as postgres,
    ):
        progress("Loading PostgreSQL")
        load(postgres, rows)
        expected = checksum(rows)
        for _ in range(4):
            as_arrow(flight)
        contenders: dict[str, Callable[[], pa.Table]] = {
            "icepilot": partial(as_arrow, flight),
            UNCACHED: partial(as_arrow, uncached_flight),
            "Peer": lambda: peer.execute(QUERY).to_arrow_table(),
        }
        arrow = race(contenders, lambda found: expect(expected, checksum(found)), options.rounds)
        connections = zip(contenders, (server.postgres(), uncached.postgres(), postgres), strict=True)
        by_wire = {name: partial(as_text, connection) for name, connection in connections}
        text = race(by_wire, partial(check_text, rows), options.rounds)
    print_table(["Client", *contenders], [["ADBC, to Arrow", *arrow.values()], ["libpq, as text", *text.values()]])
    report(
        [
            Ratio(f"Ten million rows by {wire}{note}", peer_name, timings[name].median / timings["Peer"].median, target)
            for wire, peer_name, timings, target in [
                ("Flight", "DuckDB", arrow, 1.5),
                ("Postgres", "PostgreSQL", text, 1),
            ]
            for name, note in [("icepilot", ""), (UNCACHED, f", {UNCACHED}")]
        ]
    )


def write(lake: Lake, _: Path) -> None:
    table = lake.create(events.NAME, events.generate(1).schema, {"write.parquet.row-group-limit": "122880"})
    for first in range(0, ROWS, ROWS_PER_FILE):
        table.append(events.generate(ROWS_PER_FILE, first))


def load(postgres: psycopg.Connection[Row], rows: pa.Table) -> None:
    postgres.execute(f"CREATE SCHEMA iot; CREATE UNLOGGED TABLE {events.NAME} ({DEFINITION})".encode())
    pyarrow.csv.write_csv(rows, text := io.BytesIO())
    with postgres.cursor().copy(f"COPY {events.NAME} FROM STDIN (FORMAT csv, HEADER)".encode()) as copy:
        copy.write(text.getbuffer())
    postgres.execute("VACUUM ANALYZE")


def as_arrow(flight: adbc.Connection) -> pa.Table:
    with flight.cursor() as cursor:
        cursor.execute(QUERY)
        return cursor.fetch_arrow_table()


def as_text(connection: psycopg.Connection[Row]) -> PGresult:
    return connection.pgconn.exec_(QUERY.encode())


def checksum(rows: pa.Table) -> list[Row]:
    with duckdb.connect() as reader:
        return (
            reader.from_arrow(rows).aggregate("count(*), sum(hash(id, device, account, seen_at, reading))").fetchall()
        )


def check_text(rows: pa.Table, result: PGresult) -> None:
    """Every id, and all of one row in ten thousand."""
    ids = (int(result.get_value(row, 0) or b"") for row in range(result.ntuples))
    expect((ROWS, sum(range(ROWS))), (result.ntuples, sum(ids)))
    for row in range(0, ROWS, 10_000):
        *found, reading = [(result.get_value(row, column) or b"").decode() for column in range(result.nfields)]
        *wanted, wanted_reading = rows.slice(int(found[0]), 1).to_pylist()[0].values()
        expect((list(map(str, wanted)), wanted_reading), (found, float(reading)))
