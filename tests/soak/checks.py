"""Judges what a soak has left. Each check is a function of plain values."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import quantiles
from typing import Any

from ..harness.clients import Record, Row
from .faults import Fault
from .load import Outcome
from .tables import Batch
from .usage import MIB, Growth, Sample

MEMORY_TOLERANCE, HANDLE_TOLERANCE = (0.10, 32 * MIB), (0.10, 20)
# A shorter run is all warm-up.
LEAST_SECONDS_FOR_MEMORY = 600
REWRITES = ("compact", "sort", "position_deletes")


@dataclass
class Check:
    name: str
    found: str
    failures: list[str] = field(default_factory=list)
    is_judged: bool = True


def answers(outcomes: Sequence[Outcome], wrong: list[str], faults: Sequence[Fault]) -> Check:
    """Also that every kind of client was served by both replicas again once the faults were over."""
    answered = [it for it in outcomes if not it.error and it.user != "writer"]
    late = [it for it in outcomes if not it.error and it.started_at > faults[-1].ended_at]
    failures = list(wrong)
    for side in ("user", "protocol", "replica"):
        idle = {getattr(it, side) for it in outcomes} - {getattr(it, side) for it in late}
        failures += [f"the {side} {name} had no success after the last fault" for name in sorted(idle)]
    cuts = quantiles([(it.ended_at - it.started_at) * 1000 for it in answered] + [0, 0], n=100)
    found = f"{len(answered):,} checked ({tally(Counter(it.protocol for it in answered))}), {len(wrong)} wrong"
    return Check("Answers", f"{found}; median {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms", failures)


def commits(batches: Sequence[Batch], sent: Sequence[Sequence[Row]], rows: Sequence[Row]) -> Check:
    """`sent` has each batch's rows, and `rows` are the table's, in order."""
    stored, failures, counts = defaultdict[int, list[Row]](list), [], Counter[str]()
    for row in rows:
        stored[row[0]].append(row)
    for number, batch in enumerate(batches):
        found, is_acknowledged = stored.pop(number, []), batch.acknowledged_at < float("inf")
        told = "acknowledged" if is_acknowledged else "refused" if batch.is_refused else "unanswered"
        counts[told if told != "unanswered" else f"unanswered and {'whole' if found else 'absent'}"] += 1
        if found and found != list(sent[number]):
            failures.append(f"batch {number} has {len(found)} rows, which are not the {len(sent[number])} sent")
        elif found and batch.is_refused:
            failures.append(f"batch {number} was refused, and is there")
        elif not found and (is_acknowledged or batch.first_seen_at < float("inf")):
            failures.append(f"batch {number} was acknowledged or read, and is lost")
    failures += [f"batch {number} was never sent" for number in stored]
    return Check("Commits", f"{len(batches):,} batches: {tally(counts)}", failures)


def operations(
    records: Sequence[Record], histories: Sequence[Sequence[Mapping[str, Any]]], faults: Sequence[Fault]
) -> Check:
    """`records` are the store's, with times in seconds, and `histories` each table's snapshots."""
    failures, made = [], Counter[str]()
    for history in histories:
        made.update(filter(None, (snapshot["summary"].get("icepilot.operation-id") for snapshot in history)))
        if [snapshot["sequence-number"] for snapshot in history] != list(range(1, len(history) + 1)):
            failures.append("a table's history has a gap or a fork")
    failures += [f"{name} committed {count} times" for name, count in made.items() if count > 1]

    by_work: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for it in sorted(records, key=lambda it: it["started_at"]):
        by_work[it["table_name"], "rewrite" if it["kind"] in REWRITES else it["kind"]].append(it)
        has_committed, status = it["operation_id"] in made, it["status"]
        if it["kind"] in (*REWRITES, "manifests") and status != "unknown" and has_committed != (status == "succeeded"):
            failures.append(f"operation {it['id']} is {status}, and has {made[it['operation_id']]} commits")
        if status == "running" or (status in ("failed", "unknown") and not cut_by(it, faults)):
            failures.append(f"operation {it['id']} is {status}, away from any fault: {it['error']}")
    for (_, work), runs in by_work.items():
        for earlier, later in pairwise(runs):
            # One that a fault has cut off gets its end only when it is recovered.
            fault = cut_by(earlier, faults)
            if later["started_at"] < (fault.began_at if fault else earlier["finished_at"] or float("inf")):
                failures.append(f"operations {earlier['id']} and {later['id']} overlap")
        inputs = Counter(it["snapshot_id"] for it in runs if work == "rewrite" and it["status"] == "succeeded")
        failures += [
            f"snapshot {snapshot} was rewritten {count} times" for snapshot, count in inputs.items() if count > 1
        ]

    rewrites = [it["started_at"] for it in records if it["kind"] in REWRITES and it["status"] == "succeeded"]
    if max(rewrites, default=0) < faults[-1].ended_at:
        failures.append("no rewrite succeeded after the last fault")
    found = tally(Counter(f"{it['kind']} {it['status']}" for it in records))
    return Check("Operations", f"{len(records):,}: {found}", failures)


def cut_by(operation: Record, faults: Sequence[Fault]) -> Fault | None:
    """The fault that it was running at, or began just after, before its replica knew."""
    started_at, finished_at = operation["started_at"], operation["finished_at"] or float("inf")
    return next((it for it in faults if started_at < it.began_at + 1 and finished_at > it.began_at), None)


def errors(outcomes: Sequence[Outcome], faults: Sequence[Fault]) -> Check:
    counts, failures = Counter[str](), []
    for it in (outcome for outcome in outcomes if outcome.error):
        if fault := next((fault for fault in faults if fault.explains(it)), None):
            counts[f"{it.error} ({fault.name})"] += 1
        else:
            when = f"{it.started_at - outcomes[0].started_at:.0f} s in"
            failures.append(f"{when}, {it.user} on {it.replica} over {it.protocol} got {it.error}: {it.message}")
    return Check("Errors", f"{len(failures)} unexpected; expected: {tally(counts)}", failures)


def engine(queries: Sequence[tuple[float, str]], fault: Fault) -> Check:
    """`queries` are the analysts' that succeeded, each with its start and its engine."""
    before = sum(name == "trino" and at < fault.began_at for at, name in queries)
    moved = sum(name != "trino" and at >= fault.began_at for at, name in queries)
    after = sum(name == "trino" and at > fault.ended_at for at, name in queries)
    found = f"Trino answered {before} queries before its kill and {after} after its restart; the standby took {moved}"
    return Check("Engine", found, [] if before and moved else ["Trino had no query, or none moved to the standby"])


def usage(name: str, samples: Sequence[Sample], run_seconds: float) -> list[Check]:
    memory = Growth.of([it.resident_bytes for it in samples])
    handles = Growth.of([it.handles for it in samples])
    is_judged = run_seconds >= LEAST_SECONDS_FOR_MEMORY
    peak = max(it.resident_bytes for it in samples)
    in_memory = f"{memory.before / MIB:.0f} MiB, then {memory.after / MIB:.0f} MiB; at most {peak / MIB:.0f} MiB"
    in_memory += f"; it may grow by {MEMORY_TOLERANCE[0]:.0%} and {MEMORY_TOLERANCE[1] // MIB} MiB"
    in_memory += "" if is_judged else f" in a run of {LEAST_SECONDS_FOR_MEMORY // 60} minutes or more"
    in_handles = f"{handles.before:.0f}, then {handles.after:.0f}; at most {max(it.handles for it in samples)}"
    in_handles += f"; they may grow by {HANDLE_TOLERANCE[0]:.0%} and {HANDLE_TOLERANCE[1]}"
    has_leaked = is_judged and memory.exceeds(*MEMORY_TOLERANCE)
    return [
        Check(f"Memory of {name}", in_memory, ["it grew"] if has_leaked else [], is_judged),
        Check(f"File handles of {name}", in_handles, ["they grew"] if handles.exceeds(*HANDLE_TOLERANCE) else []),
    ]


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"
