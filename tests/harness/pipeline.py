"""Tables that a job loads at a steady rate, and the orchestrator and the OpenLineage client around them."""

import json
import random
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any
from unittest.mock import patch

import pyarrow as pa
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import error_message_run
from openlineage.client.transport.http import HttpConfig, HttpTransport
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import Table

from .clients import Client, Record
from .lake import Lake
from .pending import ENDLESS, Pending
from .relay import Relay, Response, relay
from .server import Server
from .wait import wait_for

SCHEMA = pa.schema([("id", pa.int64()), ("amount", pa.int32()), ("note", pa.string())])
USUAL_ROWS, USUAL_COMMITS = 200, 5
HOUR = 3600
# An incident stays in one of these until a person, a commit or an event moves it.
SETTLED = ("observed", "suggested", "awaiting_approval", "escalated", "resolved", "noted", "dismissed")


@dataclass
class Pipeline:
    """It knows the ids of the rows that should be in its table, and of those that were loaded by mistake."""

    lake: Lake
    name: str
    random: random.Random
    good: set[int] = field(default_factory=set)
    bad: set[int] = field(default_factory=set)
    next_id: int = 0

    @property
    def full_name(self) -> str:
        return f"{self.lake.name}.{self.name}"

    @property
    def table(self) -> Table:
        return self.lake.catalog.load_table(self.name)

    def start(self, commits: int = USUAL_COMMITS, overwrites: bool = False) -> "Pipeline":
        self.lake.create(self.name, SCHEMA)
        for _ in range(commits + overwrites):
            self.load(overwrites=overwrites and bool(self.good))
        return self

    def start_in_the_past(self, hours_ago: Sequence[float]) -> "Pipeline":
        """It appears all at once, with a commit from each of those times."""
        self.lake.catalog.create_namespace_if_not_exists(self.name.partition(".")[0])
        with self.lake.catalog.create_table_transaction(self.name, SCHEMA) as creation:
            for hours in hours_ago:
                with patch("pyiceberg.table.snapshots.time") as clock:
                    clock.time.return_value = time.time() - hours * HOUR
                    creation.append(self.rows())
        return self

    def rows(self, count: int | None = None, nulls: float = 0, is_bad: bool = False) -> pa.Table:
        """`note` is always two fifths null, and `amount` as much as is asked for."""
        ids = range(self.next_id, self.next_id + (count or self.random.randint(USUAL_ROWS, USUAL_ROWS * 5 // 4)))
        self.next_id = ids.stop
        (self.bad if is_bad else self.good).update(ids)
        amounts = [None if self.random.random() < nulls else self.random.randint(1, 999) for _ in ids]
        notes = [None if self.random.random() < 0.4 else "seen" for _ in ids]
        return pa.table({"id": ids, "amount": amounts, "note": notes}, SCHEMA)

    def load(self, count: int | None = None, nulls: float = 0, is_bad: bool = False, overwrites: bool = False) -> int:
        if overwrites and not is_bad:
            self.good.clear()
        return self.commit(self.rows(count, nulls, is_bad), overwrites)

    def commit(self, rows: pa.Table, overwrites: bool = False) -> int:
        """Returns the snapshot's id. It tries again if maintenance gets in first."""
        while True:
            table = self.table
            try:
                (table.overwrite if overwrites else table.append)(rows)
            except CommitFailedException:
                continue
            return table.metadata.current_snapshot_id or 0

    def insert(self, client: Client, nulls: float = 0, is_bad: bool = False) -> None:
        rows = self.rows(nulls=nulls, is_bad=is_bad).to_pylist()
        values = ", ".join(repr(tuple(row.values())).replace("None", "NULL") for row in rows)
        client.rows(f"INSERT INTO {self.name} (id, amount, note) VALUES {values}")

    def ids(self, snapshot_id: int | None = None) -> list[int]:
        """As PyIceberg reads them."""
        return sorted(self.table.scan(selected_fields=("id",), snapshot_id=snapshot_id).to_arrow()["id"].to_pylist())

    def tagged_ids(self) -> set[int]:
        tags = [ref for ref in self.table.refs().values() if ref.snapshot_ref_type == "tag"]
        return {number for tag in tags for number in self.ids(tag.snapshot_id)}


def incidents(client: Client, table: str) -> list[Record]:
    return client.records(
        f"SELECT * FROM icepilot.incidents WHERE strpos(', ' || tables || ',', ', {table},') > 0 ORDER BY id"
    )


def wait_for_incident(client: Client, table: str, *statuses: str) -> Record:
    """The table's latest, once it has one of these statuses, or else any that lasts."""

    def latest() -> Record | None:
        return next((it for it in incidents(client, table)[-1:] if it["status"] in (statuses or SETTLED)), None)

    try:
        return wait_for(f"an incident on {table} to be {statuses or 'settled'}", latest)
    except TimeoutError as error:
        raise TimeoutError(f"{error}: {[timeline(client, it['id']) for it in incidents(client, table)]}") from None


def timeline(client: Client, incident_id: int) -> list[Any]:
    return client.rows(
        f"SELECT status, detail FROM icepilot.incident_steps WHERE incident_id = {incident_id} ORDER BY id"
    )


def report_run(
    server: Server, job: str, state: str, inputs: Sequence[str] = (), outputs: Sequence[str] = (), key: str = ""
) -> None:
    """Through OpenLineage's own client."""
    auth = {"auth": {"type": "api_key", "apiKey": key}} if key else {}
    transport = HttpTransport(HttpConfig.from_dict({"url": f"http://127.0.0.1:{server.ports['http']}", **auth}))
    error = error_message_run.ErrorMessageRunFacet(message="out of memory", programmingLanguage="python")
    event = RunEvent(
        eventType=RunState[state],
        eventTime=datetime.now(timezone.utc).isoformat(),
        run=Run(runId=str(uuid.uuid4()), facets={"errorMessage": error} if state == "FAIL" else {}),
        job=Job(namespace="etl", name=job),
        inputs=[InputDataset(namespace="iceberg", name=name) for name in inputs],
        outputs=[OutputDataset(namespace="iceberg", name=name) for name in outputs],
    )
    OpenLineageClient(transport=transport).emit(event)


@contextmanager
def receiver(*first_answers: Response) -> Iterator[Relay]:
    """A webhook that takes all that comes after those."""
    answers = list(first_answers)
    with relay(lambda _: answers.pop(0) if answers else Response(202)) as running:
        yield running


def received(hook: Relay) -> list[Any]:
    """What it has taken."""
    return [json.loads(request.body) for request, status in hook.seen if 200 <= status < 300]


def run_behind_another(server: Server, client: Client, sql: str) -> None:
    """Makes a query slow on any machine. It needs `demo.nums`, and a group of one slot for the tag `narrow`."""
    running = 'icepilot_group_running{group="narrow"}'
    with server.client() as hog:
        wait_for("the slot to be free", lambda: not server.metric(running))
        hog.rows("SET icepilot.tag = 'narrow'")
        hog.rows("SET statement_timeout = '1s'")
        pending = Pending(hog, ENDLESS)
        wait_for("the slot to be taken", lambda: server.metric(running) or pending.has_ended())
        client.rows(sql)
        pending.outcome()


NARROW_GROUP = """
[groups.narrow]
max_concurrent = 1
engines = ["datafusion"]
[[selectors]]
tag = "narrow"
group = "narrow"
"""
