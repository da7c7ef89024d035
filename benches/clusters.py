"""Trino and Spark as peers, with memory and a JVM that are set for speed."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness.clients import Row
from tests.harness.clusters import FAST_JVM, RestCatalog, running, start_spark, start_trino
from tests.harness.deployment import CLUSTERS, Ports
from tests.harness.lake import Lake
from tests.harness.server import serve
from tests.harness.services import free_port

from .report import progress

TRINO = {"query.max-memory-per-node": "3GB", "query.max-memory": "3GB"}
SPARK = {"spark.driver.memory": "6g", "spark.sql.defaultCatalog": "lake", "spark.sql.autoBroadcastJoinThreshold": "64m"}


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clusters", nargs="*", choices=CLUSTERS, default=CLUSTERS, help="as peers (default: both)")


@contextmanager
def peers(folder: Path, lake: Lake, names: Sequence[str]) -> Iterator[dict[str, Callable[[str], list[Row]]]]:
    """For each, a function that runs its own SQL. A server apart from the measured one is their catalog and client."""
    ports, config = Ports(free_port(), free_port(), free_port(), []), lake.config()
    for name in names:
        config += f'[engines.{name}]\ntype = "{name}"\nurl = "{ports.url(name)}"\nuser = "bench"\n'
        config += f'[groups.{name}]\ndialect = "{name}"\n[[selectors]]\ntag = "{name}"\ngroup = "{name}"\n'
    (home := folder / "clusters").mkdir()
    with ExitStack() as stack:
        server = stack.enter_context(serve(home, config))
        catalogs = {"lake": RestCatalog(f"http://127.0.0.1:{server.ports['http']}/iceberg")}
        asks: dict[str, Callable[[str], list[Row]]] = {}
        for name in names:
            progress(f"Starting {name}")
            if name == "trino":
                jvm = start_trino(home / name, ports.trino, catalogs, TRINO, [*FAST_JVM, "-Xmx6g"])
            else:
                jvm = start_spark(home / name, ports.spark, ports.spark_ui, catalogs, SPARK, FAST_JVM)
            stack.enter_context(running(jvm))
            client = stack.enter_context(server.client())
            client.rows(f"SET icepilot.tag = '{name}'")
            asks[name.title()] = client.rows
        yield asks
