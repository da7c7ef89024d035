"""Listing the columns of many tables, beside PostgreSQL with the same tables."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import psycopg
import pyarrow as pa

from tests.harness.clients import Client
from tests.harness.lake import Lake
from tests.harness.server import serve
from tests.harness.services import run_postgres

from .measure import Timings, expect, race
from .report import print_table, progress

ALLOWED_SECONDS = 1
TYPES = {"bigint": pa.int64(), "text": pa.string(), "numeric(12, 2)": pa.decimal128(12, 2), "date": pa.date32()}
COLUMNS = [(f"c{number}", name) for number, name in enumerate(list(TYPES) * 5)]
ALL_COLUMNS = """
    SELECT table_name, column_name, data_type, is_nullable FROM information_schema.columns
    WHERE table_schema = 'bench' ORDER BY table_name, ordinal_position"""
ATTRIBUTES = """
    SELECT c.relname, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull, d.description
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
    LEFT JOIN pg_description d ON d.objoid = c.oid AND d.objsubid = a.attnum
    WHERE n.nspname = 'bench' AND c.relkind = 'r' AND a.attnum > 0 ORDER BY 1, a.attnum"""
QUERIES = {
    "All columns, from `information_schema`": ALL_COLUMNS,
    "All columns, from `pg_catalog`": ATTRIBUTES,
    "The columns of one table": ATTRIBUTES.replace("WHERE", "WHERE c.relname = 't0000' AND"),
    "The names of all tables": "SELECT tablename FROM pg_tables WHERE schemaname = 'bench' ORDER BY 1",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", type=int, default=1000, help=f"each of {len(COLUMNS)} columns (default: 1000)")


def run(folder: Path, options: argparse.Namespace) -> None:
    progress(f"Creating {options.tables} tables")
    lake = Lake(folder)
    with run_postgres() as url, psycopg.connect(url, autocommit=True) as connection:
        peer = Client(connection)
        peer.rows("CREATE SCHEMA bench")
        for name in (f"bench.t{number:04}" for number in range(options.tables)):
            lake.create(name, pa.schema([(column, TYPES[ty]) for column, ty in COLUMNS]))
            peer.rows(f"CREATE TABLE {name} ({', '.join(map(' '.join, COLUMNS))})")
        peer.rows("ANALYZE")

        with serve(folder, lake.config(refresh="1s")) as server, server.client() as client:
            cold, slowest = Timings(), 0.0
            expect(peer.rows(ALL_COLUMNS), cold.time(partial(client.rows, ALL_COLUMNS)))
            rows: list[list[object]] = [["The first listing after a start", options.tables * len(COLUMNS), cold, ""]]
            for title, sql in QUERIES.items():
                progress(title)
                expected = peer.rows(sql)
                contenders = {"icepilot": partial(client.rows, sql), "PostgreSQL": partial(peer.rows, sql)}
                timings = race(contenders, partial(expect, expected), options.rounds)
                rows.append([title, len(expected), *timings.values()])
                slowest = max(slowest, statistics.median(timings["icepilot"].seconds))
        print_table(["Query", "Rows", "icepilot", f"PostgreSQL {connection.info.server_version // 10000}"], rows)
    if slowest > ALLOWED_SECONDS:
        raise SystemExit(f"a warm listing took more than {ALLOWED_SECONDS} s")
