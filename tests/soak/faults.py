"""What goes wrong during a soak, and the errors that each fault may cause."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psycopg

from ..harness.replicas import Replica
from ..harness.wait import wait_for
from .load import DISCONNECTED, Outcome
from .stage import Stage, Trino
from .tables import GROWING

# How long after its repair a fault may still show: until a replica has noticed.
GRACE_SECONDS = 5


@dataclass
class Fault:
    name: str
    may_cause: Callable[[Outcome], bool]
    grace_seconds: float = GRACE_SECONDS
    began_at: float = 0
    ended_at: float = 0
    note: str = ""

    def explains(self, outcome: Outcome) -> bool:
        is_around = outcome.ended_at >= self.began_at and outcome.started_at <= self.ended_at + self.grace_seconds
        return is_around and self.may_cause(outcome)


def maintainer(stage: Stage, table: str) -> Replica:
    api = stage.replicas[0].api
    name = wait_for("a maintainer", lambda: api.get(f"/tables/lake.{table}")["table"]["maintained_by"])
    return next(replica for replica in stage.replicas if replica.name == name)


def kill_replica(stage: Stage, replica: Replica, seconds: float) -> Fault:
    """In the middle of an operation, if one begins soon."""

    def may_cause(outcome: Outcome) -> bool:
        return outcome.error == DISCONNECTED and outcome.process_id == process_id

    process_id = replica.server.process.child.pid
    running = f"SELECT 1 FROM operations WHERE status = 'running' AND table_name = 'lake.{GROWING}'"
    with psycopg.connect(stage.store.url, autocommit=True) as store:
        is_busy = soon(lambda: store.execute(running).fetchone(), seconds)
    # A client learns that its session is dead only at its next statement, however late that is.
    fault = Fault(f"{replica.folder.name} killed", may_cause, grace_seconds=math.inf)
    fault.note = "during an operation" if is_busy else "between operations"
    return last(fault, replica.kill, seconds, replica.start)


def kill_engine(stage: Stage, trino: Trino, seconds: float) -> Fault:
    """In the middle of a query, if one begins soon. Only one that has given rows can't move to another engine."""

    def may_cause(outcome: Outcome) -> bool:
        return outcome.user == "analyst" and "after giving some rows" in outcome.message

    is_busy = soon(
        lambda: any(it.server.metric('icepilot_engine_running{engine="trino"}') for it in stage.replicas), seconds
    )
    fault = Fault("Trino killed", may_cause, note="during a query" if is_busy else "between queries")
    return last(fault, trino.kill, seconds, trino.start)


def restart_store(stage: Stage, seconds: float) -> Fault:
    fault = Fault("store stopped", lambda outcome: (outcome.user, outcome.error) == ("writer", "58030"))
    return last(fault, stage.store.stop, seconds, stage.store.start)


def last(fault: Fault, inflict: Callable[[], None], seconds: float, repair: Callable[[], None]) -> Fault:
    print(f"{time.strftime('%X')} {fault.name}, for {seconds:.0f} s", file=sys.stderr)
    fault.began_at = time.time()
    inflict()
    time.sleep(seconds)
    repair()
    fault.ended_at = time.time()
    return fault


def soon(probe: Callable[[], object], seconds: float) -> bool:
    with suppress(TimeoutError):
        return bool(wait_for("a moment that hurts", probe, min(seconds, 15)))
    return False
