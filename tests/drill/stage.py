"""The lake, the server and the orchestrator that a drill's cases share."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ..harness.clients import Client
from ..harness.lake import Lake
from ..harness.pipeline import NARROW_GROUP, Pipeline, received, receiver
from ..harness.relay import Relay, Response, relay
from ..harness.server import Server, serve

CONFIG = """
[engines.datafusion]
type = "datafusion"
[engines.trino]
type = "trino"
url = "{engine}"
[groups.default]
engines = ["datafusion"]
[groups.large]

[incidents]
breaker_tables = 100

[[policies]]
tables = "lake.*"
autonomy = {{ layout = "act_and_report", quality = "act_and_report", schema = "act_and_report" }}
check_every = "500ms"
rerun = "{orchestrator}"
[[policies]]
tables = "lake.drill.*"
verifiers = {{ has_rows = "SELECT count(*) > 0 FROM {{table}}" }}
[[policies]]
tables = "lake.drill.stale_*"
freshness = "1h"
"""


@dataclass
class Stage:
    lake: Lake
    server: Server
    client: Client
    engine: Relay
    orchestrator: Relay
    random: random.Random
    reruns: dict[str, Callable[[], object]] = field(default_factory=dict)
    """What the orchestrator does, once, when it is asked to rerun a table's job."""

    def pipeline(self, name: str) -> Pipeline:
        return Pipeline(self.lake, f"drill.{name}", self.random)

    def asked_for(self) -> set[str]:
        return {request["table"] for request in received(self.orchestrator)}

    def run_jobs(self) -> None:
        for table in self.asked_for() & self.reruns.keys():
            self.reruns.pop(table)()


@contextmanager
def staged(folder: Path, seed: int) -> Iterator[Stage]:
    """Its Trino is a stand-in, which answers probes and gets no queries."""
    lake = Lake(folder)
    lake.write("demo.nums", pa.table({"n": range(500)}))
    with relay(lambda _: Response.of({"starting": False})) as engine, receiver() as orchestrator:
        config = lake.config() + CONFIG.format(engine=engine.url, orchestrator=orchestrator.url) + NARROW_GROUP
        with serve(folder, config) as server, server.client() as client:
            yield Stage(lake, server, client, engine, orchestrator, random.Random(seed))
