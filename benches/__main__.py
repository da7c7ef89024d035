"""Runs one benchmark, and prints its results as Markdown."""

import argparse
import tempfile
from pathlib import Path

from . import (
    catalog,
    compact,
    connections,
    detect,
    export,
    filters,
    growth,
    guards,
    heal,
    health,
    ingest,
    isolation,
    latency,
    lookup,
    plan,
    plot,
    routing,
    sort,
    stream,
    tpch,
)
from .report import hardware

BESIDE_TARGETS = [latency, lookup, tpch, routing, filters, compact, health, export, growth, plot]
OTHERS = [catalog, connections, detect, guards, heal, ingest, isolation, plan, sort, stream]
BENCHMARKS = {module.__name__.removeprefix("benches."): module for module in BESIDE_TARGETS + OTHERS}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    for name, benchmark in BENCHMARKS.items():
        command = commands.add_parser(name, help=benchmark.__doc__, description=benchmark.__doc__)
        command.add_argument("--rounds", type=int, default=5, help="timed runs of each contender (default: 5)")
        benchmark.add_arguments(command)
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory(prefix="icepilot-bench-") as folder:
        BENCHMARKS[options.name].run(Path(folder), options)


if __name__ == "__main__":
    main()
