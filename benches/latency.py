"""What the proxy costs: `SELECT 1` beside PostgreSQL, a cached dashboard query, and the time added to an engine's."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psycopg

from tests.harness import tpch
from tests.harness.lake import Lake
from tests.harness.server import Server, serve
from tests.harness.services import run_postgres

from . import datasets
from .measure import Timings, expect, in_turn, race, rounded
from .pgbench import pgbench
from .report import print_table
from .targets import Ratio, report

TRANSACTIONS = 10_000
DASHBOARD = (
    "SELECT o_orderpriority, count(*), sum(o_totalprice) FROM tpch.orders"
    " WHERE o_orderdate >= DATE '1997-01-01' AND o_orderstatus <> 'P' GROUP BY 1 ORDER BY 1"
)
SMALL = "SELECT n_name FROM tpch.nation WHERE n_nationkey = 7"
ALLOWED_SECONDS = {50: 1e-4, 99: 3e-4}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    lake, tables = Lake(folder), datasets.healthy(1)
    files = {name: datasets.paths(datasets.clone(tables[name], lake, f"tpch.{name}")) for name in ("orders", "nation")}
    with serve(folder, datasets.config(lake)) as server, run_postgres() as postgres, tpch.reference(files) as duckdb:
        with server.client(cached=True) as client:
            expect([(1,)], client.rows("SELECT 1"))
            for _ in range(2):
                expect(duckdb.execute(DASHBOARD).fetchall(), client.rows(DASHBOARD))
        rows, ratios = [], []
        for mode in ("simple", "prepared"):
            contenders = [(server.dsn(), "SELECT 1"), (postgres, "SELECT 1"), (server.dsn(), DASHBOARD)]
            ours, peer, dashboard = timings = [Timings() for _ in contenders]
            for round_ in range(options.rounds):
                for (url, sql), timing in in_turn(zip(contenders, timings, strict=True), round_):
                    timing.seconds.append(pgbench(url, sql, TRANSACTIONS, mode).median)
            rows.append([mode, *timings])
            ratios.append(Ratio(f"`SELECT 1`, {mode}", "PostgreSQL", ours.median / peer.median, 2))
            ratios.append(Ratio(f"Cached dashboard, {mode}", "`SELECT 1`", dashboard.median / ours.median, 2))
        print_table(["pgbench", "`SELECT 1`", "The same on PostgreSQL", "Cached dashboard query"], rows)
        expect(0, server.metric("icepilot_telemetry_dropped_total"))
        added_time(server, lambda sql: duckdb.execute(sql).fetchall()[0][0], options.rounds)
    report(ratios)


def added_time(server: Server, directly: Callable[[str], str], rounds: int) -> None:
    """The same SQL on DuckDB, through the server and in this process. The difference includes the network."""
    with server.client(engine="duckdb") as client:
        connection = client.connection
        assert isinstance(connection, psycopg.Connection)
        rendered = "SELECT" + client.explain(f"VERBOSE {SMALL}").partition("SELECT")[2]

        def through_proxy() -> str:
            return (connection.pgconn.exec_(SMALL.encode()).get_value(0, 0) or b"").decode()

        contenders: dict[str, Callable[[], str]] = {
            "Through icepilot": through_proxy,
            "DuckDB in process": partial(directly, rendered),
        }
        ours, peer = race(contenders, partial(expect, "GERMANY"), rounds * 1000).values()
    rows = []
    for percent, allowed in ALLOWED_SECONDS.items():
        seconds = [ours.percentile(percent), peer.percentile(percent)]
        rows.append([f"p{percent}", *(f"{rounded(s * 1e3)} ms" for s in [*seconds, seconds[0] - seconds[1], allowed])])
    print_table(["A repeated query", *contenders, "Added", "Target"], rows)
