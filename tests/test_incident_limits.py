"""Where an incident must hold back: no fix loses good rows or doubles any, and no trouble hides behind another."""

import random

import pyarrow as pa
import pytest

from .harness.lake import Lake
from .harness.pipeline import (
    SCHEMA,
    Pipeline,
    incidents,
    received,
    receiver,
    report_run,
    timeline,
    wait_for_incident,
)
from .harness.server import serve
from .harness.wait import wait_for
from .test_incidents import spoiled, statuses, steady, told

CONFIG = """
[incidents]
breaker_tables = 100
[[notifications]]
type = "generic"
url = "HOOK"
[[policies]]
tables = "lake.*"
check_every = "300ms"
autonomy = { quality = "act_and_report", schema = "act_and_report" }
[[policies]]
tables = "lake.asks.*"
autonomy = { quality = "act_with_approval" }
[[policies]]
tables = "lake.rerun.*"
rerun = "HOOK"
verifiers = { positive = "SELECT min(amount) > 0 FROM {table}" }
[[policies]]
tables = "lake.hourly.*"
freshness = "2h"
"""


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def hook():
    with receiver() as hook:
        yield hook


@pytest.fixture(scope="module")
def server(lake, hook, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("limits"), lake.config() + CONFIG.replace("HOOK", hook.url)) as server:
        yield server


def report(server, pipeline, state, job="load"):
    report_run(server, f"{job}_{pipeline.name}", state, outputs=[pipeline.name])


def chain(lake, server, name):
    source, target = steady(lake, f"{name}_source"), steady(lake, f"{name}_target")
    report_run(server, name, "COMPLETE", inputs=[source.name], outputs=[target.name])
    return source, target


def wait_for_all(client, pipeline, *expected):
    """Until the table's incidents have just these kinds and statuses."""

    def found():
        all_of_them = incidents(client, pipeline.full_name)
        return tuple((it["kind"], it["status"]) for it in all_of_them) == expected and all_of_them

    try:
        return wait_for(f"{expected} on {pipeline.name}", found, 20)
    except TimeoutError as error:
        stories = [timeline(client, it["id"]) for it in incidents(client, pipeline.full_name)]
        raise TimeoutError(f"{error}: {stories}") from None


def last_step(client, incident):
    return timeline(client, incident["id"])[-1][1]


def reruns(hook, pipeline):
    return [it for it in received(hook) if it["event"] == "job.rerun" and it["table"] == pipeline.full_name]


def roll_back_a_partial_load(lake, server, client, name):
    """Returns the whole batch too, for the rerun to write."""
    pipeline = steady(lake, name)
    batch = pipeline.rows(200)
    pipeline.commit(batch.slice(0, 20))
    report(server, pipeline, "FAIL")
    wait_for_all(client, pipeline, ("volume_drop", "verifying"))
    return pipeline, batch


def test_a_backfill_downstream_of_a_rollback_waits_for_a_person(lake, server, client):
    source, target = chain(lake, server, "acts.backfill")
    source.commit(pa.concat_tables([source.rows(is_bad=True)] * 6))
    wait_for_all(client, source, ("volume_surge", "resolved"))
    target.load(3000)
    [incident] = wait_for_all(client, target, ("volume_surge", "awaiting_approval"))
    assert "may have been meant" in last_step(client, incident)
    assert (source.ids(), target.ids()) == (sorted(source.good), sorted(target.good))


@pytest.mark.parametrize("since", ["load_START", "load_COMPLETE", "other_COMPLETE", "commit"])
def test_a_small_commit_from_before_the_failed_run_stays(lake, server, client, since):
    pipeline = steady(lake, f"acts.small_{since.lower()}")
    pipeline.load(20)
    wait_for_all(client, pipeline, ("volume_drop", "escalated"))
    if since == "commit":
        pipeline.load()
    else:
        job, state = since.split("_")
        report(server, pipeline, state, job)
    report(server, pipeline, "FAIL")
    wait_for_all(client, pipeline, ("volume_drop", "escalated"), ("job_failed", "escalated"))
    assert pipeline.ids() == sorted(pipeline.good)


def test_a_small_commit_of_the_failed_run_is_rolled_back(lake, server, client):
    pipeline = steady(lake, "acts.partial")
    report(server, pipeline, "START")
    pipeline.load(20, is_bad=True)
    report(server, pipeline, "FAIL")
    [incident] = wait_for_all(client, pipeline, ("volume_drop", "verifying"))
    assert (incident["cause"], pipeline.ids()) == ("partial_load", sorted(pipeline.good))


def test_a_rerun_waits_only_if_the_failed_run_may_have_committed_rows(lake, server, client, hook):
    half, untouched = steady(lake, "rerun.half"), steady(lake, "rerun.untouched")
    for pipeline in (half, untouched):
        report(server, pipeline, "START")
    half.load(120)
    for pipeline in (half, untouched):
        report(server, pipeline, "FAIL")
    [incident] = wait_for_all(client, half, ("job_failed", "awaiting_approval"))
    assert "the failed run may have committed rows, which a rerun would add again" in last_step(client, incident)
    wait_for_all(client, untouched, ("job_failed", "verifying"))
    assert (len(reruns(hook, half)), len(reruns(hook, untouched))) == (0, 1)


def test_a_rollback_is_not_undone_unasked_after_a_rerun(lake, server, client):
    pipeline, batch = roll_back_a_partial_load(lake, server, client, "rerun.worse")
    pipeline.commit(batch.set_column(1, "amount", pa.array([5] * 199 + [-1], pa.int32())))
    report(server, pipeline, "COMPLETE")
    [incident] = wait_for_all(client, pipeline, ("volume_drop", "escalated"))
    assert "undoing" not in statuses(client, incident)
    assert pipeline.ids() == sorted(pipeline.good)


def test_an_undo_does_not_double_rows_that_were_written_again(lake, server, client):
    pipeline, batch = roll_back_a_partial_load(lake, server, client, "rerun.undone")
    pipeline.commit(batch)
    report(server, pipeline, "COMPLETE")
    [incident] = wait_for_all(client, pipeline, ("volume_drop", "resolved"))
    client.rows(f"CALL system.undo_fix({incident['id']})")
    wait_for_all(client, pipeline, ("volume_drop", "escalated"))
    assert "were written again by a later commit" in last_step(client, incident)
    assert pipeline.ids() == sorted(pipeline.good)


def test_a_rollback_does_not_double_rows_that_were_written_again(lake, client):
    pipeline = steady(lake, "acts.reinserted")
    first = pipeline.table.scan(row_filter="id < 200").to_arrow().cast(SCHEMA)
    client.rows(f"DELETE FROM {pipeline.name} WHERE id < 900")
    [incident] = wait_for_all(client, pipeline, ("rows_lost", "awaiting_approval"))
    pipeline.commit(first)
    client.rows(f"CALL system.approve({incident['approval_id']})")
    wait_for_all(client, pipeline, ("rows_lost", "escalated"))
    assert "were written again by a later commit" in last_step(client, incident)
    assert pipeline.ids() == sorted(pipeline.good - set(range(200, 900)))


def test_a_proposed_widening_that_changes_nothing_resolves_nothing(lake, client):
    pipeline = steady(lake, "acts.proposed", commits=1)
    client.rows(f"ALTER TABLE {pipeline.name} DROP COLUMN note")
    [incident] = wait_for_all(client, pipeline, ("schema_change", "escalated"))
    client.rows(f"""CALL system.propose_fix({incident["id"]}, 'widen', "column" => 'id', type => 'bigint')""")
    wait_for("a request", lambda: incidents(client, pipeline.full_name)[0]["approval_id"], 20)
    # By the time that another incident has run its course, this one has been looked at again.
    wait_for_incident(client, spoiled(lake, "acts.after_proposed")[0].full_name, "resolved")
    wait_for_all(client, pipeline, ("schema_change", "awaiting_approval"))


def test_an_incident_without_a_fix_does_not_swallow_a_bad_commit_downstream(lake, server, client):
    source, target = chain(lake, server, "acts.swallow")
    source.load(1)
    wait_for_all(client, source, ("volume_drop", "escalated"))
    target.load(nulls=1, is_bad=True)
    wait_for_all(client, target, ("null_spike", "resolved"))
    wait_for_all(client, source, ("volume_drop", "escalated"))
    assert (source.ids(), target.ids()) == (sorted(source.good), sorted(target.good))


def test_whoever_an_incident_waits_for_is_told_when_it_reaches_a_new_table(lake, server, client, hook):
    source, target = chain(lake, server, "acts.spread")
    source.load(1)
    [incident] = wait_for_all(client, source, ("volume_drop", "escalated"))
    target.load(1)
    assert wait_for_all(client, target, ("volume_drop", "escalated"))[0]["id"] == incident["id"]
    wait_for("a second notification", lambda: told(hook, incident) == ["incident.escalated"] * 2, 20)


def test_a_good_refresh_clears_a_bad_one(lake, client):
    pipeline = steady(lake, "asks.refreshed", overwrites=True)
    pipeline.load(nulls=1, is_bad=True, overwrites=True)
    wait_for_all(client, pipeline, ("null_spike", "awaiting_approval"))
    pipeline.load(overwrites=True)
    [incident] = wait_for_all(client, pipeline, ("null_spike", "resolved"))
    assert (incident["fixed_at"], pipeline.ids()) == (None, sorted(pipeline.good))


def test_ordinary_loads_do_not_make_up_for_lost_rows(lake, client):
    pipeline = steady(lake, "acts.lost")
    client.rows(f"DELETE FROM {pipeline.name} WHERE id < 800")
    [incident] = wait_for_all(client, pipeline, ("rows_lost", "awaiting_approval"))
    for _ in range(5):
        pipeline.load()
    client.rows(f"CALL system.approve({incident['approval_id']})")
    wait_for_all(client, pipeline, ("rows_lost", "resolved"))
    assert pipeline.ids() == sorted(pipeline.good)


@pytest.mark.parametrize(("count", "overwrites"), [(640, False), (300, True)])
def test_one_reload_makes_up_for_lost_rows(lake, client, count, overwrites):
    pipeline = steady(lake, f"acts.reloaded_{count}")
    client.rows(f"DELETE FROM {pipeline.name} WHERE id < 800")
    wait_for_all(client, pipeline, ("rows_lost", "awaiting_approval"))
    pipeline.load(count, overwrites=overwrites)
    [incident] = wait_for_all(client, pipeline, ("rows_lost", "resolved"))
    assert (incident["fixed_at"], pipeline.ids()) == (None, sorted(pipeline.good - set(range(800))))


def test_a_rollback_can_be_undone_after_expiry(lake, client):
    pipeline, bad = spoiled(lake, "acts.expired")
    [incident] = wait_for_all(client, pipeline, ("null_spike", "resolved"))
    before = pipeline.table.refs()[f"incident_{incident['id']}_{bad}_before"]
    assert pipeline.ids(before.snapshot_id) == sorted(pipeline.good)
    pipeline.load()
    pipeline.load()
    client.rows(f"CALL system.expire_snapshots('{pipeline.name}', now(), 1)")
    client.rows(f"CALL system.undo_fix({incident['id']})")
    wait_for_all(client, pipeline, ("null_spike", "dismissed"))
    assert pipeline.ids() == sorted(pipeline.good | pipeline.bad)


@pytest.mark.parametrize(("hours_ago", "cause"), [(100, "stalled_writer"), (4, "stale_upstream")])
def test_a_silent_source_is_blamed_only_if_it_kept_pace(lake, server, client, hours_ago, cause):
    source, target = (Pipeline(lake, f"{space}.{cause}", random.Random(0)) for space in ("acts", "hourly"))
    source.start_in_the_past([hours_ago])
    report_run(server, cause, "COMPLETE", inputs=[source.full_name], outputs=[target.full_name])
    target.start_in_the_past([7, 5, 3.5, 3])
    [incident] = wait_for_all(client, target, ("freshness", "escalated"))
    assert (incident["cause"], source.full_name in incident["tables"]) == (cause, cause == "stale_upstream")
    target.load()
    wait_for_all(client, target, ("freshness", "resolved"))


def test_a_mass_delete_is_judged_against_live_rows(lake, client):
    pipeline = steady(lake, "acts.thinned", commits=0)
    for _ in range(5):
        pipeline.load(200)
    client.rows(f"ALTER TABLE {pipeline.name} SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    # Each takes a fifth of what is left, but for the last.
    for percent in (20, 36, 49, 59, 95):
        client.rows(f"DELETE FROM {pipeline.name} WHERE id % 100 < {percent}")
    [incident] = wait_for(
        "the loss", lambda: [it for it in incidents(client, pipeline.full_name) if it["kind"] == "rows_lost"], 20
    )
    assert (incident["cause"], incident["summary"]) == ("mass_delete", "a commit took away 360 of 410 rows")


def test_a_small_append_by_another_writer_is_no_incident(lake, client):
    pipeline = steady(lake, "acts.by_hand")
    client.rows(f"INSERT INTO {pipeline.name} VALUES (-1, 1, 'seen')")
    # Commits are judged in order.
    pipeline.load(nulls=1, is_bad=True)
    wait_for_all(client, pipeline, ("null_spike", "resolved"))
    assert pipeline.ids() == [-1, *sorted(pipeline.good)]


def test_a_commit_that_joins_a_rollback_needs_a_new_approval(lake, client):
    pipeline, _ = spoiled(lake, "asks.twice")
    [first] = wait_for_all(client, pipeline, ("null_spike", "awaiting_approval"))
    pipeline.load(nulls=1, is_bad=True)
    asked = f"SELECT max(approval_id) FROM icepilot.incidents WHERE approval_id > {first['approval_id']} AND id = "
    second = wait_for("another request", lambda: client.value(asked + str(first["id"])), 20)
    assert pipeline.ids() == sorted(pipeline.good | pipeline.bad)
    client.rows(f"CALL system.approve({second})")
    wait_for_all(client, pipeline, ("null_spike", "resolved"))
    assert pipeline.ids() == sorted(pipeline.good)
