"""One incident for each trouble: how far the dial and the gates let its fix go, and what verifies or undoes it."""

import random

import pyarrow as pa
import pytest

from .harness.lake import Lake
from .harness.pipeline import (
    NARROW_GROUP,
    Pipeline,
    incidents,
    received,
    receiver,
    report_run,
    run_behind_another,
    timeline,
    wait_for_incident,
)
from .harness.process import run
from .harness.relay import Response, relay
from .harness.server import serve
from .harness.wait import wait_for

LEVELS = ("observe", "suggest", "act_with_approval", "act_and_report", "autonomous")
CONFIG = "".join(
    f'[[policies]]\ntables = "lake.{level}.*"\nautonomy = {{ quality = "{level}", schema = "{level}" }}\n'
    for level in LEVELS
)
CONFIG += """
[[policies]]
tables = "lake.*"
check_every = "300ms"
[[policies]]
tables = "lake.autonomous.popular"
max_blast_radius = 1
[[policies]]
tables = "lake.autonomous.counted"
verifiers = { enough = "SELECT count(DISTINCT id) > 1000 FROM {table}", hopeless = "SELECT false" }
[[policies]]
tables = "lake.autonomous.unanswered"
verify_within = "1s"
[groups.masked.guards]
mask = { "lake.autonomous.masked.note" = "null" }
"""


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(500)}))
    return lake


@pytest.fixture(scope="module")
def hook():
    with receiver() as hook:
        yield hook


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("incidents")


@pytest.fixture(scope="module")
def server(lake, hook, folder):
    hooks = f"""
    [incidents]
    breaker_tables = 100
    [[notifications]]
    type = "generic"
    url = "{hook.url}"
    [[policies]]
    tables = "lake.autonomous.unanswered"
    rerun = "{hook.url}"
    """
    with serve(folder, lake.config() + CONFIG + NARROW_GROUP + hooks) as server:
        yield server


def steady(lake, name, **options):
    return Pipeline(lake, name, random.Random(name)).start(**options)


def spoiled(lake, name):
    pipeline = steady(lake, name)
    return pipeline, pipeline.load(nulls=1, is_bad=True)


def statuses(client, incident):
    return [status for status, _ in timeline(client, incident["id"])]


def told(hook, incident):
    return [it["event"] for it in received(hook) if it.get("incident", {}).get("id") == incident["id"]]


def test_a_bad_commit_is_tagged_and_rolled_back_with_its_whole_story(lake, client, folder):
    pipeline = steady(lake, "act_and_report.story")
    good = pipeline.table.current_snapshot().snapshot_id
    client.rows(f"CREATE VIEW act_and_report.totals AS SELECT sum(amount) AS total FROM {pipeline.name}")
    pipeline.insert(client, nulls=1, is_bad=True)
    incident = wait_for_incident(client, pipeline.full_name)
    assert (incident["kind"], incident["cause"], incident["fix"]) == ("null_spike", "null_batch", "rollback")
    assert (incident["writer"], incident["downstream"]) == ("icepilot as anyone", "lake.act_and_report.totals")
    assert '"amount" is 100% null, against 0%' in incident["summary"]
    assert "note" not in incident["summary"]
    assert statuses(client, incident) == ["detected", "repairing", "verifying", "resolved"]
    assert pipeline.table.current_snapshot().snapshot_id == good
    assert set(pipeline.table.refs()) == {"main", incident["tags"], f"{incident['tags']}_before"}
    kept = f"SELECT count(*) FROM {pipeline.name} FOR VERSION AS OF '{incident['tags']}' WHERE amount IS NULL"
    client.rows(f"CALL system.expire_snapshots('{pipeline.name}', now(), 1)")
    assert client.value(kept) == len(pipeline.bad)
    audited = f"SELECT count(*) FROM icepilot.audit WHERE kind = 'incident' AND table_name = '{pipeline.full_name}'"
    assert client.value(audited) == 4
    assert run(folder, "audit", "verify").returncode == 0
    assert pipeline.full_name in run(folder, "incidents", "list", "--all").stdout
    assert f"the last good one is {good}" in run(folder, "incidents", "show", str(incident["id"])).stdout
    assert (
        client.rows(f"CALL system.drop_tag('{pipeline.name}', '{incident['tags']}')")[0][1] == incident["snapshot_id"]
    )


@pytest.mark.parametrize(
    ("level", "status", "events"),
    [
        ("observe", "observed", []),
        ("suggest", "suggested", ["incident.suggested"]),
        ("act_with_approval", "awaiting_approval", ["incident.awaiting_approval"]),
        ("act_and_report", "resolved", ["incident.resolved"]),
        ("autonomous", "resolved", []),
    ],
)
def test_the_dial(lake, client, hook, level, status, events):
    pipeline, bad = spoiled(lake, f"{level}.dial")
    incident = wait_for_incident(client, pipeline.full_name)
    assert (incident["status"], incident["snapshot_id"]) == (status, bad)
    assert pipeline.ids() == sorted(pipeline.good | (set() if status == "resolved" else pipeline.bad))
    # Notifications are sent in order, so by this one all of the first incident's have been.
    later = wait_for_incident(client, spoiled(lake, f"suggest.after_{level}")[0].full_name)
    wait_for("a later notification", lambda: told(hook, later))
    assert told(hook, incident) == events


@pytest.mark.parametrize("properties", ["'format-version' = '2'", "'write.merge.mode' = 'merge-on-read'"])
def test_a_rollback_keeps_later_commits_sees_through_a_compaction_and_can_be_undone(lake, server, client, properties):
    pipeline, _ = spoiled(lake, f"act_with_approval.later_{len(properties)}")
    client.rows(f"ALTER TABLE {pipeline.name} SET TBLPROPERTIES ({properties})")
    pipeline.load()
    pipeline.load(nulls=1, is_bad=True)
    pipeline.load()
    client.rows(f"CALL system.rewrite_data_files('{pipeline.name}')")
    [incident] = wait_for(
        "both commits", lambda: [it for it in incidents(client, pipeline.full_name) if it["approval_id"]]
    )
    wait_for("the second", lambda: any("of the same cause" in step for _, step in timeline(client, incident["id"])))

    notices = []
    client.connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    wait_for("a notice", lambda: client.rows(f"SELECT count(*) FROM {pipeline.name}") and notices)
    assert notices[0].endswith(f"its rows may be wrong or late: see incident {incident['id']}")
    with server.client("mysql") as reader:
        reader.rows(f"SELECT count(*) FROM {pipeline.name}")
        assert reader.rows("SHOW WARNINGS")[0][2] == notices[0]

    client.rows(f"CALL system.approve({incident['approval_id']})")
    assert wait_for_incident(client, pipeline.full_name, "resolved", "escalated")["status"] == "resolved"
    assert pipeline.ids() == sorted(pipeline.good)
    assert pipeline.tagged_ids() >= pipeline.bad

    pipeline.load()
    client.rows(f"CALL system.undo_fix({incident['id']}, 'they were right')")
    wait_for_incident(client, pipeline.full_name, "dismissed")
    assert pipeline.ids() == sorted(pipeline.good | pipeline.bad)


def test_a_rollback_never_takes_a_later_change_of_its_rows_with_it(lake, client):
    pipeline, _ = spoiled(lake, "suggest.corrected")
    incident = wait_for_incident(client, pipeline.full_name)
    client.rows(f"UPDATE {pipeline.name} SET amount = 7 WHERE id = {min(pipeline.bad)}")
    client.rows(f"CALL system.apply_fix({incident['id']})")
    wait_for_incident(client, pipeline.full_name, "escalated")
    assert "1 rows of" in timeline(client, incident["id"])[-1][1]
    assert pipeline.ids() == sorted(pipeline.good | pipeline.bad)


def test_a_rollback_that_fails_a_verifier_on_its_branch_never_reaches_main(lake, client):
    pipeline = steady(lake, "autonomous.counted", commits=0)
    for _ in range(5):
        pipeline.load(200)
    bad = pipeline.load(200, nulls=1, is_bad=True)
    incident = wait_for_incident(client, pipeline.full_name)
    assert incident["status"] == "escalated"
    assert 'on a branch with the rollback, verifier "enough"' in timeline(client, incident["id"])[-1][1]
    assert [(name, ref.snapshot_id) for name, ref in pipeline.table.refs().items()] == [("main", bad)]


def test_a_rollback_after_which_something_is_worse_is_undone(tmp_path):
    lake = Lake(tmp_path)
    # It passes on the branch, and fails once `main` has been changed.
    verifier = "SELECT count(*) = 0 FROM icepilot.operations WHERE kind = 'rollback' AND status = 'succeeded'"
    policy = f'[[policies]]\ntables = "lake.autonomous.*"\nverifiers = {{ calm = "{verifier}" }}\n'
    pipeline, bad = spoiled(lake, "autonomous.worse")
    with serve(tmp_path, lake.config() + CONFIG + policy) as server, server.client() as client:
        incident = wait_for_incident(client, pipeline.full_name)
        assert statuses(client, incident)[-3:] == ["verifying", "undoing", "escalated"]
    assert pipeline.table.current_snapshot().snapshot_id == bad


@pytest.mark.parametrize(
    ("name", "setup", "reason"),
    [
        ("masked", [], "holds sensitive data"),
        ("popular", [f"CREATE VIEW autonomous.v{n} AS SELECT id FROM {{}}" for n in (1, 2)], "2, over the limit of 1"),
    ],
)
def test_gates_override_the_dial(lake, client, name, setup, reason):
    pipeline = steady(lake, f"autonomous.{name}")
    for statement in setup:
        client.rows(statement.format(pipeline.name))
    pipeline.load(nulls=1, is_bad=True)
    incident = wait_for_incident(client, pipeline.full_name)
    assert reason in client.value(f"SELECT reason FROM icepilot.approvals WHERE id = {incident['approval_id']}")
    client.rows(f"CALL system.deny({incident['approval_id']})")
    wait_for_incident(client, pipeline.full_name, "escalated")
    assert pipeline.ids() == sorted(pipeline.good | pipeline.bad)


def test_a_fix_that_keeps_being_needed_goes_to_a_person(lake, client):
    pipeline = steady(lake, "autonomous.flapping")
    for count, status in enumerate(["resolved"] * 3 + ["awaiting_approval"], 1):
        pipeline.load(nulls=1, is_bad=True)
        wait_for("the next incident", lambda count=count: len(incidents(client, pipeline.full_name)) == count)
        assert wait_for_incident(client, pipeline.full_name)["status"] == status


def test_the_breaker_stops_automation_when_many_tables_break_at_once(tmp_path):
    lake = Lake(tmp_path)
    pipelines = [spoiled(lake, f"autonomous.t{number}")[0] for number in range(3)]
    with (
        serve(tmp_path, lake.config() + CONFIG + "[incidents]\nbreaker_tables = 3\n") as server,
        server.client() as client,
    ):
        for pipeline in pipelines:
            incident = wait_for_incident(client, pipeline.full_name)
            assert "the circuit breaker is open" in timeline(client, incident["id"])[-1][1]
            assert pipeline.ids() == sorted(pipeline.good | pipeline.bad)


def test_a_truncate_and_reload_clears_by_itself_and_withdraws_its_approval(lake, client):
    pipeline = steady(lake, "autonomous.reloaded")
    client.rows(f"TRUNCATE {pipeline.name}")
    incident = wait_for_incident(client, pipeline.full_name)
    assert (incident["cause"], incident["status"]) == ("mass_delete", "awaiting_approval")
    for _ in range(5):
        pipeline.load()
    assert wait_for_incident(client, pipeline.full_name, "resolved")["fixed_at"] is None
    assert client.value(f"SELECT status FROM icepilot.approvals WHERE id = {incident['approval_id']}") == "expired"


def test_what_is_dismissed_becomes_the_baseline(lake, client, folder):
    pipeline = steady(lake, "autonomous.grown")
    pipeline.load(3000)
    incident = wait_for_incident(client, pipeline.full_name)
    assert (incident["kind"], incident["cause"], incident["status"]) == ("volume_surge", "unknown", "escalated")
    assert "has no fix" in client.refusal(f"CALL system.apply_fix({incident['id']})", "55000")
    assert (
        run(folder, "incidents", "dismiss", str(incident["id"])).stdout == f"incident {incident['id']} is dismissed\n"
    )
    pipeline.load(3000)
    pipeline.load(nulls=1, is_bad=True)
    wait_for_incident(client, pipeline.full_name, "resolved")
    assert [it["kind"] for it in incidents(client, pipeline.full_name)] == ["volume_surge", "null_spike"]


def test_copies_of_a_widened_column_are_widened_once_a_person_agrees(lake, client):
    source = steady(lake, "autonomous.wide", commits=1)
    client.rows(f"CREATE TABLE autonomous.copy AS SELECT amount, amount / 2 AS half FROM {source.name}")
    client.rows("CREATE TABLE autonomous.copy_of_copy AS SELECT amount AS a FROM autonomous.copy")
    client.rows(f"CREATE TABLE autonomous.ids AS SELECT id FROM {source.name}")
    client.rows(f"ALTER TABLE {source.name} ALTER COLUMN amount TYPE bigint")
    incident = wait_for_incident(client, source.full_name)
    assert (incident["cause"], incident["downstream"]) == (
        "narrow_column",
        "lake.autonomous.copy, lake.autonomous.copy_of_copy",
    )
    assert timeline(client, incident["id"])[-1][1].endswith("it can't be undone")
    client.rows(f"CALL system.approve({incident['approval_id']})")
    wait_for_incident(client, source.full_name, "resolved")
    types = [
        [str(it.field_type) for it in lake.catalog.load_table(f"autonomous.{name}").schema().fields]
        for name in ("copy", "copy_of_copy")
    ]
    assert types == [["long", "int"], ["long"]]


def test_a_rerun_that_does_not_help_is_escalated(lake, server, client, hook):
    pipeline = steady(lake, "autonomous.unanswered", commits=1)
    report_run(server, "nightly", "FAIL", outputs=[pipeline.name])
    incident = wait_for_incident(client, pipeline.full_name)
    assert (incident["status"], incident["job_error"]) == ("escalated", "out of memory")
    assert "has not helped within 1s" in timeline(client, incident["id"])[-1][1]
    [request] = [it for it in received(hook) if it["event"] == "job.rerun"]
    assert (request["table"], request["job"], request["incident_id"]) == (
        pipeline.full_name,
        "etl/nightly",
        incident["id"],
    )
    report_run(server, "nightly", "COMPLETE")
    wait_for_incident(client, pipeline.full_name, "resolved")


def test_a_slow_query_on_small_files_is_resolved_once_it_is_fast_again(lake, server, client):
    pipeline = steady(lake, "suggest.slow", commits=1)
    sql = f"SELECT sum(amount) FROM {pipeline.name}"
    client.rows("SET icepilot.tag = 'narrow'")
    for _ in range(9):
        client.rows(sql)
    for _ in range(6):
        pipeline.load()
    for _ in range(6):
        run_behind_another(server, client, sql)
    incident = wait_for_incident(client, pipeline.full_name)
    assert (incident["kind"], incident["cause"], incident["status"]) == ("latency", "poor_layout", "suggested")
    client.rows(f"CALL system.apply_fix({incident['id']})")
    wait_for("the compaction", lambda: len(list(pipeline.table.scan().plan_files())) == 1)
    assert incidents(client, pipeline.full_name)[0]["status"] == "verifying"
    wait_for("fast runs", lambda: client.rows(sql) and incidents(client, pipeline.full_name)[0]["status"] == "resolved")


def test_an_engine_that_a_group_cannot_do_without_is_escalated(tmp_path):
    with relay(lambda _: Response(503)) as engine:
        config = f'[engines.own]\ntype = "datafusion"\n[engines.far]\ntype = "trino"\nurl = "{engine.url}"\n'
        with serve(tmp_path, config + '[groups.only]\nengines = ["far"]\n') as server, server.client() as client:
            escalated = "SELECT detail FROM icepilot.incident_steps WHERE status = 'escalated'"
            assert wait_for("an escalation", lambda: client.rows(escalated)) == [
                ('engine "far" is down, and these groups have no other: only',)
            ]


def test_an_incident_outlives_its_server_and_is_not_raised_twice(tmp_path):
    lake = Lake(tmp_path)
    pipeline, _ = spoiled(lake, "suggest.kept")
    with serve(tmp_path, lake.config() + CONFIG) as server, server.client() as client:
        incident = wait_for_incident(client, pipeline.full_name)
    assert "once a server runs" in run(tmp_path, "incidents", "apply", str(incident["id"])).stdout
    with serve(tmp_path, lake.config() + CONFIG) as server, server.client() as client:
        assert wait_for_incident(client, pipeline.full_name)["status"] == "resolved"
        assert len(incidents(client, pipeline.full_name)) == 1
    assert pipeline.ids() == sorted(pipeline.good)
