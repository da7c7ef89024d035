"""Runs the load and the faults on a schedule, and then has everything checked."""

import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

from ..harness.clients import Record
from ..harness.server import Login
from ..harness.wait import wait_for
from . import checks
from .checks import Check
from .faults import Fault, kill_engine, kill_replica, maintainer, restart_store
from .load import Load, loaded
from .stage import Stage, staged
from .tables import GROWING, STATIC, STATIC_ROWS
from .usage import sampled

# Longer than the others take to drop a replica, and shorter than keys last.
LONGEST_OUTAGE_SECONDS = 20
LISTED_FAILURES = 10
OPERATIONS = """SELECT id, operation_id, table_name, kind, status, error, started_at / 1e6::float AS started_at,
finished_at / 1e6::float AS finished_at, layout_before::json ->> 'snapshot_id' AS snapshot_id
FROM operations WHERE status <> 'suggested'"""
# Of the static table, where none is too small for Trino. Those that waited for it to start have a comment.
ANALYSES = """SELECT started_at / 1e6::float AS started_at, engine FROM queries
WHERE user_name = 'analyst' AND status = 'ok' AND sql LIKE '%soak.readings%' AND sql NOT LIKE '%/*%'"""


@dataclass(frozen=True)
class Plan:
    seconds: float
    clients: int
    seed: int
    has_trino: bool = True


@dataclass
class Report:
    heading: list[str]
    checks: list[Check]

    @property
    def failures(self) -> list[str]:
        return [f"{check.name}: {failure}" for check in self.checks for failure in check.failures[:LISTED_FAILURES]]

    def __str__(self) -> str:
        def row(check: Check) -> str:
            verdict = f"FAILED ({len(check.failures)})" if check.failures else "ok" if check.is_judged else "not judged"
            return f"| {check.name} | {verdict} | {check.found} |"

        table = ["| Check | Verdict | Found |", "|---|---|---|", *map(row, self.checks)]
        return "\n".join([*self.heading, "", *table, "", *self.failures]).strip()


def soak(folder: Path, plan: Plan) -> Report:
    with staged(folder, plan.seed, plan.has_trino, keep_seconds=int(min(60, max(15, plan.seconds / 4)))) as stage:
        if stage.trino:
            wait_for_trino(stage)
        victim = maintainer(stage, GROWING)
        with (
            loaded(stage, plan.clients, plan.seed, stage.replicas.index(victim)) as load,
            sampled(stage.replicas, folder / "usage.csv") as samples,
        ):
            started_at = time.time()

            def wait_until(share: float) -> None:
                time.sleep(max(0, started_at + share * plan.seconds - time.time()))

            wait_until(0.1)
            faults = [kill_replica(stage, victim, 0.1 * plan.seconds)]
            if stage.trino:
                wait_until(0.35)
                faults.append(kill_engine(stage, stage.trino, 0.05 * plan.seconds))
            wait_until(0.55)
            faults.append(restart_store(stage, min(LONGEST_OUTAGE_SECONDS, 0.1 * plan.seconds)))
            wait_until(1)
            wait_for_recovery(stage, load, faults[-1])
        processes = {replica.folder.name: replica.server.process.child.pid for replica in stage.replicas}
        for replica in stage.replicas:
            replica.stop()
        found = judge(stage, load, faults)
    for name, process_id in processes.items():
        found += checks.usage(name, samples[process_id], plan.seconds)
    heading = [f"{plan.clients} clients for {plan.seconds:.0f} s, seed {plan.seed}, on {os.cpu_count()} cores.", ""]
    for it in faults:
        span = f"{it.began_at - started_at:.0f} s to {it.ended_at - started_at:.0f} s"
        heading.append(f"- {span}: {it.name} {it.note}".rstrip())
    return Report(heading, found)


def wait_for_trino(stage: Stage) -> None:
    """For some seconds after it has started, it has no worker."""
    sql = f"SELECT sum(amount) FROM {STATIC} WHERE id > 5"
    with maintainer(stage, STATIC).server.client(login=Login("analyst", "secret")) as client:
        wait_for("Trino to answer", lambda: client.observe(sql)[1]["engine"] == "trino", 300)


def wait_for_recovery(stage: Stage, load: Load, last_fault: Fault) -> None:
    """A short run on a busy machine may need longer than its plan to show that all is well again."""

    def has_recovered() -> bool:
        is_served = not checks.answers(list(load.outcomes), [], [last_fault]).failures
        records = stored(stage, OPERATIONS)
        late = [it for it in records if it["started_at"] > last_fault.ended_at and it["status"] == "succeeded"]
        is_stuck = any(it["started_at"] < last_fault.ended_at and it["status"] == "running" for it in records)
        return is_served and not is_stuck and any(it["kind"] in checks.REWRITES for it in late)

    with suppress(TimeoutError):
        wait_for("the recovery", has_recovered)


def judge(stage: Stage, load: Load, faults: list[Fault]) -> list[Check]:
    tables = stage.tables
    sent = [tables.lines(number) for number in range(len(tables.batches))]
    commits = checks.commits(tables.batches, sent, tables.rows(GROWING))
    if tables.rows(STATIC) != list(zip(range(STATIC_ROWS), tables.devices, tables.amounts, strict=True)):
        commits.failures.append(f"the rows of {STATIC} have changed")
    engine = Check("Engine", "this run has no Trino, so no engine was killed", is_judged=False)
    if stage.trino:
        engine = checks.engine([(it["started_at"], it["engine"]) for it in stored(stage, ANALYSES)], faults[1])
    histories = [tables.history(STATIC), tables.history(GROWING)]
    return [
        checks.answers(load.outcomes, load.wrong_answers, faults),
        commits,
        checks.operations(stored(stage, OPERATIONS), histories, [faults[0], faults[-1]]),
        audit_chain(stage, sum(it.user == "writer" and not it.error for it in load.outcomes)),
        checks.errors(load.outcomes, faults),
        engine,
    ]


def audit_chain(stage: Stage, writes: int) -> Check:
    result = stage.replicas[0].command("audit", "verify")
    kinds = Counter(it["kind"] for it in stored(stage, "SELECT kind FROM audit"))
    failures = [result.stderr.strip()] if result.returncode else []
    if kinds["gap"] or kinds["write"] < writes:
        failures.append(f"it has {kinds['gap']} gaps, and {kinds['write']} records for {writes} acknowledged writes")
    for spool in (replica.folder / "icepilot-data/audit.spool" for replica in stage.replicas):
        if spool.exists() and spool.stat().st_size:
            failures.append(f"records still wait in {spool}")
    return Check("Audit chain", f"{kinds.total():,} records: {checks.tally(kinds)}", failures)


def stored(stage: Stage, sql: str) -> list[Record]:
    with psycopg.connect(stage.store.url, row_factory=dict_row) as store:
        return store.execute(sql).fetchall()
