"""Filter queries on a streaming table of 2,000 files: before, after bin-packing, and after the loop has healed it."""

import argparse
import datetime as dt
from functools import partial
from pathlib import Path

from tests.harness import tpch
from tests.harness.lake import Lake
from tests.harness.layout import query_until_sorted
from tests.harness.server import policy, serve

from . import datasets
from .measure import Timings, expect, in_turn
from .report import print_table, progress
from .targets import UNCACHED, Ratio, report

LAYOUTS = ("before", "packed", "healed")
SHAPES = (
    "SELECT count(*), sum(l_extendedprice) FROM {table} WHERE l_shipdate BETWEEN DATE '{day}' AND DATE '{day}' + 6",
    "SELECT l_shipmode, sum(l_quantity) FROM {table} WHERE l_shipdate = DATE '{day}' GROUP BY 1 ORDER BY 1",
    "SELECT l_orderkey, l_linenumber, l_comment FROM {table} WHERE l_shipdate = DATE '{day}' AND l_quantity = 50"
    " ORDER BY 1, 2",
)
DAYS = [dt.date(1993, 1, 1) + dt.timedelta(days=451 * number) for number in range(4)]
WARM_UPS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    lake, source = Lake(folder), datasets.streamed(1)
    for layout in LAYOUTS:
        datasets.clone(source, lake, f"{layout}.lineitem")
    with tpch.reference({"lineitem": datasets.generated(1)["lineitem"]}) as peer:
        answers = [peer.execute(sql).fetchall() for sql in queries("tpch")]
    progress("Healing")
    with (
        serve(folder, datasets.config(lake) + policy("lake.healed.*", "act_and_report")) as server,
        server.client() as client,
    ):
        query_until_sorted(client, "lake.healed.lineitem", "l_shipdate", queries("healed"))
        client.rows("CALL system.rewrite_data_files('packed.lineitem')")

    rows, ratios = [], []
    for column_cache, note in ((None, ""), ("off", f", {UNCACHED}")):
        walls, cpus = ({layout: Timings() for layout in LAYOUTS} for _ in range(2))
        with serve(folder, datasets.config(lake, column_cache)) as server, server.client() as client:
            for round_ in range(-(WARM_UPS if column_cache is None else 2), options.rounds):
                for layout in in_turn(LAYOUTS, round_):
                    wall, cpu_before = Timings(), server.process.cpu_seconds()
                    expect(answers, [wall.time(partial(client.rows, sql)) for sql in queries(layout)])
                    if round_ >= 0:
                        cpus[layout].seconds.append((server.process.cpu_seconds() - cpu_before) / len(answers))
                        walls[layout].seconds.append(sum(wall.seconds) / len(answers))
        rows += [[f"Latency{note}", *walls.values()], [f"Processor time{note}", *cpus.values()]]
        before, packed, healed = (timing.median for timing in walls.values())
        ratios += [
            Ratio(f"Healed filters{note}", "before", healed / before, 1 / 30),
            Ratio(f"Healed filters{note}", "bin-packed", healed / packed, 1 / 5),
            Ratio(f"Healed filters{note}", "before, in CPU", cpus["healed"].median / cpus["before"].median, 1 / 10),
        ]
    print_table(["A query", *LAYOUTS], rows)
    report(ratios)


def queries(namespace: str) -> list[str]:
    return [shape.format(table=f"{namespace}.lineitem", day=day) for day in DAYS for shape in SHAPES]
