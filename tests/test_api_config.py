"""Sections of the config that are set through the API: their versions, their precedence, and replay."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from .harness.api import Api
from .harness.lake import Lake
from .harness.process import run
from .harness.server import Login, serve, write_config
from .harness.wait import wait_for

CONFIG = """
mask_key = "hidden-key"

[guards.frugal]
max_result_rows = 100

[groups.agents]
max_concurrent = 4
engines = ["datafusion"]
guards = { include = ["frugal"], read_only = true }

[groups.staff]
engines = ["datafusion"]

[groups.masked.guards]
mask = { "lake.demo.people.email" = "null" }

[users]
root = { password = "hidden-password", admin = true }
ana = { password = "hidden-password", group = "agents" }
bo = { password = "hidden-password", group = "staff" }
"""
ROOT, ANA, BO = (Login(name, "hidden-password") for name in ("root", "ana", "bo"))
AGENTS = {"max_concurrent": 4, "engines": ["datafusion"], "guards": {"include": ["frugal"], "read_only": True}}
ALL = "SELECT n FROM demo.nums"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(500)}))
    lake.write("demo.people", pa.table({"id": [1], "email": ["ann@example.com"]}))
    return lake


@pytest.fixture(scope="module")
def config(lake):
    return CONFIG + lake.config()


@pytest.fixture(scope="module")
def unchanged(config, tmp_path_factory):
    """For requests that must leave it at version 0."""
    with serve(tmp_path_factory.mktemp("unchanged"), config) as server:
        yield Api(server, ROOT)


@pytest.fixture
def server(config, tmp_path):
    with serve(tmp_path, config) as server:
        yield server


@pytest.fixture
def api(server):
    return Api(server, ROOT)


def replay(api, changes, **fields):
    return {
        (it["user_name"], it["sql"]): it for it in api.post("/config/replay", {"changes": changes} | fields)["queries"]
    }


def send_all(api, *statements):
    logged = len(api.items("/queries"))
    for login, sql in statements:
        Api(api.server, login).send("POST", "/sql", {"sql": sql})
    wait_for("the query log", lambda: len(api.items("/queries")) == logged + len(statements))


def test_the_config_shows_the_sections_that_can_be_set_and_no_secret(unchanged):
    config, sections = unchanged.get("/config"), unchanged.sections()
    assert (config["version"], config["engines"], config["catalogs"]) == (0, ["datafusion", "duckdb"], ["lake"])
    assert config["file"].endswith("icepilot.toml")
    assert {name: section["source"] for name, section in sections.items()} == {
        **dict.fromkeys(["groups.agents", "groups.staff", "groups.masked", "guards.frugal"], "file"),
        **dict.fromkeys(["groups.default", "rules", "selectors"], "default"),
    }
    assert [sections[name]["value"] for name in ("groups.agents", "groups.default", "rules")] == [AGENTS, {}, []]
    assert "hidden" not in str(config)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"users.eve": {"admin": True}}, "users.eve"),
        ({"listen": {}}, "listen"),
        ({"groups": {"x": {}}}, "groups"),
        ({"groups.": {}}, "groups."),
        ({}, "no section"),
        ({"groups.x": []}, "groups.x"),
        ({"rules": {}}, "rules"),
        ({"groups.x": {"max_concurent": 1}}, 'did you mean "max_concurrent"?'),
        ({"groups.x": {"max_concurrent": 0}}, "above zero"),
        ({"groups.x": {"max_queued": 2**64 - 1}}, "groups.x"),
        ({"groups.x": {"engines": [None]}}, "groups.x"),
        ({"groups.x": {"engines": ["duckbd"]}}, 'did you mean "duckdb"?'),
        ({"groups.x": {"guards": {"max_scan": "lots"}}}, '"lots" is not a size'),
        ({"guards.x": {"row_filter": {"*": "a ="}}}, "no condition"),
        ({"rules": [{"pin": "trino"}]}, 'engine "trino" is not defined'),
        ({"groups.fine": {}, "selectors": [{"tag": "t", "group": "absent"}]}, 'group "absent" is not defined'),
    ],
)
def test_a_bad_change_names_its_cause_and_changes_nothing(unchanged, changes, cause):
    before = unchanged.get("/config")
    for path in ("/config/versions", "/config/replay"):
        assert cause in unchanged.refusal(400, "POST", path, {"changes": changes})
    assert unchanged.get("/config") == before


def test_a_section_replaces_the_files_whole_until_it_is_reset(api, server, config, tmp_path):
    with server.client(login=ANA) as ana:
        ana.refusal(ALL, "53400")
        api.change({"groups.agents": {"engines": ["duckdb"]}})
        rows, query = ana.observe(ALL)
        assert (len(rows), query["engine"]) == (500, "duckdb")

        write_config(tmp_path, config.replace("max_concurrent = 4", "max_concurrent = 5"))
        api.post("/config/reload")
        section, edited = api.sections()["groups.agents"], AGENTS | {"max_concurrent": 5}
        assert (section["source"], section["value"], section["file_value"]) == ("api", {"engines": ["duckdb"]}, edited)
        assert len(ana.rows(ALL)) == 500

        assert api.change({"groups.agents": None})["sections"] == {}
        assert [api.sections()["groups.agents"][field] for field in ("source", "value")] == ["file", edited]
        ana.refusal(ALL, "53400")


def test_sections_that_need_each_other_are_set_together(api, server):
    selectors = [{"tag": "${HOME}", "group": 'a.b "c"'}]
    changes = {"guards.tiny": {"max_result_rows": 1}, 'groups.a.b "c"': {"guards": {"include": ["tiny"]}}}
    changes |= {"selectors": selectors, "rules": [{"tables": "lake.demo.*", "pin": "duckdb"}]}
    with server.client(login=ROOT) as root:
        root.rows("SET icepilot.tag = '${HOME}'")
        assert sorted(api.change(changes)["changed"]) == sorted(changes)
        assert {name: it["value"] for name, it in api.sections().items() if it["source"] == "api"} == changes
        assert root.value("SHOW icepilot.group") == 'a.b "c"'
        root.refusal(ALL, "53400")
        assert root.observe("SELECT sum(n) FROM demo.nums")[1]["engine"] == "duckdb"
    assert "tiny" in api.refusal(400, "POST", "/config/versions", {"changes": {"guards.tiny": None}})


def test_versions_are_listed_audited_and_restored(api, server):
    first = api.change({"guards.frugal": {"max_result_rows": 1}}, comment="tighter", base_version=0)
    second = api.change({"groups.new": {}}, base_version=1)
    assert [first[field] for field in ("version", "created_by", "comment")] == [1, "root", "tighter"]
    assert (second["changed"], second["sections"]) == (["groups.new"], first["sections"] | {"groups.new": {}})
    api.refusal(409, "POST", "/config/versions", {"changes": {"groups.late": {}}, "base_version": 1})
    assert api.change({"groups.new": {}})["version"] == 2
    api.refusal(404, "POST", "/config/versions/9/restore", {})

    third = api.post("/config/versions/1/restore", {"comment": "back"}, 201)
    assert (third["version"], third["changed"], third["sections"]) == (3, ["groups.new"], first["sections"])
    Api(server, ANA).refusal(403, "POST", "/sql", {"sql": f"{ALL} LIMIT 2"})
    fourth = api.post("/config/versions/0/restore", {}, 201)
    assert fourth["sections"] == {}
    assert len(Api(server, ANA).rows(f"{ALL} LIMIT 2")) == 2

    assert api.items("/config/versions")[:4] == [fourth, third, second, first]
    assert api.get("/config")["version"] == server.metric("icepilot_config_version") == 4
    details = [record["detail"] for record in api.items("/audit", kind="config", user="root")]
    assert [sum(name in detail for detail in details) for name in ("guards.frugal", "groups.new")] == [2, 2]
    api.post("/audit/verify", {})


def test_of_simultaneous_changes_none_is_lost_and_one_wins_a_base(api):
    def change(number, **fields):
        return api.send("POST", "/config/versions", {"changes": {f"groups.g{number}": {}}} | fields).status_code

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(lambda number: change(number, base_version=0), range(6))) == [201] + [409] * 5
        assert list(pool.map(change, range(6, 12))) == [201] * 6
    assert api.get("/config")["version"] == sum(it["source"] == "api" for it in api.sections().values()) == 7


def test_versions_outlast_a_restart_and_must_fit_the_file(config, tmp_path):
    without_staff = config.replace("staff", "crew")
    with serve(tmp_path, config) as server:
        api = Api(server, ROOT)
        version = api.change({"selectors": [{"user": "root", "group": "staff"}]})
        write_config(tmp_path, without_staff)
        assert "selectors" in api.refusal(400, "POST", "/config/reload")
    with serve(tmp_path, config) as server:
        api = Api(server, ROOT)
        assert (api.items("/config/versions")[0], api.rows("SHOW icepilot.group")) == (version, [["staff"]])

    write_config(tmp_path, without_staff)
    refused = run(tmp_path, "serve")
    assert (refused.returncode, "staff" in refused.stderr, "config reset" in refused.stderr) == (3, True, True)
    assert run(tmp_path, "config", "reset", "selectors").returncode == 0
    with serve(tmp_path, without_staff) as server:
        assert Api(server, ROOT).rows("SHOW icepilot.group") == [["default"]]


def test_replay_tells_what_would_change_and_does_none_of_it(api, server, lake):
    table = lake.write("demo.log", pa.table({"n": [1]}))
    total, insert, delete = "SELECT sum(n) FROM demo.nums", "INSERT INTO demo.log VALUES (2)", "DELETE FROM demo.log"
    redacted = "SELECT id FROM demo.people WHERE email = "
    send_all(api, (ANA, total), (BO, total), (BO, total), (BO, insert), (ANA, delete), (BO, f"{redacted}'ann'"))
    before = (api.get("/config"), api.get("/queries"), table.refresh().current_snapshot())

    for changes, expected in [
        ({"groups.unused": {}}, {}),
        ({"groups.staff": {"engines": ["duckdb"]}}, {("bo", total): "moved", ("bo", insert): "moved"}),
        ({"selectors": [{"user": "bo", "group": "agents"}]}, {("bo", total): "moved", ("bo", insert): "refused"}),
        ({"guards.frugal": {"max_scan": "1B"}}, {("ana", total): "refused"}),
        ({"groups.agents": {"engines": ["datafusion"]}}, {("ana", delete): "admitted"}),
        (
            {"groups.staff": {"engines": ["datafusion"], "guards": {"approval": [{"on": ["insert"]}]}}},
            {("bo", insert): "needs_approval"},
        ),
    ]:
        verdicts = {statement: it["change"] for statement, it in replay(api, changes).items() if it["change"] != "same"}
        assert verdicts == expected | {("bo", f"{redacted}?"): "skipped"}, changes

    queries = replay(api, {"groups.staff": {"engines": ["duckdb"], "guards": {"read_only": True}}})
    moved, refused, skipped = (queries["bo", sql] for sql in (total, insert, f"{redacted}?"))
    assert (moved["runs"], moved["before"]["engine"], moved["after"]["engine"]) == (2, "datafusion", "duckdb")
    assert (refused["before"]["refusal"], "read-only" in refused["after"]["refusal"]) == (None, True)
    assert skipped["note"]
    assert len(replay(api, {"rules": []}, limit=2)) == 2

    assert (api.get("/config"), api.get("/queries"), table.refresh().current_snapshot()) == before
    assert (api.items("/approvals"), len(api.items("/audit", kind="refusal"))) == ([], 1)
    assert server.metric("icepilot_guard_verdicts_total") == 1


def test_replay_calls_no_procedure_and_defines_nothing(api, lake):
    lake.write("demo.twice", pa.table({"n": [1, 2]}), files=2)
    call = "CALL system.expire_snapshots(table => 'demo.twice', older_than => TIMESTAMP '2100-01-01 00:00:00')"
    statements = ["DROP TABLE demo.twice", "CREATE TABLE demo.made AS SELECT 1 AS n", "TRUNCATE demo.twice", call]
    send_all(api, *((ANA, sql) for sql in [*statements, "EXPLAIN ANALYZE DELETE FROM demo.twice"]))
    assert {it["change"] for it in replay(api, {"groups.agents": {}}).values()} <= {"admitted", "skipped"}
    assert len(lake.catalog.load_table("demo.twice").snapshots()) == 2
    assert not lake.catalog.table_exists("demo.made")
