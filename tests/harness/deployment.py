"""Trino and Spark as a test run has them: its own, or those that `scripts/engines start --test-runs N` left running.

Their catalogs are fixed when they start, and a run's server comes later. So each catalog is a port, where a run puts
a relay to its server. Runs that share the engines each take another port, and so another name for their lake.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .clusters import Jvm, RestCatalog, get_json, running, start_spark, start_trino
from .relay import Relay, Request, Response, forward, relay
from .server import Login, Server
from .services import cache, free_port

CLUSTERS = ("trino", "spark")
SERVICE = Login("service", "service-secret")


@dataclass(frozen=True)
class Ports:
    trino: int
    spark: int
    spark_ui: int
    relays: Sequence[int]

    def start(self, folder: Path, catalogs: dict[str, RestCatalog]) -> list[Jvm]:
        """Adds `lakePORT` for each relay. Spark, which logs in anew for each session, also gets `loginPORT`."""
        uris = {port: f"http://127.0.0.1:{port}/iceberg" for port in self.relays}
        catalogs = catalogs | {f"lake{port}": RestCatalog(uri) for port, uri in uris.items()}
        logins = {f"login{port}": RestCatalog(uri, f"{SERVICE.user}:{SERVICE.password}") for port, uri in uris.items()}
        return [
            start_trino(folder / "trino", self.trino, catalogs),
            start_spark(folder / "spark", self.spark, self.spark_ui, catalogs | logins),
        ]

    def url(self, engine: str) -> str:
        return {"trino": f"http://127.0.0.1:{self.trino}", "spark": f"sc://127.0.0.1:{self.spark}"}[engine]

    def save(self) -> None:
        (shared_folder() / "ports.json").write_text(json.dumps(asdict(self)))


@dataclass
class Clusters:
    ports: Ports
    relay: Relay
    """What the engines ask of the catalog passes through it."""

    @property
    def catalog(self) -> str:
        """What both engines call the lake."""
        return f"lake{self.relay.url.rpartition(':')[2]}"

    def config(self, engine: str, name: str | None = None, catalog: str | None = None) -> str:
        """An `[engines.NAME]` table, to which more settings may be appended."""
        settings = f'type = "{engine}"\nurl = "{self.ports.url(engine)}"\nuser = "icepilot"\nthreads = 2\n'
        return f'[engines.{name or engine}]\n{settings}catalogs = {{ lake = "{catalog or self.catalog}" }}\n'

    @contextmanager
    def reading_from(self, server: Server) -> Iterator[None]:
        """Makes `server` the engines' catalog for a while."""
        send = forward(f"http://127.0.0.1:{server.ports['http']}")
        self.relay.layers.insert(0, layer := lambda request, _: send(request))
        try:
            yield
        finally:
            self.relay.layers.remove(layer)

    def trino_queries(self) -> list[dict[str, Any]]:
        """Trino's own list, with each `query`, `state` and `errorCode`."""
        return list(get_json(f"{self.ports.url('trino')}/v1/query"))

    def spark_status(self, path: str) -> list[dict[str, Any]]:
        """One of the lists of Spark's monitoring API, such as `jobs` or `sql?length=1000`."""
        applications = f"http://127.0.0.1:{self.ports.spark_ui}/api/v1/applications"
        return list(get_json(f"{applications}/{get_json(applications)[0]['id']}/{path}"))


def shared_folder() -> Path:
    return cache() / "engines"


@contextmanager
def run_clusters(folder: Path) -> Iterator[Clusters]:
    with ExitStack() as stack:
        if os.environ.get("ICEPILOT_REUSE_ENGINES"):
            ports = Ports(**json.loads((shared_folder() / "ports.json").read_text()))
            yield Clusters(ports, _first_free_relay(stack, ports.relays))
        else:
            catalog = stack.enter_context(relay(_no_server))
            ports = Ports(free_port(), free_port(), free_port(), [int(catalog.url.rpartition(":")[2])])
            stack.enter_context(running(*ports.start(folder, {})))
            yield Clusters(ports, catalog)


def _first_free_relay(stack: ExitStack, ports: Sequence[int]) -> Relay:
    for port in ports:
        try:
            return stack.enter_context(relay(_no_server, port=port))
        except OSError:
            continue
    raise RuntimeError(f"the running engines have room for {len(ports)} test runs at once: see scripts/engines")


def _no_server(_: Request) -> Response:
    return Response(404)
