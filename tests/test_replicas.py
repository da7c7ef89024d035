"""What two replicas have in common through their store, and cancels that reach the wrong one."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import psycopg
import pyarrow as pa
import pymysql
import pytest

from .harness import events
from .harness.api import Api
from .harness.clients import ALL_PROTOCOLS, tagged
from .harness.lake import Lake
from .harness.pending import ENDLESS, Pending
from .harness.pipeline import Pipeline, received, receiver, report_run, wait_for_incident
from .harness.process import run
from .harness.replicas import ROOT, ROOT_USER, balancer, outcome, run_replicas, store_config
from .harness.server import Login, write_config
from .harness.services import new_database
from .harness.wait import wait_for

CONFIG = """
[groups]
careful.guards.approval = [{{ on = ["insert"] }}]
daily = {{ engines = ["datafusion"], guards.daily_scan = "1MiB" }}
masked.guards.mask = {{ "lake.demo.people.name" = "hash" }}
readers.guards.read_only = true
edited = {{}}

[users]
ana = {{ password = "secret" }}
bot = {{ password = "secret", group = "careful" }}
daily = {{ password = "secret", group = "daily" }}
masked = {{ password = "secret", group = "masked" }}
reader = {{ password = "secret", group = "readers" }}
edited = {{ password = "secret", group = "edited" }}

[[policies]]
tables = "lake.*"
check_every = "500ms"

[approvals]
webhook = "{hook}/approvals"

[[notifications]]
type = "generic"
url = "{hook}/incidents"
"""
ANA, BOT = Login("ana", "secret"), Login("bot", "secret")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(1, 501)}))
    lake.write("demo.people", pa.table({"name": ["ana"]}))
    return lake


@pytest.fixture(scope="module")
def hook():
    with receiver() as hook:
        yield hook


@pytest.fixture(scope="module")
def store(postgres_url):
    return new_database(postgres_url)


@pytest.fixture(scope="module")
def pair(lake, store, hook, tmp_path_factory):
    config = store_config(store) + lake.config() + CONFIG.format(hook=hook.url) + ROOT_USER
    with run_replicas(tmp_path_factory.mktemp("replicas"), config, config) as pair:
        yield pair


@pytest.fixture
def admins(pair):
    with pair[0].server.client(login=ROOT) as first, pair[1].server.client(login=ROOT) as second:
        yield first, second


def accepts(replica, key):
    return replica.api.bearing(key).send("GET", "/tables").ok


def running(replica, tag):
    return next((it for it in replica.api.get("/queries/running")["queries"] if tag in it["sql"]), None)


def test_each_lists_both_and_the_oldest_leads(pair):
    for replica in pair:
        listed = replica.api.get("/replicas")
        assert (listed["store"], listed["store_is_up"]) == ("postgresql", True)
        assert {it["name"].rpartition(":")[2]: (it["leads"], it["is_this"]) for it in listed["replicas"]} == {
            str(it.server.ports["http"]): (it is pair[0], it is replica) for it in pair
        }


def test_a_key_works_on_both_and_its_revocation_ends_sessions_on_both(pair):
    key = pair[0].api.post("/keys", {"user_name": "ana"}, 201)
    wait_for("the key to work on the other", lambda: accepts(pair[1], key["secret"]))
    login = Login("ana", key["secret"])
    with pair[0].server.client(login=login) as near, pair[1].server.client(login=login) as far:
        assert (outcome(near, "SELECT 1"), outcome(far, "SELECT 1")) == ("ok", "ok")
        assert pair[1].api.post(f"/keys/{key['id']}/revoke", {})["status"] == "revoked"
        for replica, client in zip(pair, (near, far), strict=True):
            wait_for("the session to end", lambda client=client: outcome(client, "SELECT 1") != "ok")
            assert not accepts(replica, key["secret"])


def test_a_console_session_is_good_on_both_until_it_is_ended_on_either(pair):
    near = pair[0].api.browser(ROOT)
    far = Api(pair[1].server, headers=near.headers)
    assert (near.get("/session")["user"], far.get("/session")["user"]) == ("root", "root")
    far.call("DELETE", "/session", status=204)
    wait_for("the cookie to die", lambda: near.send("GET", "/session").status_code == 401)


def test_a_hash_mask_gives_the_same_on_both(pair):
    with (
        pair[0].server.client(login=Login("masked", "secret")) as first,
        pair[1].server.client(login=Login("masked", "secret")) as second,
    ):
        assert first.value("SELECT name FROM demo.people") == second.value("SELECT name FROM demo.people") != "ana"


def test_config_that_is_set_on_one_reaches_open_sessions_on_the_other(pair):
    write = "DELETE FROM demo.nums WHERE n < 0"
    with pair[1].server.client(login=Login("edited", "secret")) as client:
        version = pair[0].api.change({"groups.edited": {"guards": {"read_only": True}}})["version"]
        wait_for("the guard", lambda: outcome(client, write) == "25006")
        assert pair[1].api.get("/config")["version"] == version
        pair[0].api.change({"groups.edited": None})
        wait_for("the guard to go", lambda: outcome(client, write) == "ok")


def test_of_two_changes_to_one_version_one_is_refused(pair):
    def change(number):
        body = {"base_version": base, "changes": {"guards.raced": {"max_files": number + 1}}}
        return pair[number % 2].api.send("POST", "/config/versions", body).status_code

    base = max(replica.api.get("/config")["version"] for replica in pair)
    wait_for("one version", lambda: {it.server.metric("icepilot_config_version") for it in pair} == {base})
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(change, range(4))) == [201, 409, 409, 409]


def test_a_reload_by_the_api_makes_each_read_its_own_file(pair):
    for replica in pair:
        write_config(replica.folder, replica.config + '[users.late]\npassword = "secret"\n')
    assert pair[0].api.post("/config/reload", {})["changed"] == ["users.late"]
    wait_for("the user", lambda: Api(pair[1].server, Login("late", "secret")).send("GET", "/tables").ok)


def test_a_policy_that_is_set_on_one_counts_on_the_other(admins):
    radius = "SELECT max(max_blast_radius) FROM icepilot.policies"
    for value in (20, 30):
        admins[0].rows(f"CALL system.set_policy('lake.demo.people', 'max_blast_radius = {value}')")
        wait_for("the policy", lambda value=value: admins[1].value(radius) == value)
    admins[1].rows("CALL system.set_policy('lake.demo.people')")
    wait_for("the policy to go", lambda: admins[0].value(radius) == 10)


def test_an_approval_is_announced_once_decided_anywhere_and_spent_once(lake, pair, admins, hook):
    def attempt(number):
        with pair[number % 2].server.client(login=BOT) as bot:
            bot.rows("SET icepilot.approval_wait = 0")
            bot.rows(f"SET icepilot.approval = '{approval}'")
            return outcome(bot, insert)

    lake.create("demo.approved", pa.schema({"n": pa.int64()}))
    insert, approval = "INSERT INTO demo.approved VALUES (1)", ""
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(attempt, range(6))) == {"55000"}
        approval = admins[1].value("SELECT id FROM icepilot.approvals WHERE table_name = 'lake.demo.approved'")
        wait_for("the webhook", lambda: [it for it in received(hook) if it.get("approval", {}).get("id") == approval])
        pair[1].api.post(f"/approvals/{approval}/approve", {})
        pair[0].api.post(f"/approvals/{approval}/deny", {}, 409)
        assert list(pool.map(attempt, range(6))).count("ok") == 1
    assert admins[0].rows("SELECT n FROM demo.approved") == [(1,)]
    assert [replica.api.get(f"/approvals/{approval}")["status"] for replica in pair] == ["used", "used"]
    assert [it.get("approval", {}).get("id") for it in received(hook)].count(approval) == 1


def test_a_client_that_waits_on_one_hears_of_the_decision_on_the_other(lake, pair, admins):
    lake.create("demo.awaited", pa.schema({"n": pa.int64()}))
    request = "SELECT id FROM icepilot.approvals WHERE table_name = 'lake.demo.awaited'"
    with pair[0].server.client(login=BOT) as bot:
        pending = Pending(bot, "INSERT INTO demo.awaited VALUES (1)")
        [(approval,)] = wait_for("the request", lambda: admins[1].rows(request))
        admins[1].rows(f"CALL system.deny({approval})")
        assert pending.outcome() == "42501"


def test_a_budget_counts_what_is_spent_on_both(lake, pair, store):
    def spent():
        return database.execute("SELECT coalesce(sum(bytes), 0) FROM spending").fetchone()[0]

    # It reads between a third and a half of the budget.
    scan, login = "SELECT count(reading) FROM demo.calls WHERE reading >= 0", Login("daily", "secret")
    lake.write("demo.calls", events.generate(50_000))
    with (
        pair[0].server.client(login=login) as first,
        pair[1].server.client(login=login) as second,
        psycopg.connect(store, autocommit=True) as database,
    ):
        total = sum(client.observe(scan)[1]["bytes_scanned"] for client in (first, second))
        wait_for("both to save their spending", lambda: spent() == total)
        # Each reads the other's spending at its own next turn.
        turns = "SELECT beat FROM replicas ORDER BY id"
        enough = [beat + 3 for (beat,) in database.execute(turns)]
        wait_for(
            "some turns", lambda: all(now >= it for (now,), it in zip(database.execute(turns), enough, strict=True))
        )
        assert (outcome(first, scan), outcome(second, scan)) == ("53400", "53400")


def test_writers_on_both_make_one_query_log_and_one_whole_chain(lake, pair, admins):
    def work(number):
        server, protocol = pair[number % 2].server, ALL_PROTOCOLS[number % 3]
        with server.client(protocol, login=ANA) as ana, server.client(login=Login("reader", "secret")) as reader:
            for turn in range(3):
                ana.rows(f"INSERT INTO demo.raced VALUES ({number * 3 + turn})")
                reader.refusal("DELETE FROM demo.raced", "25006")

    lake.create("demo.raced", pa.schema({"n": pa.int64()}))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    logged = "SELECT status, count(*) FROM icepilot.queries WHERE user_name <> 'root' AND sql LIKE '%raced%' GROUP BY 1"
    audited = "SELECT kind, count(*) FROM icepilot.audit WHERE user_name <> 'root' AND sql LIKE '%raced%' GROUP BY 1"
    for admin in admins:
        wait_for("the query log", lambda admin=admin: dict(admin.rows(logged)) == {"ok": 18, "rejected": 18})
        wait_for("the chain", lambda admin=admin: dict(admin.rows(audited)) == {"write": 18, "refusal": 18})
        assert admin.rows("SELECT n FROM demo.raced ORDER BY n") == [(n,) for n in range(18)]
    checkpoint = pair[0].api.post("/audit/verify", {})["checkpoint"]
    assert pair[1].api.post("/audit/verify", {"checkpoints": [checkpoint]})["records"] >= 36
    assert "the audit chain is whole" in pair[1].command("audit", "verify").stdout


def test_a_nul_character_jams_neither_log(pair, admins):
    """PostgreSQL's text can't hold one."""
    (query, query_tag), (write, write_tag) = tagged("SELECT 1 /* \0 */"), tagged("DELETE FROM demo.nums /* \0 */")
    with pair[0].server.client("mysql", login=Login("reader", "secret")) as reader:
        for sql in (query, write, "SELECT * FROM `no\0table`"):
            outcome(reader, sql)
    Api(pair[0].server).post("/session", {"user": "ro\0ot", "password": "\0"}, 401)
    assert pair[0].api.items("/queries", search="\0", user="\0") == []
    assert admins[0].observe("SELECT 2")[1]["status"] == "ok"
    assert (admins[1].recorded(query_tag)["status"], admins[1].recorded(write_tag)["status"]) == ("ok", "rejected")
    wait_for("the refusal", lambda: admins[1].rows(f"SELECT 1 FROM icepilot.audit WHERE sql LIKE '%{write_tag}%'"))
    pair[1].api.post("/audit/verify", {})
    assert [pair[0].server.metric(f"icepilot_{log}_dropped_total") for log in ("telemetry", "audit")] == [0, 0]


def test_lineage_from_both_is_one_graph(pair, admins):
    admins[0].rows("CREATE TABLE demo.made AS SELECT n FROM demo.nums")
    admins[1].rows("CREATE VIEW demo.shown AS SELECT n FROM demo.made")
    key = pair[1].api.new_key("ana", "tables:read", "tables:write").password
    for state in ("START", "COMPLETE"):
        report_run(pair[1].server, "export", state, ["lake.demo.made"], ["lake.demo.people"], key)
    admins[0].rows("ALTER TABLE demo.made RENAME TO moved")
    edges = "SELECT DISTINCT source_table, table_name FROM icepilot.lineage WHERE source_table IS NOT NULL"
    expected = {(f"lake.demo.{a}", f"lake.demo.{b}") for a, b in [("nums", "moved"), ("moved", "people")]}
    for admin in admins:
        wait_for("the edges", lambda admin=admin: expected < set(admin.rows(edges)))


def test_a_bad_commit_makes_one_incident_and_each_step_one_notification(lake, pair, admins, hook):
    def heard():
        return [it["event"] for it in received(hook) if it.get("incident", {}).get("id") == incident["id"]]

    pipeline = Pipeline(lake, "shop.spoiled", random.Random(1)).start()
    # Through the replica that doesn't lead.
    pipeline.insert(admins[1], nulls=1, is_bad=True)
    incident = wait_for_incident(admins[1], pipeline.full_name, "suggested")
    pair[1].api.post(f"/incidents/{incident['id']}/apply", {})
    assert wait_for_incident(admins[0], pipeline.full_name, "resolved")["id"] == incident["id"]
    wait_for("the last notification", lambda: "incident.resolved" in heard())
    assert heard() == ["incident.suggested", "incident.repairing", "incident.resolved"]
    assert pipeline.ids() == sorted(pipeline.good)


def test_a_postgres_cancel_is_passed_on(pair):
    sql, tag = tagged(ENDLESS)
    with (
        balancer(*(replica.server.ports["postgres"] for replica in pair)) as port,
        replace(pair[0].server, ports={"postgres": port}).client(login=ANA) as client,
    ):
        pending = Pending(client, sql)
        wait_for("it to run", lambda: running(pair[1], tag))
        assert pending.cancel() == "57014"
        assert client.value("SELECT count(*) FROM demo.nums") == 500


def test_a_mysql_kill_is_passed_on_for_its_own_user_only(pair):
    def wait_and_kill(command):
        sql, tag = tagged(ENDLESS)
        ended = pool.submit(busy.query, sql)
        wait_for("it to run", lambda: running(pair[1], tag))
        own.query(f"{command} {busy.thread_id()}")
        return ended.exception(timeout=60)

    with (
        ThreadPoolExecutor() as pool,
        closing(pair[1].server.mysql(ANA)) as own,
        closing(pair[1].server.mysql(BOT)) as stranger,
    ):
        busy = pair[0].server.mysql(ANA)
        with suppress(pymysql.Error):
            stranger.query(f"KILL {busy.thread_id()}")
        # Messages arrive in order, so the stranger's has had its turn.
        assert wait_and_kill("KILL QUERY").args[0] == 1317
        busy.ping(reconnect=False)
        assert isinstance(wait_and_kill("KILL"), pymysql.OperationalError)
        with pytest.raises(pymysql.Error):
            busy.ping(reconnect=False)


def test_the_api_lists_and_cancels_the_queries_of_the_other(pair):
    sql, tag = tagged(ENDLESS)
    with pair[0].server.client(login=ANA) as client:
        pending = Pending(client, sql)
        query = wait_for("it to run", lambda: running(pair[1], tag))
        assert query["replica"] == pair[0].name
        cancel = f"/queries/{query['query_id']}/cancel"
        assert Api(pair[1].server, BOT).send("POST", cancel).status_code in (403, 404)
        Api(pair[1].server, ANA).post(cancel, status=202)
        assert pending.outcome() == "57014"
    wait_for("it to leave the list", lambda: not running(pair[1], tag))
    pair[1].api.post(cancel, status=404)


def test_a_replica_with_another_audit_key_does_not_start(lake, pair, store, tmp_path):
    write_config(tmp_path, store_config(store, "another key, just as long as the right one") + lake.config())
    result = run(tmp_path, "serve")
    assert (result.returncode != 0, "audit" in result.stderr) == (True, True), result.stderr
    assert len(pair[0].api.get("/replicas")["replicas"]) == 2
    pair[0].api.post("/audit/verify", {})
