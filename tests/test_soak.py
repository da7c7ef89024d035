"""The soak in miniature, without its Trino, and its checks on evidence that must fail them."""

import math

import pytest

from .harness.lake import Lake
from .soak import checks
from .soak.faults import Fault
from .soak.load import DISCONNECTED, Outcome
from .soak.run import Plan, soak
from .soak.tables import BATCH_ROWS, Batch, Tables
from .soak.usage import MIB, Sample

KILL = Fault("killed", lambda outcome: outcome.error == DISCONNECTED, began_at=100, ended_at=110)


def test_a_short_soak_without_an_engine_to_kill(tmp_path):
    report = soak(tmp_path, Plan(seconds=18, clients=10, seed=1, has_trino=False))
    assert report.failures == [], str(report)


def test_a_stale_partial_or_invented_answer_is_wrong(tmp_path):
    tables = Tables(Lake(tmp_path), seed=1)
    tables.batches += [Batch(acknowledged_at=0), Batch()]
    whole = [(number, BATCH_ROWS, sum(line[2] for line in tables.lines(number))) for number in range(3)]
    for rows, is_right in [
        (whole[:1], True),
        ([], False),
        (whole[:1] * 2, False),
        (whole, False),
        ([whole[0], (1, 1, 1)], False),
        (whole[:2], True),
        (whole[:1], False),
    ]:
        assert (tables.about_batches(0, 10).fault_in(rows) is None) == is_right, rows


@pytest.mark.parametrize(
    ("batch", "rows", "is_right"),
    [
        (Batch(acknowledged_at=1), [(0, 0), (0, 1)], True),
        (Batch(acknowledged_at=1), [], False),
        (Batch(acknowledged_at=1), [(0, 0), (0, 0), (0, 1), (0, 1)], False),
        (Batch(), [], True),
        (Batch(), [(0, 0)], False),
        (Batch(), [(1, 0)], False),
        (Batch(first_seen_at=1), [], False),
        (Batch(is_refused=True), [(0, 0), (0, 1)], False),
    ],
)
def test_a_lost_doubled_or_torn_commit_is_found(batch, rows, is_right):
    assert (checks.commits([batch], [[(0, 0), (0, 1)]], rows).failures == []) == is_right


@pytest.mark.parametrize(
    ("earlier", "committed", "is_right"),
    [
        ({}, "ab", True),
        ({"started_at": 99, "finished_at": 130, "status": "interrupted"}, "b", True),
        ({"started_at": 115, "finished_at": 121}, "ab", False),
        ({"snapshot_id": "b"}, "ab", False),
        ({}, "aab", False),
        ({}, "b", False),
        ({"status": "interrupted"}, "ab", False),
        ({"status": "failed"}, "b", False),
    ],
)
def test_an_operation_that_ran_twice_is_found(earlier, committed, is_right):
    def operation(name, started_at):
        names = dict.fromkeys(("id", "operation_id", "snapshot_id"), name)
        times = {"started_at": started_at, "finished_at": started_at + 2}
        return names | times | {"table_name": "t", "kind": "compact", "status": "succeeded", "error": None}

    history = [{"sequence-number": n, "summary": {"icepilot.operation-id": it}} for n, it in enumerate(committed, 1)]
    check = checks.operations([operation("a", 1) | earlier, operation("b", 120)], [history], [KILL])
    assert (check.failures == []) == is_right


@pytest.mark.parametrize(
    ("at", "error", "is_expected"),
    [(105, DISCONNECTED, True), (105, "XX000", False), (50, DISCONNECTED, False), (200, DISCONNECTED, False)],
)
def test_an_error_is_expected_only_of_its_kind_and_at_its_time(at, error, is_expected):
    outcome = Outcome("reader", "postgres", "replica-1", at, at + 1, error)
    assert (checks.errors([outcome], [KILL]).failures == []) == is_expected


def test_a_leak_is_told_from_a_warm_up():
    def verdicts(level):
        samples = [Sample(at, int(level(at) * MIB), int(level(at))) for at in range(1200)]
        return [check.failures == [] for check in checks.usage("replica", samples, 1200)]

    assert verdicts(lambda at: min(at, 300) + 20 * math.sin(at)) == [True, True]
    assert verdicts(lambda at: 300 + at / 5) == [False, False]
