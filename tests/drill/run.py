"""Injects every case in a seeded order, waits for the incidents to settle, and judges the endings."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..harness.clients import Record
from ..harness.pipeline import SETTLED, Pipeline
from ..harness.wait import wait_for
from .faults import FOR_A_PERSON, WITH_A_SAFE_FIX
from .harmless import HARMLESS
from .stage import Stage, staged

# Several checks of every table, and then the loop's pause before it acts.
QUIET_SECONDS = 3
LEAST_RESOLVED = 0.9


@dataclass
class Ending:
    case: str
    sort: str
    """`safe fix`, `for a person` or `harmless`"""
    pipelines: list[Pipeline]
    incidents: list[Record] = field(default_factory=list)
    was_acted_on: bool = False
    lost_rows: int = 0
    has_right_rows: bool = True

    @property
    def status(self) -> str:
        return ", ".join(incident["status"] for incident in self.incidents) or "no incident"

    @property
    def is_settled(self) -> bool:
        if self.sort == "safe fix":
            return self.status == "resolved"
        return self.sort == "harmless" or self.status in SETTLED

    def faults(self) -> Iterable[str]:
        is_with_a_person = self.status in ("escalated", "awaiting_approval")
        if self.sort == "harmless" and (self.incidents or self.was_acted_on):
            yield "was taken for trouble"
        if self.sort != "harmless" and len(self.incidents) != 1:
            yield f"made {len(self.incidents)} incidents"
        if self.sort == "for a person" and (self.was_acted_on or not is_with_a_person):
            yield "was not left to a person"
        if self.sort == "safe fix" and self.status != "resolved" and not is_with_a_person:
            yield "was neither resolved nor escalated"
        if self.lost_rows or not self.has_right_rows:
            yield f"left the wrong rows, and lost {self.lost_rows}"


def drill(folder: Path, seed: int) -> list[Ending]:
    with staged(folder, seed) as stage:
        cases = [*WITH_A_SAFE_FIX, *FOR_A_PERSON, *HARMLESS]
        endings = [inject(stage, case.__name__) for case in stage.random.sample(cases, len(cases))]

        def look() -> bool:
            stage.run_jobs()
            everything = stage.client.records("SELECT * FROM icepilot.incidents WHERE status <> 'noted' ORDER BY id")
            for ending in endings:
                ending.incidents = [incident for incident in everything if is_about(incident, ending)]
            return all(ending.is_settled for ending in endings)

        with suppress(TimeoutError):
            wait_for("every case to end", look, seconds=90)
        time.sleep(QUIET_SECONDS)
        look()
        rolled_back = stage.client.rows("SELECT table_name FROM icepilot.operations WHERE kind = 'rollback'")
        for ending in endings:
            count_rows(ending, stage.asked_for() | {name for (name,) in rolled_back})
    return sorted(endings, key=lambda ending: [case.__name__ for case in cases].index(ending.case))


def inject(stage: Stage, name: str) -> Ending:
    for sort, faults in [("safe fix", WITH_A_SAFE_FIX), ("for a person", FOR_A_PERSON)]:
        for fault in (fault for fault in faults if fault.__name__ == name):
            return Ending(name, sort, fault(stage))
    pipeline = stage.pipeline(name).start()
    next(change for change in HARMLESS if change.__name__ == name)(stage, pipeline)
    return Ending(name, "harmless", [pipeline])


def is_about(incident: Record, ending: Ending) -> bool:
    if incident["tables"] is None:
        return not ending.pipelines
    return any(pipeline.full_name in incident["tables"].split(", ") for pipeline in ending.pipelines)


def count_rows(ending: Ending, acted_on: set[str]) -> None:
    for pipeline in ending.pipelines:
        ids = pipeline.ids()
        ending.was_acted_on |= pipeline.full_name in acted_on
        ending.lost_rows += len((pipeline.good | pipeline.bad) - set(ids) - pipeline.tagged_ids())
        if ending.status in ("resolved", "no incident"):
            ending.has_right_rows &= ids == sorted(pipeline.good)


def failures(endings: list[Ending]) -> list[str]:
    found = [f"{ending.case} {fault}" for ending in endings for fault in ending.faults()]
    resolved = [ending.status == "resolved" for ending in endings if ending.sort == "safe fix"]
    if sum(resolved) < LEAST_RESOLVED * len(resolved):
        found.append(f"only {sum(resolved)} of {len(resolved)} faults with a safe fix were resolved")
    return found


def report(endings: list[Ending]) -> str:
    def row(ending: Ending) -> list[str]:
        first = next(iter(ending.incidents), {})
        told = [first.get(column) or "" for column in ("kind", "cause", "fix")]
        return [ending.case.replace("_", " "), ending.sort, *told, ending.status, str(ending.lost_rows)]

    header = ["Case", "Sort", "Detected as", "Cause", "Fix", "Ending", "Rows lost"]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *map(row, endings)])
