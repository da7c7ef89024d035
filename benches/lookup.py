"""Point lookups with changing literals on a healed table of six million rows, beside DuckDB on the same files."""

import argparse
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import duckdb

from tests.harness import tpch
from tests.harness.clients import Row
from tests.harness.lake import Lake
from tests.harness.server import serve

from . import datasets
from .measure import Timings, expect, in_turn, rounded
from .report import print_table, progress
from .targets import UNCACHED, Ratio, report

ORDERS, LOOKUPS, MOST_CLIENTS, WARM_UPS = 1_500_000, 640, 32, 3
PEER = "DuckDB in process"

Ask = Callable[[str], list[Row]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    lake, chance = Lake(folder), random.Random(1)
    table = datasets.clone(datasets.streamed(1), lake, "tpch.lineitem")
    with ExitStack() as stack:
        systems: dict[str, list[Ask]] = {}
        for name, column_cache in (("icepilot", None), (UNCACHED, "off")):
            (folder / name).mkdir()
            server = stack.enter_context(serve(folder / name, datasets.config(lake, column_cache)))
            systems[name] = [stack.enter_context(server.client()).rows for _ in range(MOST_CLIENTS)]
            if not column_cache:
                systems[name][0]("CALL system.rewrite_data_files('tpch.lineitem', 'sort', 'l_orderkey')")
        peer = stack.enter_context(tpch.reference({"lineitem": datasets.paths(table)}))
        systems[PEER] = [partial(in_process, peer.cursor()) for _ in range(MOST_CLIENTS)]

        rows, ratios = [], []
        for clients in (MOST_CLIENTS, 1):
            progress(f"{clients} at a time")
            medians, walls = ({name: Timings() for name in systems} for _ in range(2))
            for round_ in range(-WARM_UPS if clients > 1 else 0, options.rounds):
                queries, answers = [lookup(chance) for _ in range(LOOKUPS)], {}
                for name in in_turn(systems, round_):
                    latencies, wall = Timings(), Timings()
                    answers[name] = wall.time(partial(ask_all, systems[name][:clients], queries, latencies))
                    if round_ >= 0:
                        medians[name].seconds.append(latencies.median)
                        walls[name].seconds.append(wall.median)
                expect([answers[PEER]] * len(systems), list(answers.values()))
            rows.append([clients, "p50", *medians.values()])
            rows.append([clients, "a second", *(rounded(LOOKUPS / wall.median) for wall in walls.values())])
            # With many clients, a median says more of who waits for whom than of the work.
            ours, uncached, theirs = (timing.median for timing in (medians if clients == 1 else walls).values())
            work = f"Point lookups, {clients} at a time"
            ratios += [
                Ratio(work, "DuckDB", ours / theirs, 0.2),
                Ratio(f"{work}, {UNCACHED}", "DuckDB", uncached / theirs, 0.2),
            ]
    print_table(["Clients", "Lookups", *systems], rows)
    report(ratios)


def lookup(chance: random.Random) -> str:
    number = chance.randint(1, ORDERS)
    # TPC-H uses the first eight of every 32 keys.
    return f"SELECT * FROM tpch.lineitem WHERE l_orderkey = {number // 8 * 32 + number % 8}"


def in_process(cursor: duckdb.DuckDBPyConnection, sql: str) -> list[Row]:
    return cursor.execute(sql).fetchall()


def ask_all(clients: Sequence[Ask], queries: Sequence[str], latencies: Timings) -> list[list[list[Row]]]:
    def ask_share(number: int) -> list[list[Row]]:
        return [sorted(latencies.time(partial(clients[number], sql))) for sql in queries[number :: len(clients)]]

    with ThreadPoolExecutor(len(clients)) as pool:
        return list(pool.map(ask_share, range(len(clients))))
