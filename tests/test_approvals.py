"""Statements that wait for a person's word, and the ways in which that is given."""

import hashlib
import hmac
import json
import queue
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pyarrow as pa
import pytest
import requests

from .harness import events
from .harness.clients import ALL_PROTOCOLS, ERRORS, Client, sqlstate_of
from .harness.lake import Lake
from .harness.pipeline import receiver
from .harness.process import run
from .harness.relay import Response
from .harness.served import Served, commit, update
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[guards.careful]
approval = [{ on = ["ddl", "delete"] }, { tables = "lake.held.salaries" }, { scan_over = "100KiB" }]

[groups.agents.guards]
include = ["careful"]

[groups.readers.guards]
approval = [{ on = ["select"], tables = "lake.held.secret*" }]

[groups.trial.guards]
warn = true
approval = [{ on = ["delete"] }]

[roles.approver]
approver = true
grants = [{ tables = "lake.*", allow = ["all"] }]

[users]
root = { password = "root-secret", admin = true }
ana = { password = "ana-secret", group = "agents" }
bob = { password = "bob-secret", group = "agents" }
meg = { password = "meg-secret", group = "agents", roles = ["approver"] }
rita = { password = "rita-secret", group = "readers" }
tom = { password = "tom-secret", group = "trial" }
"""
ROOT, ANA, BOB, MEG, RITA, TOM = (
    Login(name, f"{name}-secret") for name in ("root", "ana", "bob", "meg", "rita", "tom")
)
PENDING = r"approval (\d+) is pending"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("held"))
    lake.write("held.salaries", pa.table({"id": [1, 2, 3], "pay": [10, 20, 30]}))
    lake.write("held.large", events.generate(30_000), files=3)
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("approvals"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def root(server):
    with server.client(login=ROOT) as client:
        yield client


@pytest.fixture(params=ALL_PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def agent(server, protocol):
    with connect(server, ANA, protocol) as client:
        yield client


@pytest.fixture
def ana(server):
    with connect(server, ANA) as client:
        yield client


@pytest.fixture
def table(root):
    return new_table(root)


def new_table(root, prefix="t"):
    name = f"held.{prefix}{uuid.uuid4().hex[:8]}"
    root.rows(f"CREATE TABLE {name} AS SELECT * FROM (VALUES (1), (2), (3)) v(id)")
    return name


def ids(client, table):
    return [id for (id,) in client.rows(f"SELECT id FROM {table} ORDER BY id")]


def unique(sql):
    """So that no other test's approval is for it."""
    return f"{sql} /* {uuid.uuid4().hex} */"


@contextmanager
def connect(server, login, protocol="postgres"):
    """A client that is told to come back, on any protocol."""
    with closing(getattr(server, protocol)(login)) as connection:
        if protocol == "postgres":
            connection.execute("SET icepilot.approval_wait = 0")
        yield Client(connection)


def execute(client, sql, parameters=None):
    with client.connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []


def ask(client, sql, parameters=None):
    """Returns the id of the approval that `sql` is turned away with."""
    with pytest.raises(ERRORS, match=PENDING) as caught:
        execute(client, sql, parameters)
    assert sqlstate_of(caught.value) == "55000"
    return int(re.search(PENDING, str(caught.value))[1])


def approve(root, id):
    root.rows(f"CALL system.approve({id})")


def approval(client, id):
    [record] = client.records(f"SELECT * FROM icepilot.approvals WHERE id = {id}")
    return record


def command(server, *arguments):
    return run(server.process.log.parent, "approvals", *map(str, arguments))


def api(server, login, method, path, **options):
    with requests.Session() as session:
        session.trust_env = False
        session.auth = login and (login.user, login.password)
        url = f"http://127.0.0.1:{server.ports['http']}/api/v1/approvals{path}"
        return session.request(method, url, timeout=60, **options)


@contextmanager
def waiting(server, sql, login=ANA):
    """Yields the id in the notice that a Postgres client gets, its connection, and the future of its cursor."""
    notices = queue.Queue()
    with server.postgres(login) as connection, ThreadPoolExecutor(1) as pool:
        connection.add_notice_handler(lambda notice: notices.put(notice.message_primary))
        # A parameter makes it the extended protocol.
        outcome = pool.submit(connection.execute, sql, [2] if "%s" in sql else None)
        try:
            wait_for("a notice", lambda: outcome.done() or not notices.empty(), 30)
            assert not outcome.done(), outcome.result()
            yield int(re.match(r"waiting for approval (\d+)", notices.get())[1]), connection, outcome
        finally:
            if not outcome.done():
                connection.cancel()


DELETES = {
    "DELETE FROM {} WHERE id = 2": [1, 3],
    "MERGE INTO {} t USING (SELECT 2 AS id) s ON t.id = s.id WHEN MATCHED THEN DELETE": [1, 3],
    "TRUNCATE TABLE {}": [],
}


def test_a_delete_runs_once_it_is_approved(root, agent, protocol):
    for template, left in DELETES.items():
        if protocol == "mysql" and template.startswith("MERGE"):
            continue  # Its dialect has none.
        table = new_table(root)
        sql = template.format(table)
        id = ask(agent, sql)
        assert ask(agent, sql) == id
        assert ids(root, table) == [1, 2, 3]
        approve(root, id)
        agent.rows(sql)
        assert ids(root, table) == left, sql
        assert approval(root, id)["status"] == "used"
        assert ask(agent, sql) > id


def test_definitions_wait(lake, root, agent):
    name = f"n{uuid.uuid4().hex[:8]}"
    table, catalog = f"{name}.t", lake.catalog
    for sql, is_done in [
        (f"CREATE SCHEMA {name}", lambda: (name,) in catalog.list_namespaces()),
        (f"CREATE TABLE {table} (id int)", lambda: catalog.table_exists(table)),
        (f"CREATE TABLE {name}.u AS SELECT 1 AS id", lambda: catalog.table_exists(f"{name}.u")),
        (f"ALTER TABLE {table} ADD COLUMN n int", lambda: "n" in catalog.load_table(table).schema().column_names),
        (f"DROP TABLE {table}", lambda: not catalog.table_exists(table)),
    ]:
        id = ask(agent, sql)
        assert not is_done(), sql
        approve(root, id)
        agent.rows(sql)
        assert is_done(), sql


def test_a_view_is_a_definition_too(root, ana, table):
    for sql in [f"CREATE VIEW {table}_v AS SELECT id FROM {table}", f"DROP VIEW {table}_v"]:
        approve(root, ask(ana, sql))
        ana.rows(sql)
    root.refusal(f"SELECT * FROM {table}_v", "42P01")


def test_what_matches_no_rule_runs_at_once(agent, table):
    agent.rows(f"INSERT INTO {table} VALUES (4)")
    agent.rows(f"UPDATE {table} SET id = 5 WHERE id = 4")
    assert ids(agent, table) == [1, 2, 3, 5]


def test_a_large_scan_waits_and_a_pruned_one_does_not(root, agent):
    assert agent.rows("SELECT * FROM held.large WHERE id < -1") == []
    sql = unique("SELECT * FROM held.large")
    id = ask(agent, sql)
    shown = approval(root, id)
    assert "scans over" in shown["reason"]
    assert re.search(r"about 30000 rows: .* in 3 files", shown["effect"])
    approve(root, id)
    assert len(agent.rows(sql)) == 30_000


def test_an_approved_result_is_not_served_again_from_the_cache(server, root, agent, protocol):
    sql = unique("SELECT sum(pay) FROM held.salaries")
    with server.client(login=ROOT, cached=True) as other:
        assert other.value(sql) == 60
    approve(root, ask(agent, sql))
    assert agent.value(sql) == 60
    ask(agent, sql)
    with connect(server, BOB, protocol) as bob:
        ask(bob, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM held.salaries",
        "SELECT max(pay) FROM held.salaries",
        "SELECT 1 WHERE EXISTS (SELECT FROM held.salaries WHERE pay > 20)",
        "WITH s AS (SELECT * FROM lake.held.SALARIES) SELECT * FROM s",
        'SELECT * FROM held."salaries$files"',
        "EXPLAIN ANALYZE SELECT * FROM held.salaries",
        "INSERT INTO {} SELECT pay FROM held.salaries",
        "UPDATE {} SET id = (SELECT max(pay) FROM held.salaries)",
        "CREATE TEMPORARY TABLE kept AS SELECT * FROM held.salaries",
    ],
)
def test_a_sensitive_table_waits_however_it_is_read(root, ana, table, sql):
    sql = unique(sql.format(table))
    id = ask(ana, sql)
    assert "lake.held.salaries" in approval(root, id)["table_name"]
    approve(root, id)
    ana.rows(sql)
    assert approval(root, id)["status"] == "used"


def test_a_sensitive_table_waits_behind_a_view(root, agent, table):
    root.rows(f"CREATE VIEW {table}_v AS SELECT pay FROM held.salaries WHERE id = 1")
    sql = f"SELECT * FROM {table}_v"
    approve(root, ask(agent, sql))
    assert agent.value(sql) == 10

    id = ask(agent, sql)
    approve(root, id)
    root.rows(f"CREATE OR REPLACE VIEW {table}_v AS SELECT pay FROM held.salaries")
    assert ask(agent, sql) != id


def test_copy_to_waits(root, ana):
    def copied():
        with ana.connection.cursor().copy("COPY held.salaries TO STDOUT") as copy:
            return sorted(copy.rows())

    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as caught:
        copied()
    approve(root, re.search(PENDING, str(caught.value))[1])
    assert copied() == [("1", "10"), ("2", "20"), ("3", "30")]


def test_a_cursor_waits(root, ana):
    declare = unique("DECLARE c CURSOR FOR SELECT pay FROM held.salaries ORDER BY id")

    def fetched():
        with ana.connection.transaction():
            ana.rows(declare)
            return ana.rows("FETCH 1 FROM c") + ana.rows("FETCH ALL FROM c")

    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as caught:
        fetched()
    id = re.search(PENDING, str(caught.value))[1]
    assert "held.salaries" in approval(root, id)["sql"]
    approve(root, id)
    assert fetched() == [(10,), (20,), (30,)]


def test_explain_tells_of_the_rule_and_asks_for_nothing(root, ana):
    before = root.value("SELECT count(*) FROM icepilot.approvals")
    assert "approval" in ana.explain("SELECT * FROM held.salaries")
    assert root.value("SELECT count(*) FROM icepilot.approvals") == before


def test_a_sensitive_table_cannot_be_renamed_out_of_its_rule(server, root):
    table = new_table(root, "secret")
    with connect(server, RITA) as rita:
        ask(rita, f"SELECT * FROM {table}")
        assert "needs approval" in rita.refusal(f"ALTER TABLE {table} RENAME TO escaped", "42501")
    assert ids(root, table) == [1, 2, 3]


def test_a_copy_or_a_view_of_ones_own_is_no_way_around_a_rule(server, root):
    table = new_table(root, "secret")
    with connect(server, RITA) as rita:
        ask(rita, f"CREATE TABLE held.plain AS SELECT * FROM {table}")
        rita.rows(f"CREATE VIEW held.peephole AS SELECT * FROM {table}")
        ask(rita, "SELECT * FROM held.peephole")


def test_the_served_catalog_is_no_way_around_a_rule(server, root, table):
    served, path = Served(server, ANA), f"namespaces/held/tables/{table.partition('.')[2]}"
    served.refusal(403, "GET", "namespaces/held/tables/salaries")
    served.refusal(403, "DELETE", path)
    served.refusal(403, "POST", path, commit(update("remove-snapshot-ref", ref_name="main")))
    assert ids(root, table) == [1, 2, 3]


def test_what_an_approver_could_not_see_cannot_be_approved(root, ana, table):
    ana.rows("CREATE TEMPORARY TABLE chosen AS SELECT 1 AS id")
    assert "temporary table" in ana.refusal(f"DELETE FROM {table} WHERE id IN (SELECT id FROM chosen)", "42501")
    assert "setting" in ana.refusal(f"DELETE FROM {table} WHERE current_setting('application_name') = ''", "42501")
    assert "too long" in ana.refusal(f"DELETE FROM {table} WHERE id = 1 {' ' * 20_000} OR true", "42501")
    assert ids(root, table) == [1, 2, 3]


@pytest.mark.parametrize("value", ["2", "%s"], ids=["simple", "extended"])
def test_a_postgres_client_waits_and_goes_on(server, root, table, value):
    with waiting(server, f"DELETE FROM {table} WHERE id = {value}") as (id, _, outcome):
        assert ids(root, table) == [1, 2, 3]
        approve(root, id)
        assert outcome.result().rowcount == 1
    assert ids(root, table) == [1, 3]
    wait_for("its record", lambda: root.rows(f"SELECT 1 FROM icepilot.queries WHERE approval_id = {id}"))


def test_a_waiting_query_gets_its_rows(server):
    with waiting(server, unique("SELECT pay FROM held.salaries WHERE id = %s")) as (id, _, outcome):
        assert command(server, "approve", id).returncode == 0
        assert outcome.result().fetchall() == [(20,)]


def test_a_waiting_statement_can_be_cancelled(server, root, table):
    with waiting(server, f"DELETE FROM {table}") as (id, connection, outcome):
        connection.cancel()
        assert outcome.exception().sqlstate == "57014"
        approve(root, id)
        assert ids(Client(connection), table) == [1, 2, 3]
    assert approval(root, id)["status"] == "approved"


def test_a_wait_ends_with_the_id(ana, table):
    ana.rows("SET icepilot.approval_wait = '100ms'")
    ask(ana, f"DELETE FROM {table}")


def test_a_waiting_delete_blocks_no_writer_and_sees_their_rows(server, root, table):
    with waiting(server, f"DELETE FROM {table} WHERE id >= 3") as (id, _, outcome):
        root.rows(f"DELETE FROM {table} WHERE id = 1")
        root.rows(f"INSERT INTO {table} VALUES (4)")
        approve(root, id)
        assert outcome.result().rowcount == 2
    assert ids(root, table) == [2]


def test_a_waiting_truncate_empties_the_table_as_it_then_is(server, root, table):
    with waiting(server, f"TRUNCATE {table}") as (id, _, outcome):
        root.rows(f"INSERT INTO {table} VALUES (4)")
        approve(root, id)
        outcome.result()
    assert ids(root, table) == []


@pytest.mark.parametrize("sql", ["DELETE FROM {}", "TRUNCATE {}", "DROP TABLE {}", "ALTER TABLE {} ADD n int"])
def test_a_table_that_is_replaced_during_the_wait_is_spared(server, root, table, sql):
    with waiting(server, sql.format(table)) as (id, _, outcome):
        root.rows(f"DROP TABLE {table}")
        root.rows(f"CREATE TABLE {table} AS SELECT 7 AS id")
        approve(root, id)
        assert isinstance(outcome.exception(), psycopg.Error)
    assert root.rows(f"SELECT * FROM {table}") == [(7,)]


@pytest.mark.parametrize("sql", ["DELETE FROM {}", "TRUNCATE {}", "DROP TABLE {}"])
def test_an_approval_is_not_for_another_table_of_that_name(root, ana, table, sql):
    id = ask(ana, sql.format(table))
    approve(root, id)
    root.rows(f"DROP TABLE {table}")
    root.rows(f"CREATE TABLE {table} AS SELECT 7 AS id")
    assert ask(ana, sql.format(table)) != id
    assert ids(root, table) == [7]


@pytest.mark.parametrize("mode", ["create", "replace"])
def test_rows_that_a_flight_client_sends_are_no_way_around_a_rule(server, root, table, mode):
    name = table.partition(".")[2] + ("_new" if mode == "create" else "")
    with server.flight(ANA) as flight, flight.cursor() as cursor, pytest.raises(ERRORS, match="approval"):
        cursor.adbc_ingest(name, pa.table({"id": [9]}), mode=mode, db_schema_name="held")
    assert ids(root, table) == [1, 2, 3]
    root.refusal(f"SELECT * FROM {table}_new", "42P01")


def test_an_approval_is_for_one_user_and_one_text(server, root, agent, protocol, table):
    sql = f"DELETE FROM {table} WHERE id = 1"
    id = ask(agent, sql)
    approve(root, id)
    assert ask(agent, f"DELETE FROM {table} WHERE id = 2") != id
    assert ask(agent, f"{sql} OR true") != id
    with connect(server, BOB, protocol) as bob:
        assert ask(bob, sql) != id
    assert ids(root, table) == [1, 2, 3]
    with connect(server, ANA, protocol) as later:
        later.rows(sql)
    assert ids(root, table) == [2, 3]


@pytest.mark.parametrize(("protocol", "placeholder"), [("postgres", "%s"), ("flight", "$1")])
def test_an_approval_is_for_its_parameters(root, agent, table, placeholder):
    sql = f"DELETE FROM {table} WHERE id = {placeholder}"
    id = ask(agent, sql, [1])
    assert approval(root, id)["parameters"] == "1"
    approve(root, id)
    assert ask(agent, sql, [2]) != id
    execute(agent, sql, [1])
    assert ids(root, table) == [2, 3]


def test_a_prepared_statement_is_approved_by_what_it_does(root, ana, table):
    ana.rows(f"PREPARE p(int) AS DELETE FROM {table} WHERE id = $1")
    id = ask(ana, "EXECUTE p(1)")
    assert f"DELETE FROM {table}" in approval(root, id)["sql"]
    approve(root, id)
    assert ask(ana, "EXECUTE p(2)") != id
    ana.rows(f"DEALLOCATE p; PREPARE p(int) AS DELETE FROM {table} WHERE id >= $1")
    assert ask(ana, "EXECUTE p(1)") != id
    assert ids(root, table) == [1, 2, 3]


def test_an_approver_sees_the_held_statement_of_a_long_script(root, ana, table):
    id = ask(ana, f"SELECT 1; DELETE FROM {table} WHERE id = 1; DELETE FROM {table}")
    assert "WHERE id = 1" in approval(root, id)["sql"]
    approve(root, id)
    assert ask(ana, f"SELECT 1; DELETE FROM {table} WHERE id = 1; DELETE FROM {table}") != id
    assert 2 in ids(root, table)


def test_of_sessions_that_race_one_gets_the_approval(server, root, table):
    sql, start = f"INSERT INTO {table} SELECT max(pay) FROM held.salaries", threading.Barrier(4)

    def attempt(client):
        start.wait()
        try:
            client.rows(sql)
        except psycopg.Error as error:
            return error.sqlstate
        return "ran"

    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        clients = [stack.enter_context(connect(server, ANA)) for _ in range(4)]
        approve(root, ask(clients[0], sql))
        assert sorted(pool.map(attempt, clients)) == ["55000", "55000", "55000", "ran"]
    assert ids(root, table) == [1, 2, 3, 30]


def test_a_retry_can_name_its_approval(root, ana, table):
    sql = f"DELETE FROM {table} WHERE id = 1"
    id = ask(ana, sql)
    approve(root, id)
    ana.rows(f"SET icepilot.approval = '{id}'")
    assert "not for this statement" in ana.refusal(f"DELETE FROM {table}", "42501")
    ana.rows(sql)
    ana.refusal(sql, "42501")
    assert ids(root, table) == [2, 3]


def test_the_list_shows_plan_and_effect(root, agent, table):
    sql = f"DELETE FROM {table} WHERE id > 1"
    shown = approval(root, ask(agent, sql))
    expected = {"status": "pending", "user_name": "ana", "group_name": "agents", "command": "DELETE", "sql": sql}
    assert {name: shown[name] for name in expected} == expected
    assert shown["table_name"] == f"lake.{table}"
    assert "delete" in shown["reason"]
    assert f"delete lake.{table}: up to 3 rows" in shown["effect"]
    assert table in shown["plan"]
    assert (shown["expires_at"] - shown["requested_at"]).total_seconds() == pytest.approx(24 * 3600, abs=60)
    assert f"drop lake.{table}: 3 rows" in approval(root, ask(agent, f"DROP TABLE {table}"))["effect"]


def test_only_approvers_see_and_decide_those_of_others(server, ana, table, protocol):
    id = ask(ana, f"DELETE FROM {table}")
    assert approval(ana, id)["status"] == "pending"
    with connect(server, BOB, protocol) as bob, connect(server, MEG, protocol) as meg:
        assert bob.rows("SELECT id FROM icepilot.approvals WHERE user_name <> 'bob'") == []
        bob.refusal(f"CALL system.approve({id})", "42501")
        assert approval(meg, id)["status"] == "pending"
        approve(meg, id)
        assert "already approved" in meg.refusal(f"CALL system.deny({id})", "55000")
        meg.refusal("CALL system.approve(999999)", "42704")
    assert (approval(ana, id)["status"], approval(ana, id)["decided_by"]) == ("approved", "meg")


def test_the_requester_cannot_decide(server, root, table, monkeypatch):
    with connect(server, MEG) as meg:
        id = ask(meg, f"DELETE FROM {table}")
        assert "who asked" in meg.refusal(f"CALL system.approve({id})", "42501")
    assert api(server, MEG, "POST", f"/{id}/approve").status_code == 403
    monkeypatch.setenv("SUDO_USER", "meg")
    assert "who asked" in command(server, "approve", id).stderr
    assert approval(root, id)["status"] == "pending"


def test_a_denial_comes_with_its_comment(root, agent, table):
    sql = f"DELETE FROM {table}"
    id = ask(agent, sql)
    root.rows(f"CALL system.deny({id}, 'too broad')")
    assert re.search(rf"approval {id} was denied by \W+root\W+: too broad", agent.refusal(sql, "42501"))
    root.refusal(f"CALL system.approve({id})", "55000")
    assert ids(root, table) == [1, 2, 3]


def test_a_denial_ends_a_wait(server, table):
    with waiting(server, f"DELETE FROM {table}") as (id, _, outcome):
        assert command(server, "deny", id, "--comment", "not today").stdout == f"approval {id} is denied\n"
        assert outcome.exception().sqlstate == "42501"
        assert "not today" in str(outcome.exception())


def test_the_command_lists_shows_and_approves(server, root, ana, table):
    sql = f"DELETE FROM {table} /* \x1b[2K */\nWHERE id = %s"
    id = ask(ana, sql, [3])
    listed, shown = command(server).stdout, command(server, "show", id).stdout
    assert re.search(rf"^\s*{id}\s+pending\s+ana\s.*DELETE FROM {table}", listed, re.MULTILINE)
    for part in ["ana, in group agents", "| WHERE id = $1", "| $1 = 3", "up to 3 rows", "plan"]:
        assert part in shown
    assert "\x1b" not in listed + shown

    assert command(server, "approve", id).stdout == f"approval {id} is approved\n"
    assert approval(root, id)["decided_by"].startswith("local:")
    execute(ana, sql, [3])
    assert table not in command(server, "list").stdout
    assert table in command(server, "list", "--all").stdout
    for arguments, cause in [(("deny", id), "already used"), (("show", 999999), "no approval 999999")]:
        refused = command(server, *arguments)
        assert refused.returncode != 0
        assert cause in refused.stderr


def test_the_api_lists_shows_and_decides(server, root, ana, table):
    sql = f"DELETE FROM {table}"
    id = ask(ana, sql)
    for login, method, path, body, status in [
        (None, "GET", "", None, 401),
        (None, "POST", f"/{id}/approve", None, 401),
        (ANA, "GET", f"/{id}", None, 200),
        (ANA, "POST", f"/{id}/approve", None, 403),
        (BOB, "GET", f"/{id}", None, 404),
        (BOB, "POST", f"/{id}/deny", None, 403),
        (MEG, "POST", "/999999/approve", None, 404),
        (MEG, "POST", f"/{id}/approve", {"remark": "x"}, 400),
        (MEG, "POST", f"/{id}/shrug", None, 404),
        (MEG, "GET", f"/{id}/approve", None, 405),
    ]:
        assert api(server, login, method, path, json=body).status_code == status, (login, method, path)

    def pending(login):
        return {it["id"]: it for it in api(server, login, "GET", "?status=pending").json()["approvals"]}

    assert pending(MEG)[id]["sql"] == sql
    assert id not in pending(BOB)
    decided = api(server, MEG, "POST", f"/{id}/approve", json={"comment": "fine"}).json()
    assert (decided["status"], decided["decided_by"], decided["comment"]) == ("approved", "meg", "fine")
    assert id not in pending(MEG)
    assert api(server, MEG, "POST", f"/{id}/deny").status_code == 409
    ana.rows(sql)
    assert ids(root, table) == []


def test_a_key_needs_the_scope_to_decide(server, ana, table):
    id = ask(ana, f"DELETE FROM {table}")
    for scope, status in [("tables:read", 403), ("approvals:write", 200)]:
        made = run(server.process.log.parent, "keys", "create", "meg", "--scope", scope)
        headers = {"Authorization": "Bearer " + re.search(r"ipk_\S+", made.stdout)[0]}
        assert api(server, None, "POST", f"/{id}/approve", headers=headers).status_code == status


def test_warn_mode_tells_and_holds_nothing(server, root, table):
    notices = []
    with server.postgres(TOM) as connection:
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        connection.execute(f"DELETE FROM {table}")
    assert ids(root, table) == []
    assert ["approval is needed for delete" in notice for notice in notices] == [True]
    assert root.rows("SELECT id FROM icepilot.approvals WHERE user_name = 'tom'") == []
    warned = f"SELECT 1 FROM icepilot.audit WHERE kind = 'warning' AND sql = 'DELETE FROM {table}'"
    wait_for("the warning's record", lambda: root.rows(warned))


def test_approvals_survive_a_restart_and_expire(lake, tmp_path):
    approved, pending, used, short = (f"SELECT {number} FROM held.salaries LIMIT 1" for number in range(4))
    with serve(tmp_path, lake.config() + CONFIG) as server, connect(server, ANA) as ana, connect(server, ROOT) as root:
        id = ask(ana, pending)
        approve(root, ask(ana, approved))
        approve(root, ask(ana, used))
        ana.rows(used)
    config = lake.config() + CONFIG + '[approvals]\nexpire_after = "1s"\n'
    with serve(tmp_path, config) as server, connect(server, ANA) as ana, connect(server, ROOT) as root:
        assert ana.value(approved) == 0
        assert ask(ana, pending) == id
        ask(ana, used)

        id = ask(ana, short)
        # On a slow machine it has expired already.
        api(server, ROOT, "POST", f"/{id}/approve")
        with server.client(login=ANA) as patient:
            assert "has expired" in patient.refusal(unique(short), "42501")
        assert approval(root, id)["status"] == "expired"
        assert "already expired" in root.refusal(f"CALL system.approve({id})", "55000")
        assert ask(ana, short) != id


def test_the_webhook_is_signed_and_sent_until_it_is_taken(lake, tmp_path):
    with receiver(Response(500)) as hook:
        url, calls = f"{hook.url}/hook-token", hook.seen
        config = lake.config() + CONFIG + f'[approvals]\nwebhook = "{url}"\nwebhook_secret = "shared-secret"\n'
        with serve(tmp_path, config) as server, connect(server, ANA) as ana:
            first = ask(ana, "DROP TABLE held.large")
            wait_for("a second try", lambda: len(calls) >= 2)
            second = ask(ana, "SELECT * FROM held.salaries")
            wait_for("the next approval", lambda: len(calls) >= 3)
    announced = [json.loads(request.body) for request, _ in calls]
    assert [it["approval"]["id"] for it in announced[:3]] == [first, first, second]
    assert (announced[0]["event"], announced[0]["approval"]["sql"]) == ("approval.requested", "DROP TABLE held.large")
    for request, _ in calls:
        signature = hmac.new(b"shared-secret", request.body, hashlib.sha256).hexdigest()
        assert request.headers["x-icepilot-signature"] == f"sha256={signature}"
    log = server.process.output()
    assert f"could not announce approval {first}" in log
    assert "hook-token" not in log
    assert "shared-secret" not in log
