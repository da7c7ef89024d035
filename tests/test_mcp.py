"""The official MCP client, over HTTP and standard I/O, has the rights, guards and audit that SQL has."""

import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import requests

from .harness.agent import agent, text_of, url_of
from .harness.lake import Lake
from .harness.pending import ENDLESS
from .harness.pipeline import Pipeline, wait_for_incident
from .harness.process import run
from .harness.server import serve
from .harness.wait import wait_for

CONFIG = """
[groups.agents.guards]
mask = { "lake.shop.people.email" = "redact" }
[groups.confined.guards]
branch_only = true
[roles.shopper]
grants = [{ tables = "lake.shop.*", allow = ["all"] }, { tables = "lake.demo.nums", allow = ["select"] }]
[users]
anyone = { password = "anything", admin = true }
bot = { group = "agents", roles = ["shopper"] }
builder = { group = "confined", roles = ["shopper"] }
[[policies]]
tables = "lake.*"
check_every = "300ms"
"""
ODD = 'shop.o"; DROP TABLE x --'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")


@pytest.fixture(scope="module")
def lake(folder):
    lake = Lake(folder)
    lake.write("demo.nums", pa.table({"n": range(500)}))
    lake.write("shop.people", pa.table({"id": [1, 2**60], "email": ["ana@example.com", None]}), files=2)
    lake.write(ODD, pa.table({"k": [1]}))
    lake.write("secret.salaries", pa.table({"k": [1]}))
    return lake


@pytest.fixture(scope="module")
def server(lake, folder):
    with serve(folder, lake.config() + CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def key(server, folder):
    return lambda user, scopes: run(folder, "keys", "create", user, "--scope", scopes).stdout.split()[-1]


@pytest.fixture(scope="module")
def reader(server, key):
    with agent(server, key("bot", "tables:read")) as reader:
        yield reader


@pytest.fixture(scope="module")
def writer(server, key):
    with agent(server, key("bot", "tables:read,tables:write,tables:delete,policies:read")) as writer:
        yield writer


@pytest.mark.parametrize(("transport", "mode"), [(it, mode) for it in ("http", "stdio") for mode in ("auto", "legacy")])
def test_a_scoped_key_heals_a_table_and_a_read_only_one_is_refused(lake, server, key, client, transport, mode):
    table = f"shop.degraded_{transport}_{mode}"
    lake.write(table, pa.table({"id": range(300)}), files=12)
    with agent(server, key("bot", "tables:read"), transport, mode) as reader:
        assert reader.call("get_table_health", table=table)["status"] == "warning"
        assert "The key lacks the scope tables:write" in reader.refusal("42501", "execute_policy", table=table)
    with agent(server, key("bot", "tables:read,tables:write"), transport, mode) as bot:
        assert bot.call("get_lake_health")["items"][0]["name"] == f"lake.{table}"
        assert bot.call("get_table_insights", table=table)["items"][0]["dimension"] == "files"
        assert bot.call("get_maintenance_signals", table=table)["health"]["data_files"] == 12
        analysis = bot.call("analyze_table_maintenance", table=table)
        assert (analysis["recommendation"], analysis["steps"]) == ("execute_policy", ["compact"])
        assert "12" in bot.call("dry_run_policy", table=table, steps=analysis["steps"])["items"][0]["plan"]
        done = bot.call("execute_policy", table=table, wait_seconds=60)
        assert (done["is_finished"], done["health"]["status"], done["health"]["rows"]) == (True, "healthy", 300)
        assert {"compact"} <= {it["kind"] for it in done["operations"]} <= {"compact", "manifests", "statistics"}
        assert bot.call("get_operation_status", table=table)["operations"]["items"][0]["status"] == "succeeded"
        assert bot.call("analyze_table_maintenance", table=table)["recommendation"] == "do_nothing"
    audited = client.records(f"SELECT * FROM icepilot.audit WHERE kind = 'write' AND table_name = 'lake.{table}'")
    assert [(it["user_name"], it["detail"].endswith("over mcp")) for it in audited] == [("bot", True)]


def test_every_tool_is_typed_and_says_what_it_may_do(reader):
    tools = {tool.name: tool for tool in reader.tools()}
    for tool in tools.values():
        assert (tool.input_schema["type"], tool.output_schema["type"]) == ("object", "object")
        assert tool.description
    destructive = {name for name, tool in tools.items() if tool.annotations.destructive_hint}
    assert destructive == {
        "run_statement",
        "set_policy",
        "execute_policy",
        "rollback_table",
        "merge_branch",
        "drop_branch",
    }
    assert {name for name, it in tools.items() if not it.annotations.read_only_hint} - destructive == {
        "cancel_query",
        "propose_fix",
        "propose_patch",
    }


def test_discovery_shows_what_the_login_may_read(reader, writer):
    assert reader.call("list_catalogs")["items"] == [{"name": "lake", "is_default": True}]
    first = reader.call("list_tables", limit=1)
    rest = reader.call("list_tables", cursor=first["next_cursor"])
    names = [it["name"] for it in first["items"] + rest["items"]]
    assert (names[0], rest["next_cursor"], len(set(names))) == ("lake.demo.nums", None, len(names))
    assert f"lake.{ODD}" in names
    assert "lake.secret.salaries" not in names
    columns = reader.call("get_schema", table="lake.shop.people")["columns"]
    assert [(it["name"], it["type"]) for it in columns] == [("id", "bigint"), ("email", "text")]
    assert sorted(map(str, reader.call("get_sample", table="shop.people")["rows"]))[0] == f"['{2**60}', '****']"
    assert "example.com" not in text_of(reader.attempt("get_sample", table="shop.people"))
    assert reader.call("get_sample", table=ODD)["rows"] == [[1]]
    assert [it["total_rows"] for it in reader.call("get_snapshots", table=ODD)["items"]] == [1]
    writer.call("run_statement", sql="CREATE VIEW shop.numbers AS SELECT n FROM demo.nums")
    assert [it["table_name"] for it in reader.call("get_lineage", table="demo.nums")["items"]] == ["lake.shop.numbers"]
    for tool in ("get_schema", "get_table_health", "get_table_insights"):
        assert "list_tables" in reader.refusal("42P01", tool, table="secret.salaries")
    reader.refusal("42501", "get_sample", table="secret.salaries")


def test_a_schema_spells_out_nested_types_as_a_sample_does(lake, reader):
    pair = {"a": 1, "b": "x"}
    tags = pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32()))
    lake.write("shop.nested", pa.table({"pair": [pair], "pairs": [[pair]], "tags": tags, "numbers": [[1]]}))
    described, sampled = (
        [it["type"] for it in reader.call(tool, table="shop.nested")["columns"]]
        for tool in ("get_schema", "get_sample")
    )
    assert (described[0], described) == ("struct<a bigint, b text>", sampled)


def test_a_key_that_cannot_read_a_table_maintains_it_without_seeing_its_health(lake, server, key):
    lake.write("shop.unread", pa.table({"id": range(60)}), files=6)
    with agent(server, key("bot", "tables:write")) as bot:
        assert bot.call("execute_policy", table="shop.unread")["health"] is None


def test_an_error_points_only_into_sql_that_the_agent_wrote(reader):
    assert "at character" in reader.refusal("42P01", "run_query", sql="SELECT * FROM shop.missing")
    for tool in ("get_snapshots", "get_sample"):
        assert "at character" not in reader.refusal("42P01", tool, table="shop.missing")


def test_results_are_typed_bounded_and_paged(server, key, reader):
    values = "$1::int + 1, $2::text, 1.50, 0.5::float8, 'NaN'::float8, true, NULL, DATE '2020-02-29', ARRAY[1]"
    assert reader.call("run_query", sql=f"SELECT {values}", parameters=[1, "it's"])["rows"] == [
        [2, "it's", "1.50", 0.5, "NaN", True, None, "2020-02-29", "{1}"]
    ]
    page = reader.call("run_query", sql="SELECT a.n * 500 + b.n FROM demo.nums a, demo.nums b ORDER BY 1", limit=1000)
    with agent(server, key("bot", "tables:read")) as another:
        another.refusal("34000", "get_more_rows", cursor=page["next_cursor"])
    rows = page["rows"]
    while page["next_cursor"]:
        page = reader.call("get_more_rows", cursor=page["next_cursor"], limit=1000)
        rows += page["rows"]
    assert (rows, page["is_truncated"]) == ([[number] for number in range(10_000)], True)
    wide = reader.call("run_query", sql="SELECT repeat('é', 20000) FROM demo.nums LIMIT 100")
    assert (len(wide["rows"]), wide["is_truncated"], wide["rows"][0][0][-2:]) == (16, True, "é…")
    assert any(it["tables"] == "lake.demo.nums" for it in reader.call("get_query_patterns", table="demo.nums")["items"])


@pytest.mark.parametrize(
    ("sqlstate", "tool", "arguments", "advice"),
    [
        ("42809", "run_query", {"sql": "DELETE FROM shop.people"}, "run_statement changes things"),
        ("42809", "run_query", {"sql": "CALL system.approve(1)"}, "run_statement changes things"),
        ("42601", "run_query", {"sql": "SELECT 1; DROP TABLE shop.people"}, "a call of its own"),
        ("42601", "explain_query", {"sql": "SELECT 1 +"}, "Expected an expression"),
        ("42703", "explain_query", {"sql": "SELECT nothing FROM shop.people"}, "at character 8 "),
        ("42601", "explain_query", {"sql": "SELECT 1; DROP TABLE shop.people"}, "a call of its own"),
        ("42703", "run_query", {"sql": "SELECT nothing FROM shop.people"}, "get_schema"),
        ("22023", "run_query", {"sql": "SELECT 1", "limit": 0}, "from 1 to 1000"),
        ("22023", "run_query", {"query": "SELECT 1"}, "unknown field `query`"),
        ("22023", "run_query", {"sql": "SELECT $1::int", "parameters": [1, 2]}, "takes 1 parameters"),
        ("0A000", "run_statement", {"sql": "BEGIN"}, "on a branch"),
        ("0A000", "run_statement", {"sql": "SET search_path = shop"}, "a session of its own"),
        ("34000", "list_tables", {"cursor": "1; --"}, "Start again"),
        ("42P01", "get_schema", {"table": "people"}, "namespace.table"),
        ("42704", "get_incident", {"id": 999}, "list_incidents"),
        ("42501", "set_policy", {"tables": "lake.*"}, "policies:write"),
    ],
)
def test_an_error_says_what_to_do_next(writer, sqlstate, tool, arguments, advice):
    assert advice in writer.refusal(sqlstate, tool, **arguments)


def test_a_query_is_explained_without_running_and_can_be_cancelled(server, reader, writer):
    for sql in (ENDLESS, f"ANALYZE {ENDLESS}"):
        assert any("chosen" in line for line in reader.call("explain_query", sql=sql)["lines"])
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(reader.refusal, "57014", "run_query", sql=ENDLESS, query_id="long")
        wait_for("it to run", lambda: server.metric("icepilot_queries_running"))
        assert writer.call("cancel_query", query_id="long") == {"was_running": False}
        assert reader.call("cancel_query", query_id="long") == {"was_running": True}
        refused.result()
    wait_for("it to stop", lambda: not server.metric("icepilot_queries_running"))


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_a_call_that_its_client_gives_up_stops(server, key, transport):
    with agent(server, key("bot", "tables:read"), transport) as bot:
        call = bot.portal.start_task_soon(bot.client.call_tool, "run_query", {"sql": ENDLESS})
        wait_for("it to run", lambda: server.metric("icepilot_queries_running"))
        call.cancel()
        wait_for("it to stop", lambda: not server.metric("icepilot_queries_running"))


def test_an_agent_proposes_and_a_person_decides(lake, client, reader, writer):
    pipeline = Pipeline(lake, "shop.surged", random.Random(1)).start()
    bad = pipeline.load(5000, is_bad=True)
    hidden = Pipeline(lake, "secret.surged", random.Random(1)).start()
    hidden.load(5000)
    writer.refusal("42704", "get_incident", id=wait_for_incident(client, hidden.full_name)["id"])
    wait_for_incident(client, pipeline.full_name, "escalated")
    [incident] = reader.call("list_incidents")["items"]
    assert (incident["cause"], incident["first_bad_snapshot_id"]) == ("unknown", str(bad))
    proposal = {"incident_id": incident["id"], "fix": "rollback", "reason": "it is test data"}
    reader.refusal("42501", "propose_fix", **proposal)
    assert writer.call("propose_fix", **proposal)["items"][0]["status"] == "awaiting_approval"
    writer.refusal("42501", "run_statement", sql=f"CALL system.apply_fix({incident['id']})")
    approval = wait_for(
        "the approval", lambda: reader.call("get_incident", id=incident["id"])["incident"]["approval_id"]
    )
    client.rows(f"CALL system.approve({approval})")
    wait_for_incident(client, pipeline.full_name, "resolved")
    assert pipeline.ids() == sorted(pipeline.good)
    steps = reader.call("get_incident", id=incident["id"])["timeline"]["items"]
    assert [it["user_name"] for it in steps if it["user_name"]] == ["bot", "anyone"]


def test_a_confined_agent_works_on_a_branch_and_a_rollback_takes_the_right_to_delete(lake, server, key, client, writer):
    lake.write("shop.stock", pa.table({"k": [1, 2]}))
    change = {"sql": "DELETE FROM shop.stock WHERE k = $1", "parameters": [1]}
    with agent(server, key("builder", "tables:read,tables:write,tables:delete")) as builder:
        advice = builder.refusal("42501", "run_statement", **change)
        assert "Call again with the argument `branch`." in advice
        assert "won't help" not in advice
        for branch in ("tidy", "spare"):
            assert builder.call("run_statement", branch=branch, **change)["changed_rows"] == 1
        assert builder.call("get_sample", table="shop.stock", branch="tidy")["rows"] == [[2]]
        builder.call("drop_branch", branch="spare", tables=["shop.stock"])
        assert [it["name"] for it in builder.call("list_branches")["items"]] == ["tidy"]
        diff = [{"table_name": "lake.shop.stock", "rows_inserted": 0, "rows_deleted": 1, "obstacle": None}]
        assert builder.call("diff_branch", branch="tidy")["items"] == diff
        assert "run the same statement again" in builder.refusal("55000", "merge_branch", branch="tidy")
        client.rows(f"CALL system.approve({client.value('SELECT max(id) FROM icepilot.approvals')})")
        assert builder.call("merge_branch", branch="tidy")["items"] == diff
    merged, first = (
        it["snapshot_id"] for it in writer.call("get_snapshots", table="shop.stock")["items"] if not it["branch"]
    )
    with agent(server, key("bot", "tables:read,tables:write")) as careful:
        careful.refusal("42501", "rollback_table", table="shop.stock", snapshot_id=first)
    assert writer.call("rollback_table", table="shop.stock", snapshot_id=first)["previous_snapshot_id"] == merged
    assert client.value("SELECT count(*) FROM shop.stock") == 2


def test_a_policy_that_an_admin_sets_acts_and_outlasts_a_restart(tmp_path):
    lake = Lake(tmp_path)
    lake.write("shop.small", pa.table({"id": range(60)}), files=6)
    settings = {"autonomy": {"layout": "act_and_report"}, "check_every": "100ms"}
    with serve(tmp_path, lake.config()) as server, agent(server) as admin:
        assert "is not a duration" in admin.refusal(
            "22023", "set_policy", tables="lake.*", settings={"freshness": "soon"}
        )
        assert "only in the config file" in admin.refusal(
            "22023",
            "run_statement",
            sql="CALL system.set_policy('lake.*', $1)",
            parameters=["verifiers.v = 'SELECT true'"],
        )
        admin.call("set_policy", tables="lake.shop.*", settings=settings)
        wait_for("the compaction", lambda: admin.call("get_table_health", table="shop.small")["data_files"] == 1)
    with serve(tmp_path, lake.config()) as server, agent(server) as admin:
        assert admin.call("list_policies", table="shop.small")["items"][0]["layout"] == "act_and_report"
        assert admin.call("set_policy", tables="lake.shop.*")["items"] == []
        assert admin.call("list_policies")["items"][0]["layout"] == "suggest"


def test_no_login_no_page_and_no_scope_gets_in(server, key, reader):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    headers = {"accept": "application/json, text/event-stream", "authorization": f"Bearer {key('bot', 'tables:read')}"}
    for more, status in [({}, 200), ({"authorization": "Bearer wrong"}, 401), ({"origin": "https://example.com"}, 403)]:
        assert requests.post(url_of(server), json=body, headers=headers | more, timeout=30).status_code == status
    assert "policies:read" in reader.refusal("42501", "list_policies")
    with agent(server, "wrong", "stdio") as stranger:
        assert "ICEPILOT_KEY" in text_of(stranger.attempt("list_catalogs"))
