"""Each route of the admin API but those of logins and the config, as an admin, and what bad requests get."""

import random
import re
from itertools import pairwise
from urllib.parse import quote

import pyarrow as pa
import pytest
import requests
from openapi_spec_validator import OpenAPIV31SpecValidator

from .harness import events
from .harness.api import Api
from .harness.clients import tagged
from .harness.lake import Lake, data_files
from .harness.pending import ENDLESS, Pending
from .harness.pipeline import Pipeline
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[groups.careful]
engines = ["datafusion"]
guards = { approval = [{ on = ["delete"] }], max_result_rows = 100 }

[users]
root = { password = "secret", admin = true }
ana = { password = "secret", group = "careful" }

[[policies]]
tables = "lake.jobs.*"
check_every = "300ms"
"""
ROOT, ANA = Login("root", "secret"), Login("ana", "secret")
ODD_NAME = "odd.a/b c%20?é"
# Each with the right that it takes: to be an admin who may `read` or `write` policies, or only a `login`.
ROUTES = {
    **dict.fromkeys(["GET /overview", "GET /config", "GET /config/versions", "POST /audit/verify"], "read"),
    **dict.fromkeys(["GET /replicas", "GET /users", "GET /keys"], "read"),
    **dict.fromkeys(["POST /config/versions", "POST /config/versions/0/restore", "POST /config/replay"], "write"),
    **dict.fromkeys(["POST /config/reload", "POST /keys", "POST /keys/ipk_0000000000000000/revoke"], "write"),
    **dict.fromkeys(["GET /session", "GET /tables", "GET /tables/a.b.c", "POST /tables/a.b.c/maintenance"], "login"),
    **dict.fromkeys(["GET /queries", "GET /queries/running", f"POST /queries/{'0' * 32}/cancel"], "login"),
    **dict.fromkeys(["POST /sql", "GET /audit", "GET /engines", "GET /incidents", "GET /incidents/1"], "login"),
    **dict.fromkeys([f"POST /incidents/1/{verb}" for verb in ("apply", "undo", "dismiss")], "login"),
    **dict.fromkeys(["GET /contracts", "GET /contracts/a", "GET /contracts/a/quarantine"], "login"),
    "POST /patches/1/undo": "login",
    **dict.fromkeys(["GET /approvals", "GET /approvals/1"], "login"),
    **dict.fromkeys(["POST /approvals/1/approve", "POST /approvals/1/deny", "POST /lineage"], "login"),
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(500)}))
    lake.write("iot.scattered", events.generate(1000), files=10)
    lake.write("odd.plain", pa.table({"n": [1]}))
    lake.catalog.rename_table("odd.plain", ODD_NAME)
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("api"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    return Api(server, ROOT)


@pytest.fixture
def client(server):
    with server.client(login=ROOT) as client:
        yield client


def running(api):
    return wait_for("a running query", lambda: [it for it in api.items("/queries/running") if it["engine"]])


def incident_on(api, table, status):
    def find():
        return [it for it in api.items("/incidents", all="true") if table in it["tables"] and it["status"] == status]

    return wait_for(f"an incident on {table} to be {status}", find)[0]


def test_the_document_is_valid_and_has_every_route(server):
    document = Api(server).document
    OpenAPIV31SpecValidator(document).validate()
    assert document["openapi"].startswith("3.1")
    unlisted = {*ROUTES, "POST /session", "DELETE /session"}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            assert operation.get("summary") or operation.get("description"), (method, path)
            pattern = method.upper() + " " + re.sub(r"\{\w+\}", "[^/]+", path.removeprefix("/api/v1"))
            matched = {route for route in unlisted if re.fullmatch(pattern, route)}
            assert matched or path.endswith("/openapi.json"), f"{method} {path} is missing from ROUTES"
            unlisted -= matched
    assert not unlisted


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/sql", b"", 400, ""),
        ("/sql", b"{", 400, "line 1"),
        ("/sql", b"\xff\xfe", 400, ""),
        ("/sql", b"{}", 400, "sql"),
        ("/sql", b'{"sql": 1}', 400, "string"),
        ("/sql", b'{"sql": "SELECT 1", "catalogue": "lake"}', 400, "catalogue"),
        pytest.param("/sql", b'{"sql": "%s"}' % (b" " * (20 << 20)), 413, "", id="20 MiB"),
        ("/session", b'{"user": "root"}', 400, "password"),
        ("/keys", b'{"user_name": "ana", "scope": []}', 400, "scope"),
        ("/keys", b'{"user_name": "ana", "scopes": ["tables:all"]}', 400, "tables:read"),
        ("/keys", b'{"user_name": "ana", "expires": "soon"}', 400, "expires"),
        ("/config/versions", b'{"changes": {}, "base": 0}', 400, "base"),
        pytest.param("/config/versions", b'{"changes": {"rules": ' + b"[" * 9000, 400, "", id="nested"),
        ("/config/replay", b'{"changes": {"rules": []}, "limit": 501}', 400, "500"),
        ("/tables/lake.demo.nums/maintenance", b"{}", 400, "dry_run"),
        ("/tables/lake.demo.nums/maintenance", b'{"dry_run": true, "steps": ["vacuum"]}', 400, "vacuum"),
        ("/incidents/1/dismiss", b'{"coment": "x"}', 400, "coment"),
        ("/approvals/1/deny", b'{"coment": "x"}', 400, "coment"),
        ("/audit/verify", b'{"checkpoints": ["x"]}', 400, "checkpoint"),
    ],
)
def test_a_bad_body_gets_its_cause(api, path, body, status, cause):
    assert cause in api.refusal(status, "POST", path, data=body, headers={"Content-Type": "application/json"})


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/overview?minutes=0", 400, "minutes"),
        ("/overview?minutes=10081", 400, "minutes"),
        ("/queries?limit=1001", 400, "limit"),
        ("/queries?limit=-1", 400, "limit"),
        ("/queries?status=fine", 400, "fine"),
        ("/queries?stauts=ok", 400, "stauts"),
        ("/audit?kind=logins", 400, "logins"),
        ("/approvals?status=waiting", 400, "waiting"),
        ("/approvals/first", 400, "first"),
        ("/approvals/999", 404, "999"),
        ("/incidents/999", 404, "999"),
        ("/tables/lake.demo.absent", 404, "absent"),
        ("/tables/pond.demo.nums", 404, "demo.nums"),
    ],
)
def test_a_bad_address_gets_its_cause(api, path, status, cause):
    assert cause in api.refusal(status, "GET", path)


@pytest.mark.parametrize(("method", "path", "status"), [("GET", "/absent", 404), ("PUT", "/tables", 405)])
def test_what_is_no_route_gets_an_error_in_json(api, method, path, status):
    response = requests.request(method, f"{api.url}/api/v1{path}", auth=("root", "secret"), timeout=60)
    assert response.status_code == status
    assert response.json()["error"]["message"]


def test_tables_are_those_of_the_system_tables(api, client):
    tables = {table["name"]: table for table in api.items("/tables")}
    [expected] = client.records("SELECT * FROM icepilot.tables WHERE name = 'lake.iot.scattered'")
    scattered = tables["lake.iot.scattered"]
    assert (scattered["status"], scattered["data_files"], scattered["rows"]) == ("warning", 10, 1000)
    assert all(scattered[column] == expected[column] for column in set(expected) - {"snapshot_id"})
    assert "files" in [insight["dimension"] for insight in scattered["insights"]]
    assert (tables["lake.demo.nums"]["status"], tables["lake.demo.nums"]["insights"]) == ("healthy", [])
    assert api.get("/tables/" + quote(f"lake.{ODD_NAME}", safe=""))["table"] == tables[f"lake.{ODD_NAME}"]


def test_a_table_has_its_files_snapshots_and_overlap(api, lake, client):
    table = lake.write("iot.shown", events.generate(4000), files=4)
    table.append(events.generate(50, first_id=4000))
    shown = api.get("/tables/lake.iot.shown")
    sizes, snapshots = shown["file_sizes"], shown["snapshots"]
    for bucket in sizes:
        within = [file.file_size_in_bytes for file in data_files(table)]
        within = [size for size in within if bucket["from_bytes"] <= size < bucket["until_bytes"]]
        assert (bucket["files"], bucket["bytes"]) == (len(within), sum(within))
    assert sum(bucket["files"] for bucket in sizes) == 5
    assert all(a["until_bytes"] == b["from_bytes"] == b["until_bytes"] / 2 for a, b in pairwise(sizes))
    assert [it["id"] for it in snapshots] == [str(it.snapshot_id) for it in reversed(table.snapshots())]
    assert [snapshots[0][field] for field in ("operation", "added_rows", "total_files")] == ["append", 50, 5]
    assert (shown["overlap"], shown["target_file_bytes"]) == ([], 512 << 20)

    client.observe("SELECT count(*) FROM iot.shown WHERE device = 'device-0500' AND id > 10")
    overlap = wait_for("the overlap", lambda: api.get("/tables/lake.iot.shown")["overlap"])
    depths = {column["column"]: column["depth"] for column in overlap}
    assert depths["id"] == pytest.approx(1, abs=0.3)
    assert 3 < depths["device"] <= 5
    for column in overlap:
        spans = [(span["from"], span["to"]) for span in column["spans"]]
        assert (column["filters"], column["files"], len(spans)) == (1, 5, 5)
        assert all(0 <= start <= end <= 1 for start, end in spans)
        assert spans == sorted(spans, key=lambda span: span[0])


def test_maintenance_is_planned_and_then_queued(api, lake):
    table, path = lake.write("iot.healed", events.generate(600), files=6), "/tables/lake.iot.healed"
    plans = {it["step"]: it["plan"] for it in api.post(f"{path}/maintenance", {"dry_run": True})["steps"]}
    assert list(plans) == ["compact", "position_deletes", "manifests", "statistics"]
    assert (plans["position_deletes"], "6" in plans["compact"]) == ("nothing to do", True)
    [step] = api.post(f"{path}/maintenance", {"dry_run": True, "steps": ["expire"]})["steps"]
    assert (step["step"], step["intent_id"], len(data_files(table))) == ("expire", None, 6)

    [step] = api.post(f"{path}/maintenance", {"dry_run": False, "steps": ["compact"]})["steps"]
    assert step["intent_id"]
    [done] = wait_for("it", lambda: [it for it in api.get(path)["operations"] if it["status"] == "succeeded"])
    assert (done["kind"], done["requested_by"], done["progress"]) == ("compact", "root", 1)
    assert [(done[side]["files"], done[side]["rows"]) for side in ("before", "after")] == [(6, 600), (1, 600)]
    saved = api.get("/overview")["maintenance"]
    assert (saved["operations"], saved["files_removed"], saved["bytes_rewritten"] > 0) == (1, 5, True)


def test_queries_are_filtered_and_paged(api, server, client):
    sql, tag = tagged("SELECT n FROM demo.nums")
    client.pin("duckdb")
    client.rows(sql)
    client.refusal(sql + " WHERE absent", "42703")
    with server.client("mysql", login=ANA) as ana:
        ana.refusal(sql + " LIMIT 200", "53400")
    wait_for("all three", lambda: len(api.items("/queries", search=tag)) == 3)
    rejected, failed, ok = api.items("/queries", search=tag)
    assert [ok[field] for field in ("sql", "engine", "rows", "tables")] == [sql, "duckdb", 500, ["lake.demo.nums"]]
    assert all(any(engine in line for line in ok["routing"]) for engine in ("datafusion", "duckdb"))
    assert (failed["sqlstate"], rejected["protocol"]) == ("42703", "mysql")
    for query, expected in [
        ({"status": "failed"}, [failed]),
        ({"engine": "duckdb"}, [ok]),
        ({"user": "ana"}, [rejected]),
        ({"group": "default"}, [failed, ok]),
        ({"limit": 1}, [rejected]),
        ({"limit": 1, "before": rejected["id"]}, [failed]),
        ({"search": ok["query_id"]}, [ok]),
        ({"search": f"{tag[:9]}%{tag[10:]}"}, []),
        ({"user": "ana' OR '1' = '1"}, []),
    ]:
        assert api.items("/queries", **{"search": tag} | query) == expected, query


def test_the_overview_counts_the_query_log(lake, tmp_path):
    with serve(tmp_path, lake.config() + CONFIG) as server, server.client(login=ANA, cached=True) as ana:
        api = Api(server, ROOT)
        assert [api.get("/overview")[field] for field in ("queries", "buckets", "p50_ms")] == [0, [], None]
        for sql in ["SELECT sum(n) FROM demo.nums"] * 3 + ["SELECT count(*) FROM icepilot.engines"]:
            ana.rows(sql)
        ana.refusal("SELECT absent", "42703")
        Api(server, ANA).refusal(409, "POST", "/sql", {"sql": "DELETE FROM demo.nums"})
        wait_for("all six", lambda: api.get("/overview")["queries"] == 6)
        for minutes in (5, 60, 10080):
            overview = api.get("/overview", minutes=minutes)
            engines = sorted(it["engine"] for it in overview["buckets"] for _ in range(it["queries"]))
            assert engines == ["cache", "cache", "datafusion", "icepilot", "none", "none"]
            assert [overview[field] for field in ("failed", "rejected", "pending_approvals")] == [1, 1, 1]
            assert overview["p50_ms"] <= overview["p95_ms"] <= overview["p99_ms"]


def test_a_running_query_is_shown_and_cancelled(api, client):
    pending = Pending(client, ENDLESS)
    [query], [replica] = running(api), api.get("/replicas")["replicas"]
    assert (query["sql"], query["user_name"], query["replica"]) == (ENDLESS, "root", replica["name"])
    assert api.get("/overview")["running_queries"] == 1
    assert api.post(f"/queries/{query['query_id']}/cancel", status=202) == {}
    assert pending.outcome() == "57014"
    assert api.recorded(query["query_id"])["status"] == "cancelled"
    api.refusal(404, "POST", f"/queries/{query['query_id']}/cancel")


def test_sql_gives_cells_that_json_holds_exactly(api):
    cells = "NULL, true, 7, 1.5::float8, 'NaN'::float8, 1.10::numeric(3, 2), 9007199254740993, DATE '2024-02-29', '<é>'"
    answer = api.post("/sql", {"sql": f"SELECT {cells} AS last"})
    assert answer["rows"] == [[None, True, 7, 1.5, "NaN", "1.10", "9007199254740993", "2024-02-29", "<é>"]]
    assert (answer["columns"][-1], answer["is_cut"]) == ({"name": "last", "type": "text"}, False)
    assert api.rows("SELECT $1::int + 1, $2::text", parameters=["41", None]) == [[42, None]]
    assert api.rows("SELECT current_database()", catalog="lake") == [["lake"]]
    assert any("engine duckdb" in line for [line] in api.rows("EXPLAIN SELECT sum(n) FROM demo.nums"))


def test_sql_cuts_what_is_too_large(api):
    many = api.post("/sql", {"sql": "SELECT a.n FROM demo.nums a, demo.nums b"})
    assert (len(many["rows"]), many["is_cut"], many["has_cut_cells"]) == (10_000, True, False)
    heavy = api.post("/sql", {"sql": "SELECT repeat('x', 10000) FROM demo.nums a, demo.nums b WHERE b.n < 2"})
    assert (800 < len(heavy["rows"]) < 850, heavy["is_cut"]) == (True, True)
    wide = api.post("/sql", {"sql": "SELECT repeat('é', 20000)"})
    assert (len(wide["rows"][0][0].encode()) < 17 << 10, wide["has_cut_cells"]) == (True, True)


def test_sql_is_one_statement_in_a_session_of_its_own(api):
    for sql in ("SET icepilot.tag = 'gone'", "BEGIN"):
        assert "no effect" in api.refusal(400, "POST", "/sql", {"sql": sql})
    api.refusal(400, "POST", "/sql", {"sql": "SELECT 1; SELECT 2"})
    assert api.refusal(400, "POST", "/sql", {"sql": "SELEC 1"}).startswith("42601")
    assert api.refusal(400, "POST", "/sql", {"sql": "SELECT 1 / 0"}).startswith("22012")
    sql, tag = tagged(ENDLESS)
    with pytest.raises(requests.Timeout):
        api.send("POST", "/sql", {"sql": sql}, timeout=1)
    assert [api.recorded(tag)[field] for field in ("status", "protocol")] == ["cancelled", "api"]


def test_a_statement_is_sent_again_once_it_is_approved(api, server, lake):
    lake.write("demo.held", pa.table({"n": [1, 2, 3]}))
    ana, request = Api(server, ANA), {"sql": "DELETE FROM demo.held WHERE n > 1"}
    path = "/approvals/" + re.search(r"approval (\d+) is pending", ana.refusal(409, "POST", "/sql", request))[1]
    assert api.items("/approvals", status="pending") == [api.get(path)]
    ana.refusal(403, "POST", f"{path}/approve")
    assert api.post(f"{path}/approve", {"comment": "fine"})["decided_by"] == "root"
    api.refusal(409, "POST", f"{path}/deny")
    assert ana.post("/sql", request)["changed_rows"] == 2
    assert [api.get(path)[field] for field in ("status", "comment")] == ["used", "fine"]


def test_an_incident_is_applied_and_undone(api, lake):
    pipeline = Pipeline(lake, "jobs.spoiled", random.Random(1)).start()
    api.rows("CREATE VIEW jobs.totals AS SELECT sum(amount) AS total FROM jobs.spoiled")
    pipeline.load(nulls=1, is_bad=True)
    incident = incident_on(api, pipeline.full_name, "suggested")
    path = f"/incidents/{incident['id']}"
    assert (incident["kind"], incident["downstream"]) == ("null_spike", ["lake.jobs.totals"])
    assert (incident in api.items("/incidents"), api.get("/overview")["open_incidents"]) == (True, 1)
    api.refusal(409, "POST", f"{path}/undo")
    api.post(f"{path}/apply", {"comment": "roll it back"})
    incident_on(api, pipeline.full_name, "resolved")
    assert (pipeline.ids(), api.items("/incidents")) == (sorted(pipeline.good), [])
    timeline = api.get(path)["timeline"]
    assert (timeline[0]["status"], timeline[-1]["status"]) == ("detected", "resolved")
    assert any(step["actor"] == "root" and "roll it back" in step["detail"] for step in timeline)
    api.refusal(409, "POST", f"{path}/dismiss")
    api.post(f"{path}/undo")
    incident_on(api, pipeline.full_name, "dismissed")
    assert pipeline.ids() == sorted(pipeline.good | pipeline.bad)


def test_the_audit_chain_is_paged_and_verified(api):
    made = [api.new_key("ana", "tables:read").password[:20] for _ in range(2)]
    [newer] = api.items("/audit", kind="key", user="root", limit=1)
    [older] = api.items("/audit", kind="key", before=newer["id"], limit=1)
    assert [id in record["detail"] for id, record in zip(made, (older, newer), strict=True)] == [True, True]
    whole = api.post("/audit/verify", {})
    assert api.post("/audit/verify", {"checkpoints": [whole["checkpoint"]]})["records"] >= whole["records"] > 2
    other = whole["checkpoint"][:-1] + ("1" if whole["checkpoint"].endswith("0") else "0")
    assert str(whole["records"]) in api.refusal(409, "POST", "/audit/verify", {"checkpoints": [other]})


def test_engines_replicas_and_users_are_listed(api, server):
    engines = {it["name"]: (it["type"], it["status"], sorted(it["groups"])) for it in api.items("/engines")}
    assert engines == {
        "datafusion": ("datafusion", "up", ["careful", "default"]),
        "duckdb": ("duckdb", "up", ["default"]),
    }
    replicas, users = api.get("/replicas"), api.get("/users")
    [replica] = replicas["replicas"]
    assert (replicas["store"], replicas["store_is_up"]) == ("sqlite", True)
    assert (replica["is_this"], replica["leads"], replica["config_version"]) == (True, True, 0)
    assert replica["name"].endswith(f":{server.ports['http']}")
    assert [tuple(it.values()) for it in users["users"]] == [("ana", "careful", False), ("root", "default", True)]
    assert "policies:write" in users["scopes"]
