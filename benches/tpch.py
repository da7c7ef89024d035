"""The 22 TPC-H queries through icepilot, beside DuckDB in process on the same Parquet files."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.harness import tpch
from tests.harness.clients import ENGINES, Row
from tests.harness.lake import Lake, data_files, local_path
from tests.harness.server import serve

from .measure import race
from .report import print_table, progress

PEER = "DuckDB in process"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=1, help="the scale factor (default: 1)")


def run(folder: Path, options: argparse.Namespace) -> None:
    progress(f"Writing TPC-H at scale factor {options.scale:g}")
    lake = Lake(folder)
    tpch.load(lake, tpch.generate(folder / "generated", options.scale))
    files = {name: list(map(local_path, data_files(lake.catalog.load_table(f"tpch.{name}")))) for name in tpch.TABLES}

    with ExitStack() as stack:
        server = stack.enter_context(serve(folder, lake.config(refresh="1s")))
        peer = stack.enter_context(tpch.reference(files))
        routed = stack.enter_context(server.client())
        systems: dict[str, Callable[[str], list[Row]]] = {"Routed": routed.rows}
        for engine in ENGINES:
            systems[f"Pinned to {engine}"] = stack.enter_context(server.client(engine=engine)).rows
        systems[PEER] = lambda sql: peer.execute(sql).fetchall()

        rows: list[list[object]] = []
        totals = dict.fromkeys(systems, 0.0)
        for number, sql in tpch.queries(options.scale).items():
            progress(f"Q{number}")
            check = partial(tpch.check_answer, expected=systems[PEER](sql))
            timings = race({name: partial(ask, sql) for name, ask in systems.items()}, check, options.rounds)
            rows.append([f"Q{number}", routed.observe(sql)[1]["engine"], *timings.values()])
            for name, timing in timings.items():
                totals[name] += timing.median

    rows.append(["Sum of medians", "", *(f"{total:.2f} s" for total in totals.values())])
    rows.append(["Against the peer", "", *(f"{total / totals[PEER]:.2f}x" for total in totals.values())])
    print_table(["Query", "Engine chosen", *systems], rows)
