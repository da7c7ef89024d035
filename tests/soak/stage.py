"""The lake, the store, the replicas and the Trino that a soak runs on."""

import base64
import http.client
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..harness.clusters import Jvm, RestCatalog, start_trino
from ..harness.lake import Lake
from ..harness.relay import Request, Response, forward, relay
from ..harness.replicas import ROOT_USER, Postgres, Replica, run_replicas, stoppable_postgres, store_config
from ..harness.services import free_port
from .tables import Tables

# Both caches are full within the warm-up.
CONFIG = """
column_cache = "4MiB"
result_cache = {{ size = "256KiB", max_result = "64KiB" }}
{lake}
[engines]
datafusion = {{ type = "datafusion" }}
duckdb = {{ type = "duckdb" }}
# It gets a query only when the other engine of its group is down.
standby = {{ type = "datafusion", largest_scan = "1KiB" }}
{trino}

[groups]
default = {{ engines = ["datafusion", "duckdb"], statement_timeout = "1m" }}
large = {{ engines = {large_engines}, statement_timeout = "1m", result_cache = false }}

[users]
reader = {{ password = "secret" }}
analyst = {{ password = "secret", group = "large" }}
writer = {{ password = "secret" }}
trino = {{ password = "secret" }}

[[policies]]
tables = "lake.*"
autonomy = {{ layout = "act_and_report", retention = "act_and_report" }}
check_every = "2s"
keep_snapshots = "{keep_seconds}s"
"""


@dataclass
class Trino:
    folder: Path
    catalog: RestCatalog
    port: int = field(default_factory=free_port)
    jvms: list[Jvm] = field(default_factory=list)

    def start(self) -> None:
        """Returns before it is ready."""
        self.jvms.append(start_trino(self.folder / f"trino-{len(self.jvms) + 1}", self.port, {"lake": self.catalog}))

    def kill(self) -> None:
        self.jvms[-1].kill()


@dataclass
class Stage:
    tables: Tables
    store: Postgres
    replicas: list[Replica]
    trino: Trino | None

    def running_replica(self, preferred: int) -> Replica:
        """As a load balancer with health checks would choose."""
        first, second = self.replicas[preferred % 2], self.replicas[1 - preferred % 2]
        return first if first.is_running else second


@contextmanager
def staged(folder: Path, seed: int, has_trino: bool, keep_seconds: int) -> Iterator[Stage]:
    """The catalog is a SQLite file, so it outlasts the store. Trino reads it through whichever replica is running."""

    def balance(request: Request) -> Response:
        login = {"authorization": "Basic " + base64.b64encode(b"trino:secret").decode()}
        for replica in (replica for replica in replicas if replica.is_running):
            with suppress(OSError, http.client.HTTPException):
                return forward(replica.api.url)(replace(request, headers=request.headers | login))
        return Response(503)

    replicas: list[Replica] = []
    with ExitStack() as stack:
        trino, engine = None, ""
        if has_trino:
            trino = Trino(folder, RestCatalog(f"{stack.enter_context(relay(balance)).url}/iceberg"))
            trino.start()
            stack.callback(trino.kill)
            engine = f'trino = {{ type = "trino", url = "http://127.0.0.1:{trino.port}", threads = 2 }}'
        tables, store = Tables(Lake(folder), seed), stack.enter_context(stoppable_postgres())
        config = CONFIG.format(
            lake=tables.lake.config(),
            trino=engine,
            large_engines=["standby", "trino"] if trino else ["standby"],
            keep_seconds=keep_seconds,
        )
        if trino:
            trino.jvms[0].wait_until_ready()
        replicas += stack.enter_context(run_replicas(folder, *[store_config(store.url) + config + ROOT_USER] * 2))
        yield Stage(tables, store, replicas, trino)
