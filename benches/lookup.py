"""Point lookups with changing literals on a healed table of six million rows, beside DuckDB on the same files."""

import argparse
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import duckdb

from tests.harness import tpch
from tests.harness.lake import Lake
from tests.harness.server import serve

from . import datasets
from .measure import Timings, expect, rounded
from .pgbench import pgbench
from .report import print_table, progress
from .targets import Ratio, report

QUERY = "SELECT * FROM tpch.lineitem WHERE l_orderkey = {}"
ORDERS = 1_500_000
# TPC-H uses the first eight of every 32 keys.
KEY = "{0} / 8 * 32 + {0} % 8"
SCRIPT = f"\\set n random(1, {ORDERS})\n\\set key {KEY.format(':n')}\n{QUERY.format(':key')}"
LOOKUPS = 640
NO_RESULT_CACHE = "[groups.default]\nresult_cache = false\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    lake = Lake(folder)
    table = datasets.clone(datasets.streamed(1), lake, "tpch.lineitem")
    (folder / "uncached").mkdir()
    with (
        serve(folder, datasets.config(lake) + NO_RESULT_CACHE) as server,
        serve(folder / "uncached", datasets.config(lake, column_cache="off") + NO_RESULT_CACHE) as uncached,
        server.client() as client,
    ):
        client.rows("CALL system.rewrite_data_files('tpch.lineitem', 'sort', 'l_orderkey')")
        peer = tpch.reference({"lineitem": datasets.paths(table)})
        progress("Warming up")
        pgbench(server.dsn(), SCRIPT, 5 * LOOKUPS)
        for each in (server, uncached):
            with each.client() as checked:
                for sql in [QUERY.format(random_key()) for _ in range(200)]:
                    expect(sorted(peer.execute(sql).fetchall()), sorted(checked.rows(sql)))
        rows, ratios = [], []
        for clients in (1, 32):
            contenders = {
                "icepilot": partial(pgbench, server.dsn(), SCRIPT, LOOKUPS // clients, clients=clients),
                "Without the column cache": partial(
                    pgbench, uncached.dsn(), SCRIPT, LOOKUPS // clients, clients=clients
                ),
                "DuckDB in process": partial(in_process, peer, clients),
            }
            medians, walls = ({name: Timings() for name in contenders} for _ in range(2))
            for _ in range(options.rounds):
                for name, contender in contenders.items():
                    latencies = contender()
                    medians[name].seconds.append(latencies.median)
                    walls[name].seconds.append(sum(latencies.seconds) / clients)
            rows.append([clients, "p50", *medians.values()])
            rows.append([clients, "a second", *(rounded(LOOKUPS / wall.median) for wall in walls.values())])
            ours, _, theirs = (timing.median for timing in medians.values())
            ratios.append(Ratio(f"Point lookups, {clients} at a time", "DuckDB", ours / theirs, 1 / 5))
    print_table(["Clients", "Lookups", *contenders], rows)
    report(ratios)


def random_key() -> int:
    number = random.randint(1, ORDERS)
    return number // 8 * 32 + number % 8


def in_process(peer: duckdb.DuckDBPyConnection, clients: int) -> Timings:
    latencies = Timings()

    def client(cursor: duckdb.DuckDBPyConnection) -> None:
        for _ in range(LOOKUPS // clients):
            if not latencies.time(lambda: cursor.execute(QUERY.format(random_key())).fetchall()):
                raise AssertionError("an order has no rows")

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, [peer.cursor() for _ in range(clients)]))
    return latencies
