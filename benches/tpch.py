"""The 22 TPC-H queries through icepilot, beside DuckDB in process on the same Parquet files, Trino and Spark."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.harness import tpch
from tests.harness.clients import ENGINES, Row
from tests.harness.lake import Lake
from tests.harness.server import serve

from . import clusters, datasets
from .measure import Timings, in_turn, rounded
from .report import print_table, progress
from .targets import UNCACHED, Ratio, report

PEER = "DuckDB in process"
TARGETS = {PEER: 1, "Trino": 1 / 8, "Spark": 1}
# The clusters round a quotient to as few as two decimals.
TOLERANCES = {"Trino": 0.01, "Spark": 0.01}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=1, help="the scale factor (default: 1)")
    parser.add_argument("--column-cache", help="icepilot's setting (default: its own)")
    parser.add_argument("--pinned", action="store_true", help="also pin icepilot to each engine in process")
    parser.add_argument("--no-uncached", action="store_true", help="leave out the server without a column cache")
    clusters.add_argument(parser)


def run(folder: Path, options: argparse.Namespace) -> None:
    lake, tables = Lake(folder), datasets.healthy(options.scale)
    files = {name: datasets.paths(datasets.clone(table, lake, f"tpch.{name}")) for name, table in tables.items()}
    queries = tpch.queries(options.scale)
    with ExitStack() as stack:
        server = stack.enter_context(serve(folder, datasets.config(lake, options.column_cache)))
        routed, peer = stack.enter_context(server.client()), stack.enter_context(tpch.reference(files))
        systems: dict[str, Callable[[str], list[Row]]] = {"icepilot": routed.rows}
        if not options.no_uncached:
            (folder / "uncached").mkdir()
            uncached = stack.enter_context(serve(folder / "uncached", datasets.config(lake, "off")))
            systems[UNCACHED] = stack.enter_context(uncached.client()).rows
        for engine in ENGINES if options.pinned else ():
            systems[f"Pinned to {engine}"] = stack.enter_context(server.client(engine=engine)).rows
        systems[PEER] = lambda sql: peer.execute(sql).fetchall()
        for name, ask in stack.enter_context(clusters.peers(folder, lake, options.clusters)).items():
            systems[name] = partial(on_cluster, ask)

        answers = {number: systems[PEER](sql) for number, sql in queries.items()}
        timings = {number: {name: Timings() for name in systems} for number in queries}
        # All 22 come between two runs of one, so a cache must hold what they read together.
        for round_ in range(options.rounds + 1):
            progress(f"Round {round_} of {options.rounds}" if round_ else "Warming up")
            for number, sql in queries.items():
                for name, ask in in_turn(systems.items(), round_):
                    rows = (timings[number][name] if round_ else Timings()).time(partial(ask, sql))
                    tpch.check_answer(rows, answers[number], TOLERANCES.get(name, 1e-6))
        engines = routed.rows(
            "SELECT engine FROM icepilot.queries WHERE sql LIKE '%tpch.%' AND reason NOT LIKE 'pin%' ORDER BY id"
        )

    totals = {name: sum(each[name].median for each in timings.values()) for name in systems}
    table = [
        [f"Q{number}", engine, *each.values()]
        for (number, each), (engine,) in zip(timings.items(), engines[-len(queries) :], strict=True)
    ]
    table.append(["Sum of medians", "", *(f"{rounded(total)} s" for total in totals.values())])
    print_table(["Query", "Engine last chosen", *systems], table)
    work = f"TPC-H SF{options.scale:g}" + (f", {options.column_cache} cache" if options.column_cache else "")
    peers = [name for name in TARGETS if name in totals]
    ratios = [Ratio(work, name.split()[0], totals["icepilot"] / totals[name], TARGETS[name]) for name in peers]
    if UNCACHED in totals:
        ratios.append(Ratio(f"{work}, {UNCACHED}", "DuckDB", totals[UNCACHED] / totals[PEER], TARGETS[PEER]))
    report(ratios)


def on_cluster(ask: Callable[[str], list[Row]], sql: str) -> list[Row]:
    return ask(sql.replace("tpch.", "lake.tpch.").rstrip(";"))
